"""One writer's hold on a journal, from a `resume()` until it is lost, in doubt or given up.

Writes that wait share a round trip, and none depends on its caller staying:

1. A's write finds nobody leading, so A leads, and sends a head with just that write.
2. B and C queue theirs meanwhile, and wait.
3. A is interrupted. The head that it sent is still the `_flight`, so whoever leads next, be it B
   or a thread that takes A's place, looks for those very bytes, and sends them again if need be.
4. That lands. The next head has the writes of both B and C.

So every step of leading can be repeated, and changes the tenure by one assignment at a time.
"""

import copy
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hived_memory import errors, telemetry
from hived_memory.clients.runtime import reentered
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.codec import delta
from hived_memory.codec.growing import Growing
from hived_memory.journal import head as heads
from hived_memory.journal import records
from hived_memory.journal.head import Found
from hived_memory.journal.notice import Lookout
from hived_memory.journal.records import Batch, Blob, Checkpoint, Head, StoredEvent
from hived_memory.journal.shipper import Shipper
from hived_memory.types import Author, Run

MAX_STEP = 2**63 - 1
MAX_BATCH_BYTES = 256 * 1024 * 1024
_INLINE_BYTES = 256 * 1024
# Replay costs in bytes. Neither may grow with the state, or snapshots would grow with its square.
_CHECKPOINT_COST = 2 * 1024
_SPLICE_COST = 512
_SHORTEST_GATHERING = 0.0005
_LONGEST_GATHERING = 0.005
_LEADER = "leader"

type State = bytes | Growing


class Write:
    """A state, some events, or both. With neither, it only records what has been shipped."""

    __slots__ = ("batch", "count", "error", "has_landed", "is_abandoned", "state", "step")

    def __init__(self, state: State | None = None, events: Sequence[StoredEvent] = ()) -> None:
        self.state = state
        self.count = len(events)
        self.batch = records.pack(events) if events else b""
        if len(self.batch) > MAX_BATCH_BYTES:
            raise errors.LimitError(
                f"one commit's events take {len(self.batch):,} bytes and the limit is "
                f"{MAX_BATCH_BYTES:,}; keep large values in memory.artifacts"
            )
        self.step = 0
        self.has_landed = self.is_abandoned = False
        self.error: errors.HivedMemoryError | None = None

    @property
    def is_over(self) -> bool:
        return self.has_landed or self.error is not None

    def raise_error(self) -> None:
        if self.error:
            raise copy.copy(self.error)  # Many can wait for one failure, each with a traceback.


class _Waiter:
    """Somebody who waits for a write, and leads if nobody else does."""

    caller: object = None


class _Flight(NamedTuple):
    """The one head write that is out."""

    swap: Swap
    writes: list[Write]
    head: Head
    state: State | None
    added: int
    started: float


