"""Values to bytes and to JSON, and deltas of bytes. Nothing here does I/O."""
