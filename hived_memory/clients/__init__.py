"""The hand-written mindD client."""
