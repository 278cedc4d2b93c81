"""Values to bytes and to JSON, and deltas of bytes. Nothing here does I/O.

`state` and `payloads` are the ways in, and `classes` says what they may rebuild. A value that
msgpack or JSON lacks is split into a simpler one, its form, by a row of `table` or by its class's
`layout`. `packing` spells forms as msgpack extensions, and `tagging` as JSON tags.
"""
