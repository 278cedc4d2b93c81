"""The journal's stored records. docs/format.md specifies them for other languages."""

from itertools import accumulate, pairwise
from typing import Annotated

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from hived_memory.codec.delta import Splice
from hived_memory.codec.payloads import Encoding
from hived_memory.errors import ConfigError, DataLossError
from hived_memory.types import Author

FORMAT_VERSION = 2
_MAGIC = b"HVJ"
_HEADER = _MAGIC + bytes([FORMAT_VERSION])
_HEADERS = (_MAGIC + b"\x01", _HEADER)
_BODY_AT = len(_HEADER) + 8

type Count = Annotated[int, msgspec.Meta(ge=0)]
type Size = Annotated[int, msgspec.Meta(ge=0, le=2**30)]
type Microseconds = Annotated[int, msgspec.Meta(ge=0, le=2**57)]

_ENCODINGS = tuple(Encoding)

digest = xxh3_64_intdigest
pack = msgspec.msgpack.Encoder().encode


class _Record(msgspec.Struct, array_like=True, frozen=True, gc=False):
    def __repr__(self) -> str:  # Records hold payloads.
        return f"<{type(self).__name__}>"


class Blob(_Record, frozen=True):
    """Bytes that were too many for the head, and were stored in chunks before it."""

    name: str
    size: Size
    digest: int


class Checkpoint(_Record, frozen=True):
    """One committed state."""

    step: Count
    time: Microseconds
    events: Count
    """How many events the transcript had with this commit."""
    size: Size
    digest: int
    """Of the whole encoded state, so that a replay can prove its result."""
    is_whole: bool
    data: bytes | Blob
    """The state itself if `is_whole`; otherwise the splices that make it from the one before."""


class StoredEvent(_Record, frozen=True):
    type: str
    role: str
    id: str | None
    encoding: Annotated[int, msgspec.Meta(ge=0, le=max(Encoding).value)] | bool
    """In format 1, whether the payload is bytes."""
    payload: bytes
    duration: Count | None = None
    """Of a call, in microseconds."""

    @property
    def payload_encoding(self) -> Encoding:
        return _ENCODINGS[self.encoding]


class Batch(_Record, frozen=True):
    """The events of one commit."""

    first: Count
    count: Count
    step: Count
    time: Microseconds
    data: bytes | Blob
    author: Author | None = None
    """Who committed it, where that need not be the head's Run."""

    @property
    def last(self) -> int:
        return self.first + self.count - 1


class Takeover(_Record, frozen=True):
    attempt: Count
    step: Count
    time: Microseconds


class Head(_Record, frozen=True):
    """The commit point. With every default it is the blank that a journal starts from."""

    # Who may write.
    attempt: Count = 0
    writer: str = ""
    agent: str = ""
    run: str = ""
    closed: bool = False
    purged: bool = False
    time: Microseconds = 0
    takeovers: tuple[Takeover, ...] = ()
    """The latest few, for operators."""

    # The latest state.
    step: Count = 0
    size: Size = 0
    digest: int = 0
    events_at_step: Count = 0

    # Where its history is: replay starts at step `base` and runs through the segments.
    base: Count = 0
    snapshot_size: Size = 0
    """0 if the state at `base` is a whole checkpoint, not a snapshot."""
    segments_after: Count = 0
    segment_spans: tuple[Count, ...] = ()
    """How many steps each segment covers, one after another from `segments_after`."""
    replay_cost: Count = 0

    # The transcript.
    events: Count = 0
    shipped: Count = 0
    shipped_cursor: Count = 0

    # The outbox: committed, and not yet known to be stored anywhere else.
    checkpoints: tuple[Checkpoint, ...] = ()
    batches: tuple[Batch, ...] = ()

    # Since format 2.
    generation: str = ""
    """Takes the place of the head's id in the journal's keys, once it has been deleted."""
    deleted: bool = False
    """And not resumed since."""
    erasing: tuple[str, ...] = ()
    """Earlier generations, of which something may be left."""
    unpacked: Count = 0
    """How many events ship unpacked: those of format 1. Above 0 if the journal began in it."""
    pack_roles: tuple[str, ...] = ()
    """Those that the shipped packs have."""
    outcome: str = ""
    """How the Run ended, if whoever closed it said so."""
    importing: str = ""
    """What the journal is being copied from, as long as that is incomplete."""

    @property
    def is_settled(self) -> bool:
        return self.closed and not self.checkpoints and not self.batches

    @property
    def stored_step(self) -> int:
        """The last step that is in a segment."""
        return self.segments_after + sum(self.segment_spans)

    def segments(self) -> list[tuple[int, int]]:
        """The first and last step of each segment that the latest state needs."""
        ends = list(accumulate(self.segment_spans, initial=self.segments_after))
        return [(before + 1, last) for before, last in pairwise(ends)]


class Codec[T]:
    """Reads one kind of stored value, and says which it was if that fails."""

    def __init__(self, what: str, kind: type[T]) -> None:
        self._what = what
        self._decode = msgspec.msgpack.Decoder(kind).decode

    def unpack(self, body: bytes | memoryview) -> T:
        try:
            return self._decode(body)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise damaged(self._what) from None

    def unseal(self, stored: bytes) -> T:
        if stored.startswith(_MAGIC) and stored[: len(_HEADER)] > _HEADER:
            raise ConfigError(
                f"{self._what} is in format {stored[len(_MAGIC)]}, and this version reads format "
                f"{FORMAT_VERSION}; upgrade hived-memory"
            )
        body = memoryview(stored)[_BODY_AT:]
        if stored[: len(_HEADER)] not in _HEADERS or stored[
            len(_HEADER) : _BODY_AT
        ] != xxh3_64_digest(body):
            raise damaged(self._what)
        return self.unpack(body)


def seal(record: Head | tuple[Checkpoint, ...]) -> bytes:
    """A record with its format version and checksum in front."""
    body = pack(record)
    return b"".join((_HEADER, xxh3_64_digest(body), body))


def open_head(stored: bytes) -> Head:
    head = HEAD.unseal(stored)
    return head if stored.startswith(_HEADER) else replace(head, unpacked=max(head.events, 1))


def damaged(what: str) -> DataLossError:
    return DataLossError(f"{what} is damaged or missing; restore mindD's storage from a backup")


HEAD = Codec("the journal's head", Head)
SEGMENT = Codec("a segment of the journal's history", tuple[Checkpoint, ...])
SPLICES = Codec("a checkpoint of the journal", list[Splice])
EVENTS = Codec("a batch of the journal's events", list[StoredEvent])
