"""Events as bytes and back, for transcripts, logs and mailboxes alike."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote, unquote

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.codec import payloads
from hived_memory.codec.payloads import Encoding
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.journal.records import StoredEvent
from hived_memory.types import Author, Entry, Event

MAX_EPISODIC_PAYLOAD = 3 * 1024 * 1024
"""Leaves room in mindD's 4 MiB message for everything else."""
MAX_LABEL = 1024

CALL = "hived.call"
CALL_STARTED = "hived.call.started"
CALL_UNSTORED = "hived.call.unstored"
CALL_TYPES = frozenset({CALL, CALL_STARTED, CALL_UNSTORED})

ENCODINGS = {"json": Encoding.JSON, "bytes": Encoding.BYTES, "tagged": Encoding.TAGGED}
ENCODING_NAMES = {each: name for name, each in ENCODINGS.items()}
_EPOCH = datetime.fromtimestamp(0, UTC)


class Row(NamedTuple):
    """An entry whose payload is still encoded."""

    seq: int
    step: int | None
    time: datetime
    author: Author | None
    is_vouched: bool
    event: StoredEvent

    def entry(self) -> Entry:
        seq, step, time, author, is_vouched, event = self
        payload = payloads.decode(event.payload_encoding, event.payload)
        duration = None if event.duration is None else event.duration / 1e6
        return Entry(
            seq, step, time, event.type, event.role, payload, author, event.id, is_vouched, duration
        )


def encode(event: Event) -> StoredEvent:
    if not isinstance(event, Event):
        raise InvalidInputError(f"expected an Event, not {type(event).__name__}")
    if not mapping.check_text(event.type, "an event's type"):
        raise InvalidInputError("an event's type cannot be empty")
    if event.type in CALL_TYPES:
        raise InvalidInputError(f"only call() records events of type {event.type!r}; use another")
    if len(event.type) + len(mapping.check_text(event.role, "an event's role")) > MAX_LABEL:
        raise LimitError(f"an event's type and role take over {MAX_LABEL} characters together")
    if event.id is not None:
        check_label(event.id, "an event's id")
    encoding, payload = payloads.encode(event.payload, "the event's payload")
    return StoredEvent(event.type, event.role, event.id, encoding, payload)


def check_label(label: str, what: str) -> None:
    mapping.check_name(label, what)
    if len(label) > MAX_LABEL:
        raise LimitError(f"{what} takes over {MAX_LABEL} characters; hash it")


def stamps(event: StoredEvent) -> dict[str, str]:
    """The metadata for what mindD's event has no field for."""
    metadata = {}
    if event.encoding:
        metadata[mapping.ENCODING_STAMP] = ENCODING_NAMES[event.payload_encoding]
    if event.id is not None:
        metadata[mapping.ID_STAMP] = quote(event.id)
    if event.duration is not None:
        metadata[mapping.DURATION_STAMP] = str(event.duration)
    return metadata


def from_wire(stored: wire.Event, metadata: Mapping[str, str]) -> StoredEvent:
    return StoredEvent(
        stored.type,
        stored.role,
        id_of(metadata),
        ENCODINGS.get(metadata.get(mapping.ENCODING_STAMP, ""), Encoding.JSON),
        stored.payload,
        number_in(metadata, mapping.DURATION_STAMP),
    )


def check_selection(
    after: int, last: int | None, types: Collection[str] | None
) -> frozenset[str] | None:
    """Check a reader's arguments, and return its types as a set."""
    for name, value in (("after", after), ("last", last or 0)):
        if type(value) is not int or not 0 <= value < 2**63:
            raise InvalidInputError(f"{name}= must be an integer from 0 up, not {value!r:.40}")
    if types is None:
        return None
    listed = [types] if isinstance(types, str) else types
    return frozenset(filter(None, [mapping.check_text(each, "each of types=") for each in listed]))


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def id_of(metadata: Mapping[str, str]) -> str | None:
    return unquote(metadata.get(mapping.ID_STAMP, "")) or None


def number_in(metadata: Mapping[str, str], stamp: str) -> int | None:
    """Other mindD clients may stamp anything."""
    text = metadata.get(stamp, "")
    return int(text) if text.isdecimal() and len(text) < 18 else None


def time_of(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
