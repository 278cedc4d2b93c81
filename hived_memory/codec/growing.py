"""A state that is a list, spelled so that adding an item changes none of its earlier bytes.

A msgpack array starts with its length. This starts with the one byte that msgpack never uses, and
then has each item's size in four bytes, and the item.
"""

from typing import NamedTuple, Self

from xxhash import xxh3_64

MARK = b"\xc1"


class Growing(NamedTuple):
    """One version of such a state. Making the next costs only as much as the item that it adds."""

    pieces: list[bytes]
    """Shared with the later versions, so only the first `length` count."""
    length: int
    size: int
    hasher: xxh3_64
    before: int | None
    """The digest of the version that it grew from."""

    @classmethod
    def of(cls, encoded: bytes) -> Self:
        return cls([encoded], 1, len(encoded), xxh3_64(encoded), None)

    def plus(self, item: bytes) -> Growing:
        pieces = self.pieces if len(self.pieces) == self.length else self.pieces[: self.length]
        pieces.append(item := _framed(item))
        hasher = self.hasher.copy()
        hasher.update(item)
        return Growing(pieces, self.length + 1, self.size + len(item), hasher, self.digest)

    @property
    def digest(self) -> int:
        return self.hasher.intdigest()

    @property
    def added(self) -> bytes:
        return self.pieces[self.length - 1]

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces[: self.length])

    def __repr__(self) -> str:  # It holds payloads.
        return "<Growing>"


def start(item: bytes) -> bytes:
    """The list of just this encoded item."""
    return MARK + _framed(item)


def items(encoded: bytes) -> list[memoryview]:
    """Each item, still encoded. If the list is damaged, one of them is."""
    view, at, found = memoryview(encoded), len(MARK), []
    while at < len(encoded):
        end = at + 4 + int.from_bytes(encoded[at : at + 4])
        found.append(view[at + 4 : end])
        at = end
    return found


def _framed(item: bytes) -> bytes:
    return len(item).to_bytes(4) + item
