"""The runs of a framework's agents, as calls in one named journal.

A recording holds the model replies and tool results of one run, under keys that start with its id.
The id is a name and a number, such as `biller-4f1c...-2`: the agent, a fingerprint of the request,
and which of the runs with that name it is. A new run takes the lowest number that is free, and
replays whatever is recorded there. A recording is not free if:

- it is running, or has finished through this handle. So asking twice asks twice, in every attempt.
- it ended before the last commit of the Run's own journal. Until that commit, the caller may have
  died without the answer, so even a finished recording replays, as any call of the step does.

Once many recordings are over, a commit of their journal forgets them all.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from hived_memory import mapping
from hived_memory.clients.runtime import Job, uncancellable
from hived_memory.drone.bridge import bridge_to
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.errors import ConfigError, HivedMemoryError, InvalidInputError, UsageError
from hived_memory.integrations.fingerprint import fingerprint, labels_in
from hived_memory.journal.events import CALL
from hived_memory.types import Event

type Body = Callable[[], Awaitable[Any]]
type TurnTest = Callable[[str], bool]
type Preference = Callable[[TurnTest, TurnTest], str]
"""Picks a session's turn, given whether a turn's recording is free, and whether it has a call."""

_STATE = {"format": 1}
_ENDED = "run.ended"
_LONGEST_NAME = 200
_FORGOTTEN_AT_ONCE = 100


class _Place(NamedTuple):
    """How far the caller has committed. The uid tells a fork from its original."""

    run: str
    step: int


class _Call(NamedTuple):
    recording: Recording
    key: str
    nested: Counter[str]
    """How many runs of each name have begun inside it."""


_enclosing = contextvars.ContextVar[_Call | None]("hived_memory_call", default=None)


def idempotency_key() -> str:
    """Inside a tool, a UUID for this call of it, which is the same in every attempt."""
    if not (call := _enclosing.get()):
        raise UsageError("idempotency_key() works only inside a tool of a durable agent")
    return call.recording.recorder.journal.idempotency_key(call.key)


def newer_format(journal: str) -> ConfigError:
    return ConfigError(
        f"the journal {journal!r} was written by a newer hived-memory, or by other code; upgrade"
    )


@dataclass
class _Claim:
    """A run's hold on its recording."""

    has_stopped: Callable[[], bool]
    name_now: Callable[[], str]
    step: int
    """The caller's step when the run last made a call."""
    name: str
    """The name that a retry of the run would have."""


class Recording:
    def __init__(self, recorder: Recorder, id: str, claim: _Claim | None = None) -> None:
        self.id = id
        self.recorder = recorder
        self.claim = claim
        """None for a run inside another's call, which is a part of that one's recording."""

    @property
    def uuid(self) -> str:
        """The same in every attempt, and unlike the id, never used again."""
        return self.recorder.journal.idempotency_key(self.id)

    def inside(self, *call: object) -> Recording:
        """For a run that one of this one's calls makes."""
        outermost, _, _ = self.id.partition("/")
        return Recording(self.recorder, f"{outermost}/{fingerprint(self.id, *call)}")

    def has(self, key: str) -> bool:
        return self._key(key) in self.recorder.book.keys

    async def call(self, key: str, body: Body) -> Any:
        """Run `body` in the caller's task and record its result, or return what was recorded."""
        key = self._key(key)
        self.reopen()
        token = _enclosing.set(_Call(self, key, Counter()))
        try:
            return await self.recorder.call(key, body)
        except BaseException:
            self.note_deps()
            raise
        finally:
            _enclosing.reset(token)
            if self.claim:
                self.claim.step = self.recorder.memory.step or self.claim.step

    def note_deps(self) -> None:
        """Where the run may fail. Its tools may have changed `deps`, and a retry brings those."""
        if self.claim:
            self.claim.name = self.claim.name_now()

    async def end(self, *, is_finished: bool) -> None:
        """One that is not finished is gone on with by the next run of its name."""
        if self.claim:
            await self.recorder.note_end(self.id, self.claim, is_finished)

    async def pause(self) -> None:
        """Note that the run may finish here without notice. A further call undoes that."""
        if self.claim:
            await self.recorder.note_end(self.id, None, is_finished=True)

    def reopen(self) -> None:
        """The run has not finished after all."""
        self.recorder.book.finished.discard(self.id)

    def _key(self, key: str) -> str:
        return f"{self.id}/{_spelled(key)}"


