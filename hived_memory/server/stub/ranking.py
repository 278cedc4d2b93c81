"""How search scores a record by its vector, and keeps the best."""

import heapq
import math
import struct
from collections.abc import Callable, Iterable, Sequence

type Ranking = list[tuple[str, float]]
"""Ids with their scores, best first."""


def unit(vector: Sequence[float]) -> Sequence[float]:
    """The vector at length 1; empty if it points nowhere."""
    length = math.hypot(*vector)
    return [part / length for part in vector] if 0 < length < math.inf else ()


def direction_of(vector: Sequence[float]) -> bytes:
    scaled = unit(vector)
    return struct.pack(f"<{len(scaled)}f", *scaled)


def cosine_with(vector: Sequence[float]) -> Callable[[bytes], float]:
    query = tuple(unit(vector))
    unpack = struct.Struct(f"<{len(query)}f").unpack

    def cosine(direction: bytes) -> float:
        # Between unit vectors the distance gives the cosine, and `dist` runs at C's speed.
        return (
            max(-1, 1 - math.dist(query, unpack(direction)) ** 2 / 2) if query and direction else 0
        )

    return cosine


def best(scored: Iterable[tuple[str, float]], count: int) -> Ranking:
    return heapq.nsmallest(count, scored, key=lambda hit: (-hit[1], hit[0]))
