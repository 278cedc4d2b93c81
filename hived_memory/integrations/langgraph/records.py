"""The saver's stored format: a log of records, whose end is the Run's state."""

from enum import IntEnum
from typing import Any, TypeAlias

import msgspec

from hived_memory.errors import ConfigError, DataLossError, UsageError

FORMAT_VERSION = 1
_FORMAT_KEY = "hived-memory/langgraph"

Ref: TypeAlias = int
"""A value's place among the log's leaves and branches, from 0."""


class _Record(msgspec.Struct, array_like=True, frozen=True, gc=False):
    def __repr__(self) -> str:  # Records hold payloads.
        return f"<{type(self).__name__}>"


class Leaf(_Record, frozen=True, tag=0):
    """A value as LangGraph's serializer wrote it."""

    encoding: str
    data: bytes


class Shape(IntEnum):
    LIST = 0
    """The parts are its items."""
    JOINED = 1
    """The parts are lists, end to end."""
    DICT = 2
    """A list of keys and a list of values."""
    SNAPSHOT = 3
    """A DeltaChannel's snapshot of its one part."""
    SEND = 4
    """A Send without its argument, and the argument."""


class Branch(_Record, frozen=True, tag=1):
    """A value made of earlier ones."""

    shape: Shape
    parts: tuple[Ref, ...]


class Saved(_Record, frozen=True, tag=2):
    """A checkpoint. It replaces an earlier one with its id."""

    thread: str
    namespace: str
    id: str
    parent: str | None
    body: Leaf
    """The checkpoint without its channels' values."""
    metadata: Leaf
    channels: dict[str, Ref]
    is_hidden: bool = False
    """Deleted, but a later checkpoint rebuilds a DeltaChannel from it."""


class Write(_Record, frozen=True, tag=3):
    """A task's write. It replaces an earlier one with its checkpoint, task and index."""

    thread: str
    namespace: str
    checkpoint: str
    task: str
    task_path: str
    index: int
    channel: str
    value: Ref


Record: TypeAlias = Leaf | Branch | Saved | Write

pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[Record]).decode


class Manifest(msgspec.Struct, frozen=True):
    """The Run's state. The log is the bytes of its pages, then its tail."""

    pages: list[tuple[str, int]] = []
    """The name and XXH3 digest of each."""
    count: int = 0
    """Of the records in the whole log."""
    tail: bytes = b""

    def to_state(self) -> dict[str, Any]:
        return {
            _FORMAT_KEY: FORMAT_VERSION,
            "pages": list(map(list, self.pages)),
            "count": self.count,
            "tail": self.tail,
        }

    @classmethod
    def from_state(cls, state: object) -> "Manifest":
        if not isinstance(state, dict) or _FORMAT_KEY not in state:
            raise UsageError(
                "this Run's state was not written by HivedSaver, which would overwrite it; "
                "give the graph a Run of its own, and keep other data in memory.kv"
            )
        if state[_FORMAT_KEY] != FORMAT_VERSION:
            raise ConfigError(
                f"this Run's threads are in format {state[_FORMAT_KEY]!r:.20}, and this version "
                f"reads format {FORMAT_VERSION}; upgrade hived-memory"
            )
        try:
            return msgspec.convert(state, cls)
        except msgspec.ValidationError:
            raise damaged("the list of pages") from None

    def records(self, pages: list[bytes]) -> list[Record]:
        try:
            array_header = b"\xdd" + self.count.to_bytes(4)
            return _unpack(b"".join([array_header, *pages, self.tail]))
        except (msgspec.DecodeError, UnicodeDecodeError, OverflowError):
            raise damaged("a record") from None


def damaged(what: str) -> DataLossError:
    return DataLossError(
        f"{what} of this Run's LangGraph threads is damaged or missing; "
        "restore mindD's storage from a backup"
    )
