"""Events as bytes and back, for the transcript, logs and mailboxes alike."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote

from hived_memory import mapping
from hived_memory.codec import payloads
from hived_memory.codec.payloads import Encoding
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.journal.records import StoredEvent
from hived_memory.types import Event

MAX_EPISODIC_PAYLOAD = 3 * 1024 * 1024
"""Leaves room in mindD's 4 MiB message for everything else."""
_MAX_LABEL = 1024

ENCODING_STAMP = "hived-encoding"
_ID_STAMP = "hived-id"
_EPOCH = datetime.fromtimestamp(0, UTC)


def encode(event: Event) -> StoredEvent:
    if not isinstance(event, Event):
        raise InvalidInputError(f"expected an Event, not {type(event).__name__}")
    if not mapping.check_text(event.type, "an event's type"):
        raise InvalidInputError("an event's type cannot be empty")
    if len(event.type) + len(mapping.check_text(event.role, "an event's role")) > _MAX_LABEL:
        raise LimitError(f"an event's type and role take over {_MAX_LABEL} characters together")
    if event.id is not None:
        mapping.check_name(event.id, "an event's id")
        if len(event.id) > _MAX_LABEL:
            raise LimitError(f"an event's id takes over {_MAX_LABEL} characters; hash it")
    encoding, payload = payloads.encode(event.payload, "the event's payload")
    is_bytes = encoding == Encoding.BYTES
    return StoredEvent(event.type, event.role, event.id, is_bytes, payload)


def stamps(event: StoredEvent) -> dict[str, str]:
    """The metadata for what mindD's event has no field for."""
    metadata = {ENCODING_STAMP: "bytes"} if event.is_bytes else {}
    if event.id is not None:
        metadata[_ID_STAMP] = quote(event.id)
    return metadata


def id_of(metadata: Mapping[str, str]) -> str | None:
    return unquote(metadata[_ID_STAMP]) if _ID_STAMP in metadata else None


def payload_of(stored: bytes, *, is_bytes: bool) -> Any:
    return payloads.decode(Encoding(is_bytes), stored)


def check_selection(
    after: int, last: int | None, types: Collection[str] | None
) -> frozenset[str] | None:
    """Check a reader's arguments, and return its types as a set."""
    for name, value in (("after", after), ("last", last or 0)):
        if type(value) is not int or not 0 <= value < 2**63:
            raise InvalidInputError(f"{name}= must be an integer from 0 up, not {value!r:.40}")
    return None if types is None else frozenset([types] if isinstance(types, str) else types)


def time_of(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
