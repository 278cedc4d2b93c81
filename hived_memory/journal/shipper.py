"""Emptying the outbox in the background: events to episodic, checkpoints to segments.

Packs never overlap, although a replaced shipper may still be at work and pack otherwise:

1. Both have been told that the events up to 10 are stored, so both send under the key of 11.
2. The old one's pack of 11 to 14 arrives first.
3. The new one's pack of 11 to 20 is a duplicate, and mindD answers with the stored one.
4. So the new one goes on from 15. By induction, every send starts where a stored event ends.

A shipper of format 1 knows none of this and sends every number, so its events go alone.
"""

import logging
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, SupportsBytes

from msgspec.structs import replace

from hived_memory import errors, telemetry
from hived_memory.clients.runtime import Worker
from hived_memory.journal import head as heads
from hived_memory.journal import packs, records, shipment
from hived_memory.journal.head import Found
from hived_memory.journal.packs import Packed
from hived_memory.journal.records import Batch, Blob, Checkpoint, Head, StoredEvent

_log = logging.getLogger("hived_memory")

# Each head resends the outbox and each shipment costs a call; these balance the two.
_SEGMENT_BYTES = 16 * 1024
_SEGMENT_CHECKPOINTS = 8
_PACK_BYTES = 32 * 1024
_WRITE_BYTES = 512  # What a write costs each later head besides its own bytes.
_LEAST_GATHERED = 6
_LATE_MICROSECONDS = 100_000
_ITEM_BYTES = 64
_BLOB_BYTES = 24 * 1024

_LONGEST_BACKOFF = 10.0

# Replay costs, counted in bytes that could be downloaded in the same time.
_SEGMENT_COST = 8 * 1024
_LEAST_COST_FOR_A_SNAPSHOT = 256 * 1024


class _Pace(NamedTuple):
    break_microseconds: int
    """Writes that are closer together than this come back to back."""
    pack_seconds: float
    """How long a pack may take to fill."""
    full_bytes: int
    """Half of it is enough for a segment, so a full outbox always drains."""


_TO_A_SERVER = _Pace(10_000, 0.04, 384 * 1024)
# With no round trip to save, it is quicker to wait for a shipment than to write its bytes again.
_TO_A_FILE = _Pace(50_000, 0.1, 6 * _SEGMENT_BYTES)


class _Shipped(NamedTuple):
    events: int
    cursor: int
    pack_roles: tuple[str, ...]


class _Snapshot(NamedTuple):
    step: int
    size: int
    replay_cost: int
    """What it saves."""


def _weight(items: tuple[Checkpoint | Batch, ...]) -> int:
    weight = _ITEM_BYTES * len(items)
    for item in items:
        weight += len(item.data) if type(item.data) is bytes else _BLOB_BYTES
    return weight


def _outbox_bytes(head: Head) -> int:
    return _weight(head.checkpoints + head.batches)


