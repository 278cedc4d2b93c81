"""Emptying the outbox in the background: events to episodic, checkpoints to segments."""

import logging
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.runtime import Worker
from hived_memory.errors import HivedMemoryError, UnavailableError, UsageError
from hived_memory.journal import records, transcript
from hived_memory.journal.head import Found
from hived_memory.journal.records import Batch, Checkpoint, Head, StoredEvent

_log = logging.getLogger("hived_memory")

# Each head resends the outbox and each segment costs a call; these balance the two.
_SEGMENT_BYTES = 16 * 1024
_SEGMENT_CHECKPOINTS = 8
_FULL_BYTES = 128 * 1024  # Half of it is more than a segment needs, so a full outbox always drains.
_FULL_BATCHES = 16

# Replay costs, counted in bytes that could be downloaded in the same time.
_SEGMENT_COST = 8 * 1024
_LEAST_COST_FOR_A_SNAPSHOT = 256 * 1024


class _Snapshot(NamedTuple):
    step: int
    size: int
    replay_cost: int
    """What it saves."""


def _fullness(head: Head) -> float:
    size = _weight(head.checkpoints) + _weight(head.batches)
    return max(len(head.batches) / _FULL_BATCHES, size / _FULL_BYTES)


def _weight(items: tuple[Checkpoint, ...] | tuple[Batch, ...]) -> int:
    return sum([len(item.data) + 64 if isinstance(item.data, bytes) else 128 for item in items])


