"""Trying an endpoint, and saying what is wrong with it and how to put that right."""