class _Book:
    """What one handle knows of its journal's recordings."""

    def __init__(self, memory: AsyncRunMemory) -> None:
        self.mutex = bridge_to(memory).runtime.mutex()
        self.last_to_begin: Future[None] | None = None
        self.is_current = False
        self.unresumed_step: int | None = None
        """Where the Run's own journal stays, as long as the caller has not resumed it."""
        self.running: dict[str, _Claim] = {}
        self.open_calls: dict[Future[None], str] = {}
        """The end of each call that is under way, with its key."""
        self.clear()

    def clear(self) -> None:
        self.keys: set[str] = set()
        self.ends: dict[str, _Place | None] = {}
        """For each recording that has a call: where it ended, or None if it has not."""
        self.begun: set[str] = set()
        self.finished: set[str] = set()
        self.last_named: dict[str, str] = {}
        """Recordings whose tools changed their name, by the name that each ended with."""
        self.passed = Counter[str]()
        """How many recordings of each name are over for good."""

    def note_call(self, key: str) -> None:
        self.keys.add(key)
        self.ends[key.partition("/")[0]] = None

    def is_over(self, id: str, place: _Place) -> bool:
        return id in self.finished or self.ends.get(id) not in (None, place)

    def is_free(self, id: str, place: _Place) -> bool:
        return id not in self.running and not self.is_over(id, place)

    def first_free(self, name: str, place: _Place) -> str:
        if (renamed := self.last_named.get(name, "")) in self.ends and self.is_free(renamed, place):
            return renamed
        while self.is_over(f"{name}-{self.passed[name] + 1}", place):
            self.passed[name] += 1
        ids = (f"{name}-{number}" for number in count(self.passed[name] + 1))
        return next(id for id in ids if self.is_free(id, place))

    def can_forget(self, place: _Place) -> bool:
        """Not while any could still replay. A killed run counts until many others have finished."""
        if self.running or len(self.ends) < _FORGOTTEN_AT_ONCE:
            return False
        if any(end == place for end in reversed(self.ends.values())):
            return False
        return len(self.finished) >= _FORGOTTEN_AT_ONCE or None not in self.ends.values()


_books = WeakKeyDictionary[AsyncRunMemory, _Book]()


