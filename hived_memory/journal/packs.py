"""Many events as one of mindD's, which appends only one per call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, Self

import msgspec

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.codec.payloads import Encoding
from hived_memory.journal.events import ENCODING_NAMES, ENCODINGS
from hived_memory.journal.records import Count, Microseconds, StoredEvent

TYPE = "hived.pack"
MOST_EVENTS = 1000
LEAST_EVENTS = 16
"""Fewer that arrive together are stored one by one, as any mindD client would expect."""

_MOST_BYTES = 1024 * 1024
_LARGEST_EVENT = 512 * 1024
# Format 1 has packs of plain JSON, in logs. Its readers must not take the others for such.
_PLAIN, _MIXED = "pack", "mixed-pack"

_to_json = msgspec.json.Encoder().encode


class Packed(msgspec.Struct, omit_defaults=True, gc=False):
    """One event of a pack. Only a transcript's have a step and a time."""

    type: str
    role: str
    payload: msgspec.Raw
    id: str | None = None
    encoding: Literal["json", "bytes", "tagged"] = "json"
    duration: Count | None = None
    step: Count | None = None
    time: Microseconds | None = None

    @classmethod
    def of(cls, event: StoredEvent, step: int | None = None, time: int | None = None) -> Self:
        encoding = event.payload_encoding
        payload = _to_json(event.payload) if encoding is Encoding.BYTES else event.payload
        name = ENCODING_NAMES[encoding]
        raw = msgspec.Raw(payload)
        return cls(event.type, event.role, raw, event.id, name, event.duration, step, time)  # type: ignore[arg-type]

    def event(self) -> StoredEvent:
        """Raises ValueError if it is damaged."""
        encoding, payload = ENCODINGS[self.encoding], bytes(self.payload)
        if encoding is Encoding.BYTES:
            payload = msgspec.json.decode(payload, type=bytes)
        return StoredEvent(self.type, self.role, self.id, encoding, payload, self.duration)


_from_json = msgspec.json.Decoder(list[Packed]).decode


def can_hold(event: StoredEvent) -> bool:
    return len(event.payload) <= _LARGEST_EVENT


def split(events: Iterable[Packed]) -> Iterator[list[Packed]]:
    """The events, in packs that mindD will take."""
    pack: list[Packed] = []
    size = 0
    for event in events:
        pack.append(event)
        size += len(event.payload) + 6 * (len(event.type) + len(event.role) + len(event.id or ""))
        if len(pack) == MOST_EVENTS or size >= _MOST_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack


def seal(pack: Sequence[Packed]) -> tuple[bytes, dict[str, str]]:
    """A pack's payload and stamps."""
    is_plain = all(event.encoding == "json" for event in pack)
    encoding = _PLAIN if is_plain else _MIXED
    return _to_json(pack), {mapping.ENCODING_STAMP: encoding, mapping.COUNT_STAMP: str(len(pack))}


def is_pack(metadata: Mapping[str, str]) -> bool:
    return metadata.get(mapping.ENCODING_STAMP) in (_PLAIN, _MIXED)


def entries_in(stored: wire.Event) -> int:
    """How many entries a reader makes of one of mindD's events."""
    if is_pack(stored.metadata):
        with suppress(ValueError):
            return int(stored.metadata.get(mapping.COUNT_STAMP) or len(unseal(stored.payload)))
    return 1


def unseal(payload: bytes) -> list[Packed]:
    """Raises ValueError if it is damaged."""
    try:
        pack = _from_json(payload)
    except RecursionError:
        pack = []
    if not 0 < len(pack) <= MOST_EVENTS:
        raise ValueError("not a pack")
    return pack
