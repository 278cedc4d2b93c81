"""The transcript in mindD's episodic block: shipping one event there, and reading them back."""

from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing

import msgspec

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.errors import DataLossError
from hived_memory.journal import events, records
from hived_memory.journal.head import Found
from hived_memory.journal.records import Batch, Blob, StoredEvent
from hived_memory.journal.store import Store
from hived_memory.types import Author, Entry

_HEAD_STAMP = "hived-head"
_SEQ_STAMP = "hived-seq"
_STEP_STAMP = "hived-step"
_TIME_STAMP = "hived-time"


class _Pointer(msgspec.Struct):
    """The payload that stands in for one too large for a mindD event."""

    blob: Blob
    index: records.Count


async def open_batch(store: Store, data: bytes | Blob) -> list[StoredEvent]:
    (packed,) = await store.resolve([data])
    return records.EVENTS.unpack(packed)


async def ship(
    episodic: EpisodicClient, store: Store, batch: Batch, seq: int, event: StoredEvent
) -> int:
    """Append one committed event, however often it was appended before. Returns its cursor."""
    payload = event.payload
    metadata = {
        **store.stamps,
        **events.stamps(event),
        _HEAD_STAMP: store.keys.head_id,
        _SEQ_STAMP: str(seq),
        _STEP_STAMP: str(batch.step),
        _TIME_STAMP: str(batch.time),
    }
    if len(payload) > events.MAX_EPISODIC_PAYLOAD and isinstance(batch.data, Blob):
        payload = msgspec.json.encode(_Pointer(batch.data, seq - batch.first))
        metadata[events.ENCODING_STAMP] = "pointer"
    stored = await episodic.append(
        store.keys.scope.transcript_session,
        event.type,
        payload,
        metadata,
        role=event.role,
        dedup_key=store.keys.event_dedup_key(seq),
    )
    return stored.cursor


async def read(
    episodic: EpisodicClient,
    found: Found,
    *,
    after: int = 0,
    last: int | None = None,
    types: Collection[str] | None = None,
) -> list[Entry]:
    """The entries that this head has committed, in order."""
    if last == 0 or found.head.purged:
        return []
    if last is not None and types is None:
        after = max(after, found.head.events - last)
    entries: list[Entry] = []
    async with aclosing(_entries_back(episodic, found, after)) as older:
        async for entry in older:
            if types is None or entry.type in types:
                entries.append(entry)
                if len(entries) == last:
                    break
    return entries[::-1]


async def _entries_back(
    episodic: EpisodicClient, found: Found, after: int
) -> AsyncGenerator[Entry, None]:
    store, _, head = found
    author = Author(head.agent, head.run)
    for batch in reversed(head.batches):
        if batch.last <= after:
            return
        numbered = list(enumerate(await open_batch(store, batch.data), batch.first))
        for seq, event in reversed(numbered):
            if seq > max(after, head.shipped):
                payload = events.payload_of(event.payload, is_bytes=event.is_bytes)
                time = events.time_of(batch.time)
                yield Entry(
                    seq, batch.step, time, event.type, event.role, payload, author, event.id
                )

    wanted = head.shipped
    if wanted <= after:
        return
    # Cursors usually run as event numbers do, but only the numbers are promised to.
    arrived: dict[int, wire.Event] = {}
    opened: dict[Blob, list[StoredEvent]] = {}
    session = store.keys.scope.transcript_session
    pages = episodic.range_back(session, before=head.shipped_cursor + 1, expect=wanted - after)
    async with aclosing(pages):
        async for stored in pages:
            metadata = stored.metadata
            if metadata.get(_HEAD_STAMP) == store.keys.head_id:
                arrived[_number(metadata, _SEQ_STAMP)] = stored
            while wanted in arrived:
                yield await _entry(store, wanted, arrived.pop(wanted), opened)
                if (wanted := wanted - 1) <= after:
                    return
    # Retention may cut off a closed Run's oldest events, but it leaves no holes.
    if not head.closed or any(seq < wanted for seq in arrived):
        raise DataLossError(
            f"event {wanted} is missing from the transcript: mindD lost it or it was expired. "
            f"Later events can be read with after={wanted}"
        )


async def _entry(
    store: Store, seq: int, stored: wire.Event, opened: dict[Blob, list[StoredEvent]]
) -> Entry:
    metadata = dict(stored.metadata)
    encoding = metadata.get(events.ENCODING_STAMP)
    payload, is_bytes = stored.payload, encoding == "bytes"
    if encoding == "pointer":
        try:
            pointer = msgspec.json.decode(payload, type=_Pointer)
            if pointer.blob not in opened:  # The next pointer may be into the same batch.
                opened.clear()
                opened[pointer.blob] = await open_batch(store, pointer.blob)
            event = opened[pointer.blob][pointer.index]
        except (msgspec.DecodeError, IndexError):
            raise records.damaged(f"event {seq} of the transcript") from None
        payload, is_bytes = event.payload, event.is_bytes
    return Entry(
        seq,
        _number(metadata, _STEP_STAMP),
        events.time_of(_number(metadata, _TIME_STAMP)),
        stored.type,
        stored.role,
        events.payload_of(payload, is_bytes=is_bytes),
        mapping.author_of(metadata),
        events.id_of(metadata),
    )


def _number(metadata: Mapping[str, str], stamp: str) -> int:
    try:
        return int(metadata.get(stamp, ""))
    except ValueError:
        raise records.damaged(f"the {stamp} stamp of a transcript event") from None
