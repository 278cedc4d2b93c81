"""A Run's fence: which of its attempts may still write and read. Servers keep it and apply it."""

from typing import Annotated, Literal, Self

import msgspec

from hived_memory.errors import DataLossError

EVERY_ATTEMPT = 2**31 - 1

RAISE = 2**62
"""The `if_version` of an operator's Put that raises a fence. Without one, a server refuses it."""

_Attempt = Annotated[int, msgspec.Meta(ge=0, le=EVERY_ATTEMPT)]


class Fence(msgspec.Struct, frozen=True, kw_only=True):
    """It only rises. With every default it refuses nothing."""

    format: Literal[1] = 1
    attempt: _Attempt = 0
    """The highest that has written, and so the lowest that may write."""
    revoked: _Attempt = 0
    """The highest attempt that is revoked."""
    closed: bool = False
    first: _Attempt = 0
    """The first attempt that was seen to write. Earlier ones may have gone by no guard."""

    def raised_to(self, other: Fence) -> Fence:
        return Fence(
            attempt=max(self.attempt, other.attempt),
            revoked=max(self.revoked, other.revoked),
            closed=self.closed or other.closed,
            first=self.first or other.first,
        )

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        try:
            return msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError, UnicodeDecodeError:
            raise DataLossError(
                "the fence's record is damaged, or a newer hived-memory wrote it; "
                "upgrade, or restore mindD's storage from a backup"
            ) from None