class Recorder:
    def __init__(self, memory: RunMemory | AsyncRunMemory) -> None:
        if not isinstance(memory, RunMemory | AsyncRunMemory):
            raise InvalidInputError(
                "expected a RunMemory or an AsyncRunMemory; a shared scope has no calls"
            )
        self.memory, self._runtime = bridge_to(memory)
        self.journal = self.memory.journal(mapping.AGENT_RUNS_JOURNAL)
        self.book = _books.setdefault(self.memory, _Book(self.memory))

    async def begin(
        self,
        agent: str,
        request: str,
        deps: object,
        has_stopped: Callable[[], bool],
        prefer: Preference | None = None,
    ) -> Recording:
        """The recording for a run of this agent. `request` is a fingerprint of what it is asked.

        `has_stopped` tells a later run that this one went away without a call of `end`.
        """
        prefix = f"{_spelled(agent).replace('/', '-')}-"

        def name_now() -> str:
            return prefix + fingerprint(request, labels_in(deps))

        book, name = self.book, name_now()
        if not prefer and (outer := _enclosing.get()) and outer.recording.recorder.book is book:
            outer.nested[name] += 1
            return outer.recording.inside(outer.key, name, outer.nested[name])
        stopped = {id: claim for id, claim in book.running.copy().items() if claim.has_stopped()}

        async def begin() -> Recording:
            place = await self._place()
            if not book.is_current:
                await self._resume()
            for id, claim in stopped.items():
                await self._end(id, claim, place._replace(step=claim.step))
            if book.can_forget(place):
                with suppress(UsageError):  # A call has outlived its run.
                    await self.journal.commit(_STATE)
                    book.clear()

            if prefer:
                id = prefix + prefer(
                    lambda turn: book.is_free(prefix + turn, place),
                    lambda turn: prefix + turn in book.ends,
                )
            else:
                id = book.first_free(name, place)
            if id in book.begun:  # Only resume() lets a key be answered twice.
                await self._resume()
            book.begun.add(id)
            book.running[id] = claim = _Claim(has_stopped, name_now, place.step, name)
            return Recording(self, id, claim)

        # Runs of one name are told apart by their order, which threads would shuffle.
        begun = uncancellable()
        earlier, book.last_to_begin = book.last_to_begin, begun
        try:
            if earlier and not earlier.done():
                await asyncio.wrap_future(earlier)
            recording = await self._in_turn(begin)
        finally:
            begun.set_result(None)
        # A cancelled run's tools may still be cleaning up, or even about to return.
        calls = book.open_calls.copy()
        if ends := [end for end, key in calls.items() if key.startswith(f"{recording.id}/")]:
            await asyncio.gather(*map(asyncio.wrap_future, ends))
            await self._in_turn(self._resume)
        return recording

    async def note_end(self, id: str, released: _Claim | None, is_finished: bool) -> None:
        async def note() -> None:
            await self._end(id, released, await self._place())
            if is_finished:
                self.book.finished.add(id)

        await self._in_turn(note)

    async def call(self, key: str, body: Body) -> Any:
        self.book.open_calls[end := uncancellable()] = key
        try:
            result = await self._runtime.wait_with(lambda it: self.journal.call(key, it), body)
        except HivedMemoryError:
            self.book.is_current = False
            raise
        finally:
            del self.book.open_calls[end]
            end.set_result(None)
        if key not in self.book.keys:
            self.book.note_call(key)
        return result

    async def _in_turn[T](self, job: Job[T]) -> T:
        try:
            return await self._runtime.wait_for(lambda: self.book.mutex.holding(job))
        except HivedMemoryError:
            self.book.is_current = False
            raise

    async def _place(self) -> _Place:
        memory, book = self.memory, self.book
        if memory.step is None and book.unresumed_step is None:
            checkpoints = await memory.checkpoints.list()
            book.unresumed_step = checkpoints[-1].step if checkpoints else 0
        return _Place(memory.run.uid, memory.step or book.unresumed_step or 0)

    async def _resume(self) -> None:
        book = self.book
        resumed = await self.journal.resume()
        if resumed.state not in (None, _STATE):
            raise newer_format(mapping.AGENT_RUNS_JOURNAL)
        for entry in resumed.events:
            if entry.type == CALL and entry.id:
                book.note_call(entry.id)
            elif entry.type == _ENDED:
                book.ends[entry.payload["id"]] = _Place(entry.payload["run"], entry.payload["step"])
        book.is_current = True

    async def _end(self, id: str, released: _Claim | None, place: _Place) -> None:
        book = self.book
        if released and book.running.get(id, released) is not released:
            return  # A later run has gone on with it.
        if book.ends.get(id, place) != place:
            await self.journal.transcript.append(Event(_ENDED, {"id": id, **place._asdict()}))
            book.ends[id] = place
        if released:
            book.running.pop(id, None)
            if not id.startswith(released.name):
                book.last_named[released.name] = id


def _spelled(text: str) -> str:
    """Models and users choose these, so they can be anything."""
    return text if len(text) <= _LONGEST_NAME and text.isprintable() else fingerprint(text)
