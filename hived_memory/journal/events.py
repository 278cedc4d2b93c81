"""Events as bytes and back, for the transcript, logs and mailboxes alike."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from hived_memory import mapping
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.journal.records import StoredEvent
from hived_memory.journal.state import MAX_DEPTH, TOO_DEEP, Refusal, is_plain
from hived_memory.types import Event

MAX_EPISODIC_PAYLOAD = 3 * 1024 * 1024
"""Leaves room in mindD's 4 MiB message for everything else."""
_MAX_LABEL = 1024

ENCODING_STAMP = "hived-encoding"
_ID_STAMP = "hived-id"
_EPOCH = datetime.fromtimestamp(0, UTC)

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode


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
    is_bytes = type(event.payload) is bytes
    payload = event.payload if is_bytes else _encode_json(event.payload)
    return StoredEvent(event.type, event.role, event.id, is_bytes, payload)


def _encode_json(payload: object) -> bytes:
    try:
        # The encoder writes NaN as null, and keys and bytes as text, without a word.
        if is_plain(payload) and _from_json(encoded := _to_json(payload)) == payload:
            return encoded
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        pass
    try:
        _require_json(payload, 0)
    except Refusal as refusal:
        raise refusal.error("the event's payload") from None
    raise InvalidInputError("the event's payload holds a number too long for JSON; send it as text")


def _require_json(value: Any, depth: int) -> None:
    kind = type(value)
    if depth > MAX_DEPTH:
        raise Refusal(TOO_DEEP)
    if kind is float and not math.isfinite(value):
        raise Refusal("is not finite, which JSON cannot say; use None or a string")
    if kind is str and value.encode(errors="ignore").decode() != value:
        raise Refusal("holds a lone surrogate; use valid Unicode, or a payload of bytes")
    if kind not in (type(None), bool, int, float, str, list, dict):
        raise Refusal(f"is of type {kind.__name__}, which JSON does not have; convert it")
    for key, item in value.items() if kind is dict else enumerate(value) if kind is list else ():
        try:
            if kind is dict and type(key) is not str:
                raise Refusal("has a key that is not a string; convert it")
            _require_json(key, 0)
            _require_json(item, depth + 1)
        except Refusal as refusal:
            raise refusal.at(key) from None


def stamps(event: StoredEvent) -> dict[str, str]:
    """The metadata for what mindD's event has no field for."""
    metadata = {ENCODING_STAMP: "bytes"} if event.is_bytes else {}
    if event.id is not None:
        metadata[_ID_STAMP] = quote(event.id)
    return metadata


def id_of(metadata: Mapping[str, str]) -> str | None:
    return unquote(metadata[_ID_STAMP]) if _ID_STAMP in metadata else None


def payload_of(stored: bytes, *, is_bytes: bool) -> Any:
    """Other mindD clients may store anything, so what is not JSON comes back as bytes."""
    try:
        return stored if is_bytes else _from_json(stored)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return stored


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