class Shipper:
    """Ships one writer's commits.

    The writer hands over each head that is known to have landed, and `trim` tells it what the next
    one may drop. They share only immutable values, each replaced whole, so neither needs a lock.
    """

    def __init__(self, episodic: EpisodicClient, found: Found) -> None:
        runtime = episodic.connection.runtime
        self._episodic = episodic
        self._store, _, self._head = found
        self._progress = runtime.signal()
        self._outbox_worker = Worker(runtime, self._ship, "hived-memory-outbox")
        self._snapshot_worker = Worker(runtime, self._store_snapshot, "hived-memory-snapshot")
        self._flush_to = 0
        self._is_stopped = False
        self._unstored_snapshot: tuple[_Snapshot, bytes] | None = None
        self._opened: tuple[Batch, list[StoredEvent]] | None = None

        # What the server has acknowledged.
        self._acknowledgements = 0
        self._shipped = self._head.shipped, self._head.shipped_cursor
        self._segment_ends: tuple[int, ...] = (self._head.stored_step,)
        self._snapshot: _Snapshot | None = None
        self._failure: Exception | None = None

    def hand_over(self, head: Head, state: bytes | None = None) -> None:
        """Ship what this head has committed. `state` is its encoded state, if that is new."""
        self._head = head
        if self._has_work():
            self._outbox_worker.wake()
        due = head.replay_cost > max(2 * head.size, _LEAST_COST_FOR_A_SNAPSHOT)
        unclaimed = self._snapshot and self._snapshot.step > head.base
        if state and due and not unclaimed and not self._unstored_snapshot:
            self._unstored_snapshot = _Snapshot(head.step, head.size, head.replay_cost), state
            self._snapshot_worker.wake()

    def trim(self, head: Head) -> Head:
        """`head` without what has been acknowledged since it was written."""
        shipped, cursor = self._shipped
        if shipped > head.shipped:
            batches = tuple([batch for batch in head.batches if batch.last > shipped])
            head = replace(head, shipped=shipped, shipped_cursor=cursor, batches=batches)
        ends, snapshot = self._segment_ends, self._snapshot
        if head.checkpoints and head.checkpoints[0].step <= ends[-1]:
            head = _with_segments(head, ends)
        if snapshot and snapshot.step > head.base:
            cost = max(head.replay_cost - snapshot.replay_cost, 0)
            head = replace(head, base=snapshot.step, snapshot_size=snapshot.size, replay_cost=cost)
        return _without_old_segments(head)

    async def make_room(self, head: Head) -> Head:
        """`head` trimmed, once that leaves room in its outbox."""
        if _fullness(trimmed := self.trim(head)) < 1:
            return trimmed
        # Down to half, so that a Drone that outruns shipping does not wait at every step.
        await self._wait_until(lambda: _fullness(self.trim(head)) <= 0.5)
        return self.trim(head)

    async def drain(self, patience: float | None = None) -> None:
        """Ship everything. Raises if nothing is acknowledged for `patience` seconds."""
        self._flush_to = self._head.step
        await self._wait_until(lambda: not (self._has_work() or self._unstored_snapshot), patience)

    def stop(self) -> None:
        self._outbox_worker.stop()
        self._snapshot_worker.stop()
        self._is_stopped = True
        self._failure = None  # Its traceback holds us, and a call that keeps the socket open.
        self._progress.notify()

    async def _wait_until(self, is_done: Callable[[], bool], patience: float | None = None) -> None:
        # An earlier failure is not this caller's: the outage may be over, or the token refreshed.
        earlier = self._failure

        def is_over() -> bool:
            return is_done() or self._failure is not earlier or self._is_stopped

        while not is_done():
            acknowledgements = self._acknowledgements
            self._outbox_worker.wake()
            is_quiet = not await self._progress.until(is_over, patience)
            if self._is_stopped:
                raise UsageError("this handle was closed during the call")
            if self._failure and self._failure is not earlier:
                raise self._failure
            if is_quiet and self._acknowledgements == acknowledgements:
                raise UnavailableError("the server stopped answering")

    def _acknowledged(self) -> None:
        self._acknowledgements += 1

    def _has_work(self) -> bool:
        return self._shipped[0] < self._head.events or bool(self._segment_due())

    def _segment_due(self) -> tuple[Checkpoint, ...]:
        stored = self._segment_ends[-1]
        waiting = tuple([each for each in self._head.checkpoints if each.step > stored])
        enough = _SEGMENT_BYTES * (1 if len(waiting) >= _SEGMENT_CHECKPOINTS else 3)
        return waiting if stored < self._flush_to or _weight(waiting) >= enough else ()

    async def _ship(self) -> bool:
        """Ship one thing. After a failure, the next commit or flush starts the work again."""
        try:
            if checkpoints := self._segment_due():
                await self._ship_segment(checkpoints)
            elif self._shipped[0] < self._head.events:
                await self._ship_event(self._shipped[0] + 1)
            else:
                self._opened = None
                return False
        except Exception as failure:
            self._failure = None if self._is_stopped else failure
            self._progress.notify()
            return False
        self._acknowledged()
        return True

    async def _ship_segment(self, checkpoints: tuple[Checkpoint, ...]) -> None:
        last = checkpoints[-1].step
        key = self._store.keys.segment(self._segment_ends[-1] + 1, last)
        await self._store.kv.put(key, records.seal(checkpoints), self._store.stamps)
        claimed = self._head.stored_step
        self._segment_ends = (*(end for end in self._segment_ends if end >= claimed), last)
        self._progress.notify()

    async def _ship_event(self, seq: int) -> None:
        if not self._opened or self._opened[0].last < seq:
            batch = next(batch for batch in self._head.batches if batch.last >= seq)
            self._opened = batch, await transcript.open_batch(self._store, batch.data)
        batch, events = self._opened
        cursor = await transcript.ship(
            self._episodic, self._store, batch, seq, events[seq - batch.first]
        )
        self._shipped = seq, max(cursor, self._shipped[1])
        if seq == batch.last:
            self._progress.notify()

    async def _store_snapshot(self) -> bool:
        if not self._unstored_snapshot:
            return False
        snapshot, state = self._unstored_snapshot
        try:
            chunks = self._store.snapshot_chunks(snapshot.step, snapshot.size)
            await self._store.put_chunks(chunks, state, self._acknowledged)
            self._snapshot = snapshot
        except HivedMemoryError as failure:
            # It only makes resuming quicker, and the next commit finds it still due.
            _log.info("a snapshot was not stored: %s", failure)
        finally:
            self._unstored_snapshot = None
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
