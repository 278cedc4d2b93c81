"""Runnable examples: `python -m examples.drone`, and so on."""
