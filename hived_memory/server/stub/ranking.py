"""How search scores a record: by its vector, by its words, or by both."""

import heapq
import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import TypeAlias

Ranking: TypeAlias = list[tuple[str, float]]
"""Ids with their scores, best first."""

_WORD = re.compile(r"[^\W_]+")
_FUSION_OFFSET = 60


def embed(text: str, dimensions: int) -> Sequence[float]:
    """mindD's `fake` embedder: a hash, so only texts that are equal up to case come out alike."""
    digest = text.lower().encode()
    numbers: list[int] = []
    while len(numbers) < dimensions:
        digest = sha256(digest).digest()
        numbers += struct.unpack("<8I", digest)
    return unit([2 * number / (2**32 - 1) - 1 for number in numbers[:dimensions]])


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


def words_of(text: str) -> str:
    """Spaced so that a word or a phrase is in a text exactly if `words_of` it is a substring."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


def shared_words_with(text: str) -> Callable[[str], float]:
    query = frozenset(words_of(text).split())
    return lambda words: len(query.intersection(words.split()))


def best(scored: Iterable[tuple[str, float]], count: int) -> Ranking:
    return heapq.nsmallest(count, scored, key=lambda hit: (-hit[1], hit[0]))


def fuse(lanes: Iterable[Ranking], count: int) -> Ranking:
    """Reciprocal rank fusion."""
    scores: defaultdict[str, float] = defaultdict(float)
    for lane in lanes:
        for rank, (id, _) in enumerate(lane, start=1):
            scores[id] += 1 / (_FUSION_OFFSET + rank)
    return best(scores.items(), count)
