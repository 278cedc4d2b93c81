"""Calls whose results are events of a journal, so that a recorded one never runs again.

A key belongs to one step. A call never straddles two, or its late record would answer the next
step's call of that key: `commit` is refused while a call is open, and a call waits for a commit.
"""

import inspect
import time
import uuid
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from hived_memory import errors, telemetry
from hived_memory.clients.runtime import Threads
from hived_memory.codec import payloads
from hived_memory.codec.classes import Classes
from hived_memory.codec.payloads import Encoding
from hived_memory.journal import records
from hived_memory.journal.events import CALL, CALL_STARTED, CALL_TYPES, CALL_UNSTORED, check_label
from hived_memory.journal.records import StoredEvent
from hived_memory.journal.tenure import Tenure, Write
from hived_memory.journal.writer import Writer

_RESULT = "the call's result"


class UnstorableResultError(errors.CallInDoubtError, errors.InvalidInputError):
    """The function has run, and what it returned cannot be stored."""


class Invocation(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """Tells this function from one that settles it, in any attempt."""
        function = getattr(self.function, "func", self.function)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        return f"{name}:{function.__code__.co_firstlineno}" if name.endswith("<lambda>") else name


class _Returned(NamedTuple):
    value: object
    by: Invocation
    microseconds: int


class _Call:
    """What is known of one key in this step."""

    def __init__(self) -> None:
        self.claimant: object = None
        """Whoever is inside `call` with this key."""
        self.is_running = False
        """The function is. On a thread, it can outlast a cancelled claimant."""
        self.doubt: str | None = None
        """Set once it may have run unrecorded: to the function's name, if that did return."""
        self.returned: _Returned | None = None
        self.record: StoredEvent | None = None
        self.write: Write | None = None
        """Ours, with the record. None if the record was found in the transcript."""
        self.is_answered = False

    @property
    def has_result(self) -> bool:
        return bool(self.returned or (self.record and self.record.type == CALL))

    @property
    def is_held(self) -> bool:
        """Whether only this process knows how it ended."""
        return bool(self.returned or (self.write and self.write.error))

    @property
    def is_busy(self) -> bool:
        return bool(self.claimant) or self.is_running


class Calls:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._runtime = writer.site.kv.connection.runtime
        self._is_blocking = isinstance(self._runtime, Threads)
        self._ended = self._runtime.signal()
        self._calls: dict[str, _Call] = {}
        self._position = ("", 0)
        """The generation and the step that they belong to."""

    def idempotency_key(self, key: str) -> str:
        check_label(key, "a call's key")
        tenure, run = self._writer.tenure(), self._writer.attempt.run
        generation = tenure.found.store.keys.generation
        parts = run.uid, self._writer.site.name, generation, tenure.step, key
        return str(uuid.UUID(bytes=sha256(records.pack(parts)).digest()[:16], version=4))

    def check_none_open(self, tenure: Tenure) -> None:
        """Before a commit. Hold the tenure's lock until that is queued."""
        for key, call in self._calls_of(tenure).items():
            if call.is_busy or call.is_held:
                problem = (
                    "is still running; wait for it before commit()"
                    if call.is_busy
                    else "has run and is not recorded; make it again, which only records it"
                )
                raise errors.UsageError(f"the call {key!r:.80} {problem}", key=key)

    async def record_held(self) -> bool:
        """Record the results whose first record failed. Says whether there were any."""
        if not any(call.is_held for call in self._calls.copy().values()):
            return False
        tenure = self._writer.tenure()
        with tenure.lock:
            held = [(key, call) for key, call in self._calls_of(tenure).items() if call.is_held]
            writes = [self._queue(tenure, key, call) for key, call in held]
        for write in filter(None, writes):
            await tenure.finish(write)
        return bool(writes)

    async def run(
        self,
        key: str,
        invocation: Invocation,
        classes: Classes,
        span: telemetry.Attributed,
        *,
        at_most_once: bool,
    ) -> Any:
        check_label(key, "a call's key")
        if not callable(invocation.function):
            raise errors.InvalidInputError(
                "pass the function and then its arguments, as in call('key', function, argument)"
            )
        claimant = object()
        try:
            call = await self._claim(key, claimant)
            span.set_attribute(telemetry.REPLAYED, is_replay := call.has_result)
            if not is_replay:
                await self._begin(key, call, invocation, at_most_once)
                await self._invoke(key, call, invocation)
            record = await self._record(key, call)
            if record.type != CALL:
                raise _unstorable(key, record)
            result = payloads.decode_exactly(
                record.payload_encoding, record.payload, classes, _RESULT
            )
            call.is_answered = True
            call.claimant = call.record = call.write = None
            return result
        except BaseException:
            if (claimed := self._calls.get(key)) and claimed.claimant is claimant:
                claimed.claimant = None
            raise

    async def _claim(self, key: str, claimant: object) -> _Call:
        while True:
            tenure = await self._writer.tenure_when_ready()
            with tenure.lock:
                if not (commit := tenure.pending_commit):
                    calls = self._calls_of(tenure)
                    call = calls.get(key) or calls.setdefault(key, _Call())
                    if call.claimant or call.is_answered:
                        raise errors.UsageError(
                            f"the key {key!r:.80} is in use in this step; give each call a key "
                            "of its own, or commit() first"
                        )
                    call.claimant = claimant
                    break
            await tenure.wait_for(commit)
            commit.raise_error()
        await self._ended.until(lambda: not call.is_running)
        return call

    async def _begin(
        self, key: str, call: _Call, invocation: Invocation, at_most_once: bool
    ) -> None:
        if self._is_blocking and inspect.iscoroutinefunction(invocation.function):
            raise _cannot_await()
        self._writer.attempt.check_not_replaced()
        if call.doubt is not None and (at_most_once or call.doubt == invocation.name):
            if call.record:
                raise _unstorable(key, await self._record(key, call))
            raise errors.CallInDoubtError(
                f"the call {key!r:.80} started, and nobody knows how it ended; find that out "
                "with call(), the same key and a function that looks"
            )
        if at_most_once:
            tenure = self._writer.tenure()
            started = StoredEvent(CALL_STARTED, "", key, Encoding.JSON, b"null", 0)
            tenure.queue(write := Write(None, [started]))
            await tenure.finish(write)
            call.doubt = ""

    async def _invoke(self, key: str, call: _Call, invocation: Invocation) -> None:
        function, args, kwargs = invocation
        started = time.perf_counter_ns()
        to_run = [lambda: function(*args, **kwargs)]

        def keep(value: object) -> None:
            call.returned = _Returned(value, invocation, (time.perf_counter_ns() - started) // 1000)

        async def run_plain() -> object:
            """To its end and its record, since a thread cannot be cancelled."""
            if to_run:  # Not after an interrupt, which has this called again.
                try:
                    call.is_running = True
                    if inspect.isawaitable(value := await self._runtime.offload(to_run.pop())):
                        return value
                    keep(value)
                finally:
                    call.is_running = False
                    self._ended.notify()
            if call.returned:
                await self._record(key, call)
            return None

        awaitable: Any
        if self._is_blocking or not inspect.iscoroutinefunction(function):
            try:
                awaitable = await self._runtime.finish(run_plain)
            finally:
                to_run.clear()
        else:
            awaitable = function(*args, **kwargs)
        if awaitable is not None:
            if self._is_blocking:
                if inspect.iscoroutine(awaitable):
                    awaitable.close()
                raise _cannot_await()
            keep(await awaitable)

    async def _record(self, key: str, call: _Call) -> StoredEvent:
        """Have the journal hold how the call ended, and return that."""
        tenure = await self._writer.tenure_when_ready()
        with tenure.lock:
            if self._calls_of(tenure).get(key) is not call:
                raise errors.ConflictError(
                    f"another writer ended the step during the call {key!r:.80}, so its result "
                    "is not recorded; go on from the state that resume() returned"
                )
            write, record = self._queue(tenure, key, call), call.record
        if write and not write.has_landed:
            await tenure.finish(write)
        assert record
        return record

    def _queue(self, tenure: Tenure, key: str, call: _Call) -> Write | None:
        if returned := call.returned:
            if not (call.record and call.record.type == CALL):
                call.record, call.write = _encode(key, returned)
                if call.record.type != CALL:
                    call.doubt = returned.by.name
        elif call.record and call.write and call.write.error:
            call.write = Write(None, [call.record])
        if call.write:
            tenure.queue(call.write)
        call.returned = None
        return call.write

    def _calls_of(self, tenure: Tenure) -> dict[str, _Call]:
        """The calls of the tenure's step. Hold its lock."""
        position = tenure.found.store.keys.generation, tenure.found.head.step
        if position != self._position:
            self._calls = {}
            self._position = position
        if tenure.resumed_events is not None:
            self._calls = _recorded(tenure.resumed_events, self._calls)
            tenure.resumed_events = None
        return self._calls


def _recorded(events: list[StoredEvent], earlier: dict[str, _Call]) -> dict[str, _Call]:
    """The calls that these events tell of, and those from before a `resume()` that are open."""
    calls: dict[str, _Call] = {}
    for event in events:
        # In format 1 a user could give an event any type, but no duration.
        if event.type in CALL_TYPES and event.duration is not None and event.id:
            calls[event.id] = call = _Call()
            if event.type != CALL_STARTED:
                call.record = event
            if event.type != CALL:
                call.doubt = _function_of(event) if call.record else ""
    for key, ours in earlier.items():
        if ours.is_busy or ours.is_held:
            if key in calls and (calls[key].has_result or calls[key].record == ours.record):
                ours.record, ours.write = calls[key].record, None
            calls[key] = ours
    return calls


def _encode(key: str, returned: _Returned) -> tuple[StoredEvent, Write]:
    try:
        encoded = payloads.encode_exactly(returned.value, _RESULT)
        record = StoredEvent(CALL, "", key, *encoded, returned.microseconds)
        return record, Write(None, [record])
    except errors.InvalidInputError as refusal:
        note = {"function": returned.by.name, "reason": str(refusal), "path": refusal.path}
    except Exception as failure:  # The value's own code, which would fail at every later try too.
        reason = f"reading its result raised {type(failure).__name__}"
        note = {"function": returned.by.name, "reason": reason}
    record = StoredEvent(
        CALL_UNSTORED, "", key, *payloads.encode(note, _RESULT), returned.microseconds
    )
    return record, Write(None, [record])


def _note(unstored: StoredEvent) -> dict[str, Any]:
    note = payloads.decode(unstored.payload_encoding, unstored.payload)
    return note if isinstance(note, dict) else {}


def _function_of(unstored: StoredEvent) -> str:
    return str(_note(unstored).get("function"))


def _unstorable(key: str, unstored: StoredEvent) -> UnstorableResultError:
    note = _note(unstored)
    return UnstorableResultError(
        f"the call {key!r:.80} has run, but {note.get('reason')}. That function will not run "
        "again in this step; settle the call with call(), the same key and another function",
        path=note.get("path"),
    )


def _cannot_await() -> errors.UsageError:
    return errors.UsageError("a RunMemory cannot await an async function; use AsyncRunMemory")