class Tenure:
    def __init__(
        self,
        found: Found,
        state: bytes,
        events: list[StoredEvent],
        run: Run,
        lose_to: Callable[[Found | None], Awaitable[errors.HivedMemoryError]],
    ) -> None:
        self.found = found
        self.lock = threading.RLock()
        """Held to queue a write, and never while waiting."""
        self.end: errors.HivedMemoryError | None = None
        """Why it takes no more writes, once it does not."""
        self.resumed_events: list[StoredEvent] | None = events
        """Those since the last state, until the journal's calls have taken them."""
        self.shipper = Shipper(found)
        self._state: State = state
        """The base of the next delta. It moves only when a commit is known to have landed."""
        self._lose_to = lose_to
        self._author = None if found.store.site.scope.is_private else Author(run.agent, run.uid)
        self._metric_attributes = telemetry.agent_attributes(run)
        self._lookout = Lookout(found.store, found.head.writer)
        self._runtime = runtime = found.store.kv.connection.runtime
        self._queue: dict[Write, None] = {}
        self._commits: dict[Write, None] = {}
        """Those of them that have a state, so that no call has to look through them all."""
        self._leading: dict[str, _Waiter] = {}
        self._flight: _Flight | None = None
        self._arrived, self._moved = runtime.signal(), runtime.signal()
        self._crowd, self._round_trip = 1, 0.0
        """How many writes were waiting when the last head landed, and how long that one took."""
        self.shipper.hand_over(found.head)

    @property
    def pending_commit(self) -> Write | None:
        """The last state that is still on its way."""
        for write in reversed([*self._commits]):
            if write in self._queue and not write.is_over:
                return write
        return None

    @property
    def step(self) -> int:
        """The last step, once every queued write has landed."""
        with self.lock:
            return commit.step if (commit := self.pending_commit) else self.found.head.step

    def check(self) -> None:
        if self.end:
            raise copy.copy(self.end)

    def queue(self, write: Write, step: int | None = None) -> None:
        """From here on the write is made, whatever becomes of its caller."""
        with self.lock:
            if write not in self._queue and not write.is_over:
                self.check()
                self._check_not_reentered()
                write.step = _step_after(self.step, step) if write.state else 0
                if write.state:
                    self._commits[write] = None
                self._queue[write] = None
        if self._crowd > 1:
            self._arrived.notify()

    async def finish(self, write: Write) -> None:
        """Wait for a write that the caller has queued, and raise if it failed."""
        try:
            await self.wait_for(write)
        except BaseException:
            self._abandon(write)
            raise
        write.raise_error()

    async def wait_for(self, write: Write) -> None:
        """Until a queued write is over. If the wait is broken off, it goes on in the background."""
        self._check_not_reentered()
        waiter = _Waiter()
        await self._runtime.finish(lambda: self._see_through(write, waiter))

    async def settle(self) -> bool:
        """Wait for every write that is queued now. Says whether there was any."""
        if queued := [*self._queue]:
            await self.wait_for(queued[-1])
        return bool(queued)

    def stop(self, end: errors.HivedMemoryError) -> None:
        with self.lock:
            self.end = self.end or end
        self.shipper.stop()

    def _check_not_reentered(self) -> None:
        if (leader := self._leading.get(_LEADER)) and leader.caller == self._runtime.caller():
            raise reentered()

    def _abandon(self, write: Write) -> None:
        """If it fails, nobody can be told to try it again, so it must not pass unnoticed."""
        with self.lock:
            write.is_abandoned = True
            if write.error and not self.end:
                self.end = _in_doubt(write.error)

    async def _see_through(self, write: Write, waiter: _Waiter) -> None:
        leading = self._leading

        def is_left_to_do() -> bool:
            return write in self._queue or leading.get(_LEADER) is waiter

        try:
            waiter.caller = self._runtime.caller()
            while is_left_to_do():
                if leading.setdefault(_LEADER, waiter) is not waiter:
                    await self._moved.until(lambda: not (leading and is_left_to_do()))
                    continue
                try:
                    if write in self._queue:
                        await self._send_group()
                except Exception as failure:
                    self._fail(failure)
                    if not isinstance(failure, errors.HivedMemoryError):
                        raise
                finally:
                    del leading[_LEADER]
                    self._moved.notify()
        finally:
            waiter.caller = None

    async def _send_group(self) -> None:
        if not (flight := self._flight):
            if self.end:
                raise copy.copy(self.end)
            await self._lookout.before_write()
            if len(self._queue) < self._crowd:
                await self._gather()
            self._flight = flight = await self._prepare()
        if self.found.head is not flight.head:
            outcome = await flight.swap.run()
            if isinstance(outcome, Mismatch):
                raise await self._lost(outcome)
            self._state = flight.state or self._state
            self.found = Found(self.found.store, outcome, flight.head, self.found.signer)
        self._landed(flight)

    async def _gather(self) -> None:
        """Far from the server, wait a moment for those whom the last head has just let go."""
        patience = min(self._round_trip / 8, _LONGEST_GATHERING)
        if patience >= _SHORTEST_GATHERING:
            await self._arrived.until(lambda: len(self._queue) >= self._crowd, patience)

    async def _prepare(self) -> _Flight:
        started = time.perf_counter()
        head = replace(await self.shipper.make_room(self.found.head), time=heads.now())
        writes, batches, state, added = [], [*head.batches], None, 0
        for write in [*self._queue]:
            if added >= _INLINE_BYTES:
                break
            writes.append(write)
            step = _step_after(head.step, write.step) if write.state else head.step
            if write.count:
                if type(data := await self._place(write.batch)) is Blob:
                    self.shipper.last_blob = {data: write.batch}
                batch = Batch(head.events + 1, write.count, step, head.time, data, self._author)
                batches.append(batch)
                head = replace(head, events=batch.last)
                added += len(write.batch)
            if write.state:
                head, size = await self._with_state(head, state or self._state, write.state, step)
                state, added = write.state, added + size
        head = replace(head, batches=tuple(batches))
        swap = heads.swap(self.found.store, self.found.version, head)
        return _Flight(swap, writes, head, state, added, started)

    async def _with_state(
        self, head: Head, base: State, state: State, step: int
    ) -> tuple[Head, int]:
        """`head` with this state as its latest, and how many bytes that took."""
        if isinstance(state, Growing):
            size, digest = state.size, state.digest
            splices = [(head.size, 0, state.added)] if state.before == head.digest else None
        else:
            size, digest = len(state), records.digest(state)
            splices = delta.diff(bytes(base), state)
        if splices is None:
            change = bytes(state)
            head = replace(head, base=step, snapshot_size=0, replay_cost=0)
        else:
            change = records.pack(splices)
            cost = _CHECKPOINT_COST + len(change) + _SPLICE_COST * len(splices)
            head = replace(head, replay_cost=head.replay_cost + cost)
        data = await self._place(change)
        added = Checkpoint(step, head.time, head.events, size, digest, splices is None, data)
        head = replace(
            head,
            step=step,
            size=size,
            digest=digest,
            events_at_step=head.events,
            checkpoints=(*head.checkpoints, added),
        )
        return head, len(change)

    async def _place(self, data: bytes) -> bytes | Blob:
        return data if len(data) <= _INLINE_BYTES else await self.found.store.put_blob(data)

    def _landed(self, flight: _Flight) -> None:
        head = flight.head
        self._round_trip = time.perf_counter() - flight.started
        self.shipper.hand_over(head, flight.state, flight.added)
        with self.lock:
            self._crowd = len(self._queue)
            for write in flight.writes:
                write.has_landed = True
                self._queue.pop(write, None)
                self._commits.pop(write, None)
            self._flight = None
        if flight.added:
            telemetry.record_commit(
                self._metric_attributes,
                seconds=self._round_trip,
                size=flight.added,
                unshipped=head.events - head.shipped,
            )

    async def _lost(self, mismatch: Mismatch) -> errors.HivedMemoryError:
        self.stop(end := await self._lose_to(heads.winner(self.found, mismatch)))
        return copy.copy(end)

    def _fail(self, failure: Exception) -> None:
        """A write that fails takes those queued behind it with it."""
        with self.lock:
            is_ours = isinstance(failure, errors.HivedMemoryError)
            if isinstance(failure, errors.StaleAttemptError):
                self.stop(copy.copy(failure))
            elif not is_ours or (self._flight and self._flight.swap.may_have_landed):
                self.end = self.end or _in_doubt(failure)
            error = self.end or copy.copy(failure)
            assert isinstance(error, errors.HivedMemoryError)
            if any(isinstance(write.state, Growing) for write in self._queue):
                self.end = error  # The next version would bring back what has just failed.
            for write in [*self._queue]:
                write.error = None if write.has_landed else error
                if write.is_abandoned:
                    self._abandon(write)
            self._queue.clear()
            self._commits.clear()
            self._flight = None


def _in_doubt(cause: Exception) -> errors.CommitInDoubtError:
    reason = cause if isinstance(cause, errors.HivedMemoryError) else type(cause).__name__
    return errors.CommitInDoubtError(
        f"a write to the journal may or may not have landed ({reason}); "
        "call resume() to learn what is committed, and go on from there",
        status=getattr(cause, "status", None),
    )


def _step_after(current: int, asked: int | None) -> int:
    step = current + 1 if asked is None else asked
    if type(step) is not int or not current < step <= MAX_STEP:
        raise errors.InvalidInputError(
            f"step must be an integer above the last committed one, {current}; it is {step!r}"
        )
    return step
