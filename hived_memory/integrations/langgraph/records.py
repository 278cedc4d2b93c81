"""The saver's stored format. A thread's state is a volume: a list that each commit adds to."""

from enum import IntEnum

import msgspec

from hived_memory.codec import growing
from hived_memory.errors import ConfigError, DataLossError, UsageError

FORMAT_VERSION = 2

type Ref = int
"""A part's number, which is the same in every volume that has it."""


class _Record(msgspec.Struct, array_like=True, frozen=True, gc=False):
    def __repr__(self) -> str:  # Records hold payloads.
        return f"<{type(self).__name__}>"


class Leaf(_Record, frozen=True, tag=0):
    encoding: str
    """Empty for our own codec; otherwise what the serializer called it."""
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
    shape: Shape
    parts: tuple[Ref, ...]


type Part = Leaf | Branch


class Saved(_Record, frozen=True, tag=2):
    """A checkpoint. It replaces an earlier one with its id."""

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
    """A task's write. The first with an index counts; with a negative one, the last."""

    namespace: str
    checkpoint: str
    task: str
    task_path: str
    index: int
    channel: str
    value: Ref


type Record = Saved | Write


class Title(msgspec.Struct, frozen=True, gc=False):
    """What a volume says of itself, and of what only earlier volumes hold."""

    format: int
    thread: str
    next_ref: Ref = 0
    after_step: int = 0
    """Where the volume before it ended."""
    newest_left: str = ""
    """The highest id among the checkpoints that were left behind."""
    namespaces_left: frozenset[int] = frozenset()
    """The digest of each namespace whose latest checkpoint was."""


class Entry(_Record, frozen=True):
    """What one commit adds."""

    title: Title | None
    """In a volume's first entry."""
    parts: dict[Ref, Part]
    records: list[Record]
    told: list[int]
    """A digest for each message that has gone to the transcript."""


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Entry).decode


def open_volume(state: bytes) -> list[Entry]:
    if not state.startswith(growing.MARK):
        raise UsageError("the thread's journal was not written by HivedSaver; use another thread")
    try:
        items = growing.items(state)
        try:
            entries = list(map(_unpack, items))
        except msgspec.ValidationError:
            check_version(msgspec.msgpack.decode(items[0])[0]["format"], FORMAT_VERSION)
            raise
        check_version(entries[0].title.format, FORMAT_VERSION)  # type: ignore[union-attr]
    except ValueError, LookupError, TypeError, AttributeError:
        raise damaged("a record") from None
    return entries


def check_version(found: object, expected: int) -> None:
    if found != expected:
        raise ConfigError(f"the thread is in format {found!r:.20}; upgrade hived-memory to read it")


def damaged(what: str) -> DataLossError:
    return DataLossError(
        f"{what} of a LangGraph thread is damaged or missing; restore mindD's storage from a backup"
    )
