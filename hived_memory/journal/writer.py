"""The one writer of a Run's journal."""

import logging
import time
from collections.abc import Sequence

from msgspec.structs import replace

from hived_memory import errors, telemetry
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.codec import delta
from hived_memory.journal import head as heads
from hived_memory.journal import history, records, transcript
from hived_memory.journal.head import Found
from hived_memory.journal.records import Batch, Blob, Checkpoint, Head, StoredEvent, Takeover
from hived_memory.journal.shipper import Shipper
from hived_memory.mapping import Scope
from hived_memory.types import Entry, Run

_log = logging.getLogger("hived_memory")

MAX_STEP = 2**63 - 1
MAX_BATCH_BYTES = 256 * 1024 * 1024
_INLINE_BYTES = 256 * 1024
# Replay costs in bytes. Neither may grow with the state, or snapshots would grow with its square.
_CHECKPOINT_COST = 2 * 1024
_SPLICE_COST = 512
_TAKEOVERS_KEPT = 8


class _Tenure:
    """What a writer holds from one `resume()` to the next."""

    def __init__(self, found: Found, state: bytes, shipper: Shipper) -> None:
        self.found = found
        self.state = state
        """The base of the next delta. It moves only when a commit is known to have landed."""
        self.shipper = shipper
        self.is_in_doubt = False