class Shipper:
    """Ships one writer's commits.

    The writer hands over each head that is known to have landed, and `trim` tells it what the next
    one may drop. They share only immutable values, each replaced whole, so neither needs a lock.
    """

    def __init__(self, found: Found) -> None:
        self._store, self._head = found.store, found.head
        connection = self._store.kv.connection
        runtime = connection.runtime
        self._pace = _TO_A_FILE if connection.endpoint.is_file else _TO_A_SERVER
        self._progress = runtime.signal()
        self._urged = runtime.signal()
        self._outbox_worker = Worker(runtime, self._ship, "hived-memory-outbox")
        self._snapshot_worker = Worker(runtime, self._store_snapshot, "hived-memory-snapshot")
        self._flush_to = 0
        self.is_stopped = self._is_urgent = False
        self.gathers = False
        """Whether to wait a moment before each shipment, for a writer that commits in bursts."""
        self._is_shipping = self._is_snapshotting = False
        self._unstored_snapshot: tuple[_Snapshot, SupportsBytes] | None = None
        self.last_blob: dict[Blob, bytes] = {}
        """The large batch that the writer has just stored, which then need not be fetched."""
        self._opened: tuple[Batch, list[StoredEvent]] | None = None
        self._pause = 0.0
        """Before the next shipment: to fill a pack, or after a failure."""
        self._handed_over_at = self._streak = 0
        """How many events the writer has committed without a break."""
        self._bytes_handed_over = 0
        """Since the last shipment of events."""

        # What the server has acknowledged.
        self._acknowledgements = 0
        head = found.head
        self._shipped = _Shipped(head.shipped, head.shipped_cursor, head.pack_roles)
        self._segment_ends: tuple[int, ...] = (head.stored_step,)
        self._snapshot: _Snapshot | None = None
        self._failure: Exception | None = None

    def hand_over(self, head: Head, state: SupportsBytes | None = None, added: int = 0) -> None:
        """Ship what this head has committed: `added` bytes more, and perhaps a new `state`."""
        is_after_break = head.time - self._handed_over_at > self._pace.break_microseconds
        self._streak = head.events - self._head.events + (0 if is_after_break else self._streak)
        self._head, self._handed_over_at = head, heads.now()
        self._bytes_handed_over += added + _WRITE_BYTES
        if self._has_work():
            if (self.gathers or self._streak >= packs.LEAST_EVENTS) and not self._pause:
                self._pause = self._pace.pack_seconds
            self._outbox_worker.wake()
            if self._pause and not self._failure and self._bytes_handed_over > _PACK_BYTES:
                self._urge()
        if state and head.replay_cost > max(2 * head.size, _LEAST_COST_FOR_A_SNAPSHOT):
            unclaimed = self._snapshot and self._snapshot.step > head.base
            if not unclaimed and not self._unstored_snapshot:
                self._unstored_snapshot = _Snapshot(head.step, head.size, head.replay_cost), state
                self._snapshot_worker.wake()

    def trim(self, head: Head) -> Head:
        """`head` without what has been acknowledged since it was written."""
        shipped, cursor, roles = self._shipped
        if shipped > head.shipped:
            batches = tuple([batch for batch in head.batches if batch.last > shipped])
            head = replace(
                head, shipped=shipped, shipped_cursor=cursor, batches=batches, pack_roles=roles
            )
        ends, snapshot = self._segment_ends, self._snapshot
        if head.checkpoints and head.checkpoints[0].step <= ends[-1]:
            head = _with_segments(head, ends)
        if snapshot and snapshot.step > head.base:
            cost = max(head.replay_cost - snapshot.replay_cost, 0)
            head = replace(head, base=snapshot.step, snapshot_size=snapshot.size, replay_cost=cost)
        return _without_old_segments(head)

    async def make_room(self, head: Head) -> Head:
        """`head` trimmed, once that leaves room in its outbox."""
        full = self._pace.full_bytes
        if _outbox_bytes(trimmed := self.trim(head)) < full:
            return trimmed
        # Down to half, so that a Drone that outruns shipping does not wait at every step.
        await self._wait_until(lambda: _outbox_bytes(self.trim(head)) <= full / 2)
        return self.trim(head)

    async def drain(self, patience: float | None = None) -> None:
        """Ship all that is committed. Raises if nothing is acknowledged for `patience` seconds."""
        step, events = self._head.step, self._head.events
        self._flush_to = step
        snapshot = self._unstored_snapshot
        if snapshot:
            self._snapshot_worker.wake()

        def is_done() -> bool:
            is_shipped = self._shipped.events >= events and self._segment_ends[-1] >= step
            return is_shipped and not (snapshot and snapshot is self._unstored_snapshot)

        await self._wait_until(is_done, patience)

    def stop(self) -> None:
        self.is_stopped = True
        self._outbox_worker.stop()
        self._snapshot_worker.stop()
        self._failure = None  # Its traceback holds us, and a call that keeps the socket open.
        self._progress.notify()
        self._urge()

    async def come_to_rest(self, timeout: float) -> None:
        """After `stop`, wait for the writes that were on their way."""
        await self._progress.until(
            lambda: not (self._is_shipping or self._is_snapshotting), timeout
        )

    async def _wait_until(self, is_done: Callable[[], bool], patience: float | None = None) -> None:
        # An earlier failure is not this caller's: the outage may be over, or the token refreshed.
        earlier = self._failure

        def has_failed() -> bool:
            return self._failure is not None and self._failure is not earlier

        def has_news() -> bool:
            return is_done() or self._acknowledgements > seen or has_failed() or self.is_stopped

        while not is_done():
            seen = self._acknowledgements
            self._outbox_worker.wake()
            self._urge()
            is_quiet = not await self._progress.until(has_news, patience)
            if self.is_stopped:
                raise errors.UsageError("the journal was closed or resumed during the call")
            if (failure := self._failure) and failure is not earlier:
                raise failure
            if is_quiet:
                raise errors.UnavailableError("the server stopped answering")

    def _urge(self) -> None:
        self._is_urgent = True
        self._urged.notify()

    def _acknowledged(self) -> None:
        self._acknowledgements += 1
        self._progress.notify()

    def _has_work(self) -> bool:
        return self._shipped.events < self._head.events or bool(self._segment_due())

    def _segment_due(self) -> tuple[Checkpoint, ...]:
        stored = self._segment_ends[-1]
        waiting = self._head.checkpoints
        if waiting and waiting[0].step <= stored:
            waiting = tuple([each for each in waiting if each.step > stored])
        enough = _SEGMENT_BYTES * (1 if len(waiting) >= _SEGMENT_CHECKPOINTS else 3)
        return waiting if stored < self._flush_to or _weight(waiting) >= enough else ()

    async def _ship(self) -> bool:
        """One shipment of events, and a segment if one is due. Says whether to go on."""
        if self._pause:
            await self._urged.until(lambda: self._is_urgent, self._pause)
        self._is_urgent = False
        if not self._has_work():
            self._opened, self._pause = None, 0
            return False
        try:
            self._is_shipping = True
            backoff, self._pause = self._pause, 0
            if not self.is_stopped and self._shipped.events < self._head.events:
                await self._ship_events(self._shipped.events + 1)
            if not self.is_stopped and (checkpoints := self._segment_due()):
                await self._ship_segment(checkpoints)
        except Exception as failure:
            self._note_failure(failure)
            self._pause = min(max(2 * backoff, 0.5), _LONGEST_BACKOFF)
            # What a pause cannot mend is tried again at the next commit or flush.
            return isinstance(failure, errors.RetryableError | errors.TokenError)
        finally:
            self._is_shipping = False
            self._progress.notify()
        if self._failure:
            self._failure = None
            _log.warning("Run %r ships its outbox again", self._head.run)
        return True

    def _note_failure(self, failure: Exception) -> None:
        if self.is_stopped:
            return
        if not isinstance(failure, errors.StaleAttemptError):
            telemetry.count_shipping_failure(failure)
            if not self._failure:
                _log.warning(
                    "Run %r cannot ship its outbox (%s). Nothing is lost, but other mindD clients "
                    "do not see its latest events, and commits fail once the outbox is full",
                    self._head.run,
                    failure,
                )
        self._failure = failure

    async def _ship_segment(self, checkpoints: tuple[Checkpoint, ...]) -> None:
        last = checkpoints[-1].step
        key = self._store.keys.segment(self._segment_ends[-1] + 1, last)
        await self._store.kv.put(key, records.seal(checkpoints), self._store.stamps)
        claimed = self._head.stored_step
        self._segment_ends = (*(end for end in self._segment_ends if end >= claimed), last)
        self._acknowledged()

    async def _ship_events(self, seq: int) -> None:
        head, store, roles = self._head, self._store, self._shipped.pack_roles
        self._bytes_handed_over = 0
        batches = [batch for batch in head.batches if batch.last >= seq]
        is_late = heads.now() - batches[0].time > _LATE_MICROSECONDS
        least = _LEAST_GATHERED if self.gathers else packs.LEAST_EVENTS
        is_behind = is_late or max(self._streak, head.events - seq + 1) >= least
        pack = await self._next_pack(batches, seq) if is_behind and seq > head.unpacked else []
        if len(pack) > 1:
            sent = await shipment.send_pack(store, seq, pack, batches[0].author, roles)
        else:
            event = (await self._open(batches[0]))[seq - batches[0].first]
            sent = await shipment.send_event(store, batches[0], seq, event)
        roles = sent.roles_with(roles)
        self._shipped = _Shipped(sent.last, max(sent.stored.cursor, self._shipped.cursor), roles)
        self._acknowledged()

    async def _next_pack(self, batches: list[Batch], seq: int) -> list[Packed]:
        """The events from `seq` on that can travel together."""
        waiting: list[Packed] = []
        for batch in batches:
            # A large batch may have to be fetched, and fills packs of its own.
            if batch.author != batches[0].author or (waiting and type(batch.data) is not bytes):
                break
            start = max(seq - batch.first, 0)
            for event in (await self._open(batch))[start : start + packs.MOST_EVENTS]:
                if not packs.can_hold(event):
                    return next(packs.split(waiting), [])
                waiting.append(Packed.of(event, batch.step, batch.time))
        return next(packs.split(waiting), [])

    async def _open(self, batch: Batch) -> list[StoredEvent]:
        if not self._opened or self._opened[0].first != batch.first:
            kept = self.last_blob.pop(batch.data, None) if type(batch.data) is Blob else None
            self._opened = batch, await self._store.open_batch(kept or batch.data)
        return self._opened[1]

    async def _store_snapshot(self) -> bool:
        if not self._unstored_snapshot:
            return False
        snapshot, state = self._unstored_snapshot
        try:
            self._is_snapshotting = True
            chunks = self._store.snapshot_chunks(snapshot.step, snapshot.size)
            await self._store.put_chunks(chunks, bytes(state), self._acknowledged)
            self._snapshot = snapshot
        except errors.HivedMemoryError as failure:
            # It only makes resuming quicker, and the next commit finds it still due.
            _log.info("a snapshot was not stored: %s", failure)
        finally:
            self._unstored_snapshot, self._is_snapshotting = None, False
            self._progress.notify()
        return False


def _with_segments(head: Head, ends: tuple[int, ...]) -> Head:
    stored = head.stored_step
    spans = [last - before for before, last in pairwise(ends) if before >= stored]
    return replace(
        head,
        segment_spans=(*head.segment_spans, *spans),
        checkpoints=tuple([each for each in head.checkpoints if each.step > ends[-1]]),
        replay_cost=head.replay_cost + _SEGMENT_COST * len(spans),
    )


def _without_old_segments(head: Head) -> Head:
    """They stay stored for reading earlier steps; the latest state no longer needs them."""
    after, spans = head.segments_after, head.segment_spans
    dropped = 0
    while dropped < len(spans) and after + spans[dropped] < head.base:
        after += spans[dropped]
        dropped += 1
    return replace(head, segments_after=after, segment_spans=spans[dropped:]) if dropped else head
