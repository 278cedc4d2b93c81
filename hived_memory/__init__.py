"""Durable, fenced and isolated memory for hiveD Runs, on mindD."""
