"""Results as JSON data that is small enough for a model's context."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from hived_memory.codec import tagging
from hived_memory.types import Author

type Result = dict[str, Any]

MOST_CHARACTERS = 16_000
_LONGEST_ROW_PART = 12_000
_LONGEST_LABEL = 1_100


def as_json(data: object) -> str:
    """What a model stored reads as it was written, `$ref` and all. Only other data gets tags."""
    try:
        text = json.dumps(data, ensure_ascii=False, allow_nan=False, default=tagging.for_display)
    except TypeError, ValueError:  # A key or a number that JSON lacks.
        text = json.dumps(tagging.for_display(data), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate would stop the SDK.


def clipped(name: str, value: object, most: int = _LONGEST_ROW_PART, offset: int = 0) -> Result:
    """The value under this name, or if it is too long, a piece of its text and where that ends."""
    whole = as_json(value)
    if len(whole) <= most and not offset:
        return {name: value}
    text = value if isinstance(value, str) else whole
    piece = text[offset : offset + most]
    while len(as_json(piece)) > most + 2:  # Escapes take room too.
        piece = piece[: len(piece) * 3 // 4]
    return {f"{name}_part": piece, "part_ends_at": offset + len(piece), "length": len(text)}


def label(text: str) -> str:
    """Names can be far longer than a page."""
    return text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}..."


def written(author: Author | None, time: datetime | None = None) -> Result:
    by = author and {"agent": label(author.agent), "run": label(author.run)}
    return {"author": by} | ({"time": time} if time else {})


def page(rows: Iterable[Result], limit: int) -> tuple[list[Result], bool]:
    """The first rows that fit, at least one, and whether any were left."""
    taken: list[Result] = []
    room = MOST_CHARACTERS - 100
    for row in rows:
        room -= len(as_json(row)) + 2
        if len(taken) == limit or (taken and room < 0):
            return taken, True
        taken.append(row)
    return taken, False
