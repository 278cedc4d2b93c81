"""A transcript's events as mindD's episodic block holds them: alone, or in a pack."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.journal import events, packs, records
from hived_memory.journal.events import Row
from hived_memory.journal.packs import Packed
from hived_memory.journal.records import Batch, Blob, StoredEvent
from hived_memory.journal.store import Store
from hived_memory.types import Author

_POINTER = "pointer"
_ANY_TYPES = "*"
_MOST_ROLES = 12
_LONGEST_ROLE = 160


class _Pointer(msgspec.Struct):
    """The payload that stands in for one too large for a mindD event."""

    blob: Blob
    index: records.Count


class Shipment(NamedTuple):
    """One mindD event, and the numbers of the transcript's events in it."""

    first: int
    last: int
    stored: wire.Event

    @classmethod
    def of(cls, stored: wire.Event) -> Self:
        first = _number(stored.metadata, mapping.SEQ_STAMP)
        return cls(first, first + packs.entries_in(stored) - 1, stored)

    def roles_with(self, roles: tuple[str, ...]) -> tuple[str, ...]:
        """A head's `pack_roles`, once it counts this as shipped."""
        is_new = packs.is_pack(self.stored.metadata) and self.stored.role not in roles
        return (*roles, self.stored.role) if is_new else roles

    async def rows(
        self, store: Store, types: Collection[str] | None, opened: dict[Blob, list[StoredEvent]]
    ) -> list[Row]:
        """Its events of these types. `opened` keeps the last large batch, for the next call."""
        first, last, stored = self
        metadata = dict(stored.metadata)
        signer = mapping.author_of(metadata)
        author = mapping.committer_of(metadata) or signer
        is_vouched = store.site.is_guarded and author is not None and author == signer
        try:
            if packs.is_pack(metadata):
                pack = packs.unseal(stored.payload)
                return [
                    Row(seq, e.step, events.time_of(e.time or 0), author, is_vouched, e.event())
                    for seq, e in zip(range(first, last + 1), pack, strict=True)
                    if types is None or e.type in types
                ]
            if types is not None and stored.type not in types:
                return []
            event = events.from_wire(stored, metadata)
            if metadata.get(mapping.ENCODING_STAMP) == _POINTER:
                event = await _pointed_at(store, stored.payload, opened)
            time = events.time_of(_number(metadata, mapping.TIME_STAMP))
        except ValueError, IndexError, OverflowError:
            raise records.damaged(f"event {first} of the transcript") from None
        return [Row(first, _number(metadata, mapping.STEP_STAMP), time, author, is_vouched, event)]


async def send_event(store: Store, batch: Batch, seq: int, event: StoredEvent) -> Shipment:
    stamps = events.stamps(event)
    stamps |= {mapping.STEP_STAMP: str(batch.step), mapping.TIME_STAMP: str(batch.time)}
    if len(event.payload) > events.MAX_EPISODIC_PAYLOAD and isinstance(batch.data, Blob):
        event = replace(event, payload=msgspec.json.encode(_Pointer(batch.data, seq - batch.first)))
        stamps[mapping.ENCODING_STAMP] = _POINTER
    return await _send(store, seq, batch.author, event.type, event.role, event.payload, stamps)


async def send_pack(
    store: Store, seq: int, pack: Sequence[Packed], author: Author | None, roles: Collection[str]
) -> Shipment:
    """A pack's role lists its types, so that a reader can ask mindD for just the packs it needs.

    Readers learn the `roles` in use from the head, which has room for only a few.
    """
    role = msgspec.json.encode(sorted({event.type for event in pack})).decode()
    if role not in roles and (len(roles) >= _MOST_ROLES or len(role) > _LONGEST_ROLE):
        role = _ANY_TYPES
    payload, stamps = packs.seal(pack)
    return await _send(store, seq, author, packs.TYPE, role, payload, stamps)


def may_hold(role: str, types: Collection[str]) -> bool:
    """Whether a pack with this role can have an event of these types."""
    return role == _ANY_TYPES or any(msgspec.json.encode(each).decode() in role for each in types)


async def _send(
    store: Store,
    seq: int,
    author: Author | None,
    type: str,
    role: str,
    payload: bytes,
    stamps: dict[str, str],
) -> Shipment:
    """Returns what is stored from `seq` on, which is somebody else's if they were first."""
    keys = store.keys
    stamps |= {**store.stamps, mapping.HEAD_STAMP: keys.generation, mapping.SEQ_STAMP: str(seq)}
    if author:
        stamps |= mapping.committer_stamp(author)
    stored = await store.site.episodic.append(
        keys.session, type, payload, stamps, role=role, dedup_key=keys.event_dedup_key(seq)
    )
    if (shipment := Shipment.of(stored)).first != seq or shipment.last < seq:
        raise records.damaged(f"event {seq} of the transcript")
    return shipment


async def _pointed_at(
    store: Store, payload: bytes, opened: dict[Blob, list[StoredEvent]]
) -> StoredEvent:
    pointer = msgspec.json.decode(payload, type=_Pointer)
    if pointer.blob not in opened:
        opened.clear()
        opened[pointer.blob] = await store.open_batch(pointer.blob)
    return opened[pointer.blob][pointer.index]


def _number(metadata: Mapping[str, str], stamp: str) -> int:
    try:
        return int(metadata.get(stamp, ""))
    except ValueError:
        raise records.damaged(f"the {stamp} stamp of a transcript event") from None