class Writer:
    def __init__(self, kv: KVClient, episodic: EpisodicClient, run: Run, known_ref: str) -> None:
        self._kv = kv
        self._episodic = episodic
        self._run = run
        self._scope = Scope.of_run(run.uid)
        self._known_ref = known_ref
        self._metric_attributes = telemetry.agent_attributes(run)
        self._one_at_a_time = kv.connection.runtime.mutex()
        self._tenure: _Tenure | None = None
        self._refusal: errors.StaleAttemptError | None = None

    def check_not_replaced(self) -> None:
        if refusal := self._refusal:
            raise type(refusal)(str(refusal))

    async def resume(self) -> tuple[Found, bytes, list[Entry]]:
        """Take the Run over. Returns its head, its encoded state and the events since that."""

        async def job() -> tuple[Found, bytes, list[Entry]]:
            if self._tenure:
                step = self._tenure.found.head.step
                self._known_ref = self._tenure.found.ref(step) if step else self._known_ref
                self._tenure.shipper.stop()
                self._tenure = None
            found = await heads.take_over(self._kv, self._scope, self._claim)
            self._refusal = None
            state = await history.latest_state(found)
            since = await transcript.read(self._episodic, found, after=found.head.events_at_step)
            self._tenure = _Tenure(found, state, Shipper(self._episodic, found))
            self._tenure.shipper.hand_over(found.head)
            return found, state, since

        return await self._one_at_a_time.holding(job)

    def _claim(self, found: Found) -> Head:
        run = self._run
        if found.head.closed or found.head.attempt > run.attempt:
            self._refusal = heads.refusal(found.head, run.attempt)
            self.check_not_replaced()
        found.require(self._known_ref)
        earlier = found.head.takeovers[1 - _TAKEOVERS_KEPT :]
        takeovers = (*earlier, Takeover(run.attempt, found.head.step, heads.now()))
        return replace(
            found.head, attempt=run.attempt, agent=run.agent, run=run.uid, takeovers=takeovers
        )

    async def commit(
        self, state: bytes | None, events: Sequence[StoredEvent], step: int | None = None
    ) -> Found:
        """Commit an encoded state, some events, or both at once."""
        started = time.perf_counter()
        batch = records.pack(events) if events else b""
        if len(batch) > MAX_BATCH_BYTES:
            raise errors.LimitError(
                f"one commit's events take {len(batch):,} bytes and the limit is "
                f"{MAX_BATCH_BYTES:,}; keep large values in memory.artifacts"
            )

        async def job() -> Found:
            nonlocal step
            tenure = self._writable_tenure()
            step = _step_after(tenure.found.head.step, step) if state else tenure.found.head.step
            tenure.is_in_doubt = True  # Stays so if anything below raises or is cancelled.
            head = await tenure.shipper.make_room(tenure.found.head)
            head, size = replace(head, time=heads.now()), len(batch)
            if events:
                data = await self._place(tenure, batch)
                added = Batch(head.events + 1, len(events), step, head.time, data)
                head = replace(head, events=added.last, batches=(*head.batches, added))
            if state:
                head, changed = await self._with_checkpoint(tenure, head, state, step)
                size += changed
            await self._swap(tenure, head, state)

            telemetry.record_commit(
                self._metric_attributes,
                seconds=time.perf_counter() - started,
                size=size,
                unshipped=head.events - head.shipped,
            )
            return tenure.found

        return await self._one_at_a_time.holding(job)

    async def flush(self, patience: float | None = None) -> None:
        """Ship the outbox, then record that it is empty."""

        async def job() -> None:
            self.check_not_replaced()
            if not (tenure := self._tenure):
                return
            await tenure.shipper.drain(patience)
            head = tenure.shipper.trim(tenure.found.head)
            if head is not tenure.found.head and not tenure.is_in_doubt:
                tenure.is_in_doubt = True
                await self._swap(tenure, head, None)

        await self._one_at_a_time.holding(job)

    async def close(self, patience: float) -> None:
        """Flush if that goes smoothly. What is left is safe in the head."""
        try:
            await self.flush(patience)
        except errors.StaleAttemptError:
            pass
        except errors.HivedMemoryError as error:
            _log.warning(
                "Run %r closed before its outbox was shipped (%s). Nothing is lost: the next "
                "attempt or `hived-memory run close` ships it",
                self._run.uid,
                error,
            )
        finally:
            if self._tenure:
                self._tenure.shipper.stop()
                self._tenure = None

    def _writable_tenure(self) -> _Tenure:
        self.check_not_replaced()
        if not self._tenure:
            raise errors.UsageError(
                "call resume() before writing to the Run's journal, which has one writer; "
                "anyone else appends to memory.log(name)"
            )
        if self._tenure.is_in_doubt:
            raise errors.UsageError(
                "an earlier write failed or was cancelled, and may have landed; "
                "call resume() to learn what is committed, and go on from there"
            )
        return self._tenure

    async def _with_checkpoint(
        self, tenure: _Tenure, head: Head, state: bytes, step: int
    ) -> tuple[Head, int]:
        """`head` with this state as its latest, and how many bytes that took."""
        splices = delta.diff(tenure.state, state)
        if splices is None:
            change = state
            head = replace(head, base=step, snapshot_size=0, replay_cost=0)
        else:
            change = records.pack(splices)
            cost = _CHECKPOINT_COST + len(change) + _SPLICE_COST * len(splices)
            head = replace(head, replay_cost=head.replay_cost + cost)
        data, digest = await self._place(tenure, change), records.digest(state)
        added = Checkpoint(step, head.time, head.events, len(state), digest, splices is None, data)
        head = replace(
            head,
            step=step,
            size=len(state),
            digest=digest,
            events_at_step=head.events,
            checkpoints=(*head.checkpoints, added),
        )
        return head, len(change)

    async def _place(self, tenure: _Tenure, data: bytes) -> bytes | Blob:
        return data if len(data) <= _INLINE_BYTES else await tenure.found.store.put_blob(data)

    async def _swap(self, tenure: _Tenure, head: Head, state: bytes | None) -> None:
        try:
            tenure.found = await heads.swap(tenure.found, head)
        except errors.StaleAttemptError as refusal:
            self._refusal = type(refusal)(str(refusal))  # Its traceback would pin the states.
            tenure.shipper.stop()
            raise
        tenure.state = state or tenure.state
        tenure.shipper.hand_over(head, state)
        tenure.is_in_doubt = False


def _step_after(current: int, asked: int | None) -> int:
    step = current + 1 if asked is None else asked
    if type(step) is not int or not current < step <= MAX_STEP:
        raise errors.InvalidInputError(
            f"step must be an integer above the last committed one, {current}; it is {step!r}"
        )
    return step
