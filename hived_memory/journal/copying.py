"""A journal as a stream of parts, and a new journal built from such a stream.

A fork pipes one into the other. An export puts a file between them.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from hashlib import sha256
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from hived_memory.errors import NotFoundError
from hived_memory.journal import events, history, packs, records, shipment
from hived_memory.journal.head import Found
from hived_memory.journal.packs import Packed
from hived_memory.journal.records import Batch, Blob, Checkpoint, Count, Head, StoredEvent
from hived_memory.journal.store import Store
from hived_memory.journal.transcript import Transcript
from hived_memory.types import Author

_GROUP_BYTES = 1024 * 1024
_INLINE_BYTES = 256 * 1024


class _Part(msgspec.Struct, array_like=True, frozen=True, gc=False, tag_field="kind"):
    def __repr__(self) -> str:  # Parts hold payloads.
        return f"<{type(self).__name__}>"


class JournalStart(_Part, frozen=True, tag="journal"):
    name: str
    generation: str
    step: Count
    events: Count
    events_at_step: Count
    state: bytes


class JournalCheckpoint(_Part, frozen=True, tag="checkpoint"):
    """They come newest first, each with its data in place of any blob."""

    checkpoint: Checkpoint


class JournalEvent(_Part, frozen=True, tag="event"):
    seq: Count
    step: Count
    time: records.Microseconds
    author: Author | None
    event: StoredEvent


Part = JournalStart | JournalCheckpoint | JournalEvent


async def parts(found: Found, *, until: int | None = None) -> AsyncGenerator[Part]:
    """All of the journal; or, `until` a step, what it held when that was committed."""
    store, head = found.store, found.head
    step, count, at_step = head.step, head.events, head.events_at_step
    if until is not None:
        async with aclosing(history.checkpoints_back(found, until)) as older:
            last = await anext(older, None)
        if not last or last.step != until:
            raise NotFoundError(f"{store.site} has no checkpoint at step {until}", step=until)
        step, count, at_step = until, last.events, last.events
    state = await history.state_at(found, step)
    yield JournalStart(store.site.name, store.keys.generation, step, count, at_step, state)
    del state

    async with aclosing(history.checkpoints_back(found, step)) as older:
        async for checkpoint in older:
            (data,) = await store.resolve([checkpoint.data])
            yield JournalCheckpoint(replace(checkpoint, data=data))
    async with aclosing(Transcript(found, 0).stream()) as stream:
        async for rows in stream:
            for seq, row_step, time, author, _, event in rows:
                if seq > count:
                    return
                yield JournalEvent(seq, row_step or 0, events.microseconds(time), author, event)


async def begin_with(store: Store, head: Head, state: bytes, told: Sequence[StoredEvent]) -> Head:
    """Store one step under an empty `head`, and return the head that has it."""
    builder, count, author = Builder(store, head), len(told), Author(head.agent, head.run)
    await builder.add(JournalStart(store.site.name, head.generation, 1, count, count, state))
    step = Checkpoint(1, head.time, count, len(state), records.digest(state), True, state)
    await builder.add(JournalCheckpoint(step))
    for seq, event in enumerate(told, 1):
        await builder.add(JournalEvent(seq, 1, head.time, author, event))
    return await builder.finish()


class Builder:
    """Stores a journal's parts, for a head that is written last.

    The same parts always get the same keys, so a build that failed can be started again.
    """

    def __init__(self, store: Store, head: Head) -> None:
        self._store = store
        self._head = head
        self._segment: list[Checkpoint] = []
        self._events: list[JournalEvent] = []
        self._segment_bytes = self._event_bytes = 0
        self._floor: int | None = None

    async def add(self, part: Part) -> None:
        if isinstance(part, JournalStart):
            await self._start(part)
        elif isinstance(part, JournalCheckpoint):
            await self._add_checkpoint(part.checkpoint)
        else:
            self._floor = part.seq - 1 if self._floor is None else self._floor
            if part.seq > self._head.shipped:
                self._events.append(part)
                self._event_bytes += len(part.event.payload)
            while len(self._events) >= packs.MOST_EVENTS or self._event_bytes >= _GROUP_BYTES:
                await self._ship()

    async def finish(self) -> Head:
        await self._store_segment(after=0)
        while self._events:
            await self._ship()
        # The events that retention had already cut.
        if floor := self._head.events if self._floor is None else self._floor:
            await self._store.raise_floor(floor)
        return replace(self._head, shipped=self._head.events)

    async def _start(self, start: JournalStart) -> None:
        step, state = start.step, start.state
        await self._store.put_chunks(self._store.snapshot_chunks(step, len(state)), state)
        self._head = replace(
            self._head,
            step=step,
            size=len(state),
            digest=records.digest(state),
            events_at_step=start.events_at_step,
            base=step,
            snapshot_size=len(state),
            segments_after=step,
            events=start.events,
        )

    async def _add_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._segment_bytes > _INLINE_BYTES:
            await self._store_segment(after=checkpoint.step)
        if isinstance(data := checkpoint.data, bytes) and len(data) > _INLINE_BYTES:
            checkpoint = replace(checkpoint, data=await self._blob(data))
        self._segment.append(checkpoint)
        self._segment_bytes += len(records.pack(checkpoint))

    async def _store_segment(self, *, after: int) -> None:
        if segment := self._segment:
            key = self._store.keys.segment(after + 1, segment[0].step)
            await self._store.kv.put(key, records.seal(tuple(segment[::-1])), self._store.stamps)
            self._segment, self._segment_bytes = [], 0

    async def _ship(self) -> None:
        head, first = self._head, self._events[0]
        author = None if first.author == (head.agent, head.run) else first.author
        together = takewhile(
            lambda each: each.author == first.author and packs.can_hold(each.event), self._events
        )
        pack = next(packs.split(Packed.of(e.event, e.step, e.time) for e in together), [])
        if len(pack) >= packs.LEAST_EVENTS:
            sent = await shipment.send_pack(self._store, first.seq, pack, author, head.pack_roles)
        else:
            is_large = len(first.event.payload) > events.MAX_EPISODIC_PAYLOAD
            data = await self._blob(records.pack([first.event])) if is_large else b""
            batch = Batch(first.seq, 1, first.step, first.time, data, author)
            sent = await shipment.send_event(self._store, batch, first.seq, first.event)
        roles = sent.roles_with(head.pack_roles)
        self._head = replace(
            head, shipped=sent.last, shipped_cursor=sent.stored.cursor, pack_roles=roles
        )
        self._events = [each for each in self._events if each.seq > sent.last]
        self._event_bytes = sum([len(each.event.payload) for each in self._events])

    async def _blob(self, data: bytes) -> Blob:
        return await self._store.put_blob(data, sha256(data).hexdigest()[:32])
