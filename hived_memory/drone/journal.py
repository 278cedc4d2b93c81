"""Journals as a Drone writes them: the Run's own, and named ones."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeForm, overload

from hived_memory.clients.runtime import run_blocking
from hived_memory.codec import state as state_codec
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.history import AsyncCheckpoints, AsyncTranscript, Checkpoints, Transcript
from hived_memory.drone.opened import OpenJournal
from hived_memory.journal.calls import Invocation
from hived_memory.journal.transcript import Transcript as Committed
from hived_memory.types import Entry, Event


@dataclass(frozen=True)
class Resumed[T]:
    """Where a journal had got to."""

    state: T = field(repr=False)
    """The last committed state; None before the first."""
    step: int
    ref: str
    """Empty before the first commit."""
    events: list[Entry] = field(repr=False)
    """What was appended to the transcript after that state."""


class AsyncSteps:
    """What every journal has."""

    def __init__(self, journal: OpenJournal) -> None:
        self._journal = journal

    @cached_property
    def transcript(self) -> AsyncTranscript:
        self._journal.check_blocks()
        return AsyncTranscript(self._journal)

    @cached_property
    def checkpoints(self) -> AsyncCheckpoints:
        self._journal.check_blocks()
        return AsyncCheckpoints(self._journal)

    @overload
    async def resume(self) -> Resumed[Any]: ...
    @overload
    async def resume[T](self, kind: TypeForm[T]) -> Resumed[T | None]: ...
    async def resume(self, kind: TypeForm[Any] | None = None) -> Resumed[Any]:
        """Take the journal over and return its last committed state, as a `kind` if one is given.

        From here on, every earlier attempt is refused.
        """
        journal = self._journal
        with journal, journal.span("resume") as span:
            journal.check_blocks()
            journal.context.check_granted_writing()
            journal.declare(kind)
            tenure, encoded, since = await journal.writer.resume()
            found = tenure.found
            if await journal.calls.record_held():
                since = await Committed(tenure.found, found.head.events_at_step).read()
            step = found.head.step
            journal.note_step(span, step)
            state = state_codec.decode(encoded, journal.classes, kind) if step else None
            return Resumed(state, step, found.ref(step), [row.entry() for row in since])

    async def commit(
        self, state: object, events: Iterable[Event] = (), *, step: int | None = None
    ) -> str:
        """Store the state and the events, both or neither, as the next step. Returns its ref.

        A commit that is cancelled or interrupted goes on to its end, so do not repeat it. After a
        CommitInDoubtError, call `resume()`. After any other error, nothing was stored.
        """
        journal = self._journal
        with journal, journal.span("commit") as span:
            journal.context.check_writable()
            listed = [events] if isinstance(events, Event) else events or ()
            found, step = await journal.write(
                state_codec.encode(state, journal.classes), listed, step
            )
            journal.note_step(span, step)
            return found.ref(step)


class AsyncCalls(AsyncSteps):
    """What a journal that belongs to one Run has."""

    @overload
    async def call[**P, T](
        self, key: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def call[**P, T](
        self, key: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def call(self, key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function and record its result, or return what this step has recorded as `key`.

        It runs again only if it raised, or if the Cell died before the record was stored.
        A plain function runs on a thread.
        """
        return await self._journal.call(key, Invocation(function, args, kwargs), False)

    @overload
    async def call_at_most_once[**P, T](
        self, key: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def call_at_most_once[**P, T](
        self, key: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def call_at_most_once(self, key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like `call`, but raises CallInDoubtError rather than start the function a second time."""
        return await self._journal.call(key, Invocation(function, args, kwargs), True)

    def idempotency_key(self, key: str) -> str:
        """A UUID for the call `key` of this step, which is the same in every attempt."""
        with self._journal as journal:
            return journal.calls.idempotency_key(key)


class AsyncSharedJournal(AsyncSteps):
    """A named journal of a shared scope. It outlives the Run, and so has no calls."""

    async def delete(self) -> bool:
        """Erase its states and events, and free its name. Says whether there was a journal."""
        with self._journal as journal:
            journal.context.check_writable()
            return await journal.writer.delete()


class AsyncJournal(AsyncSharedJournal, AsyncCalls):
    """A named journal of the Run."""


class Steps[StepsCore: AsyncSteps](Blocking[StepsCore]):
    @cached_property
    def transcript(self) -> Transcript:
        return Transcript(self._core.transcript)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self._core.checkpoints)

    @overload
    def resume(self) -> Resumed[Any]: ...
    @overload
    def resume[T](self, kind: TypeForm[T]) -> Resumed[T | None]: ...
    def resume(self, kind: Any = None) -> Resumed[Any]:
        """Take the journal over and return its last committed state, as a `kind` if one is given.

        From here on, every earlier attempt is refused.
        """
        return run_blocking(self._core.resume(kind))

    commit = blocking(AsyncSteps.commit)


class Calls[CallsCore: AsyncCalls](Steps[CallsCore]):
    def call[**P, T](
        self, key: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run the function and record its result, or return what this step has recorded as `key`.

        It runs again only if it raised, or if the Cell died before the record was stored.
        """
        return run_blocking(self._core.call(key, function, *args, **kwargs))

    def call_at_most_once[**P, T](
        self, key: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `call`, but raises CallInDoubtError rather than start the function a second time."""
        return run_blocking(self._core.call_at_most_once(key, function, *args, **kwargs))

    def idempotency_key(self, key: str) -> str:
        """A UUID for the call `key` of this step, which is the same in every attempt."""
        return self._core.idempotency_key(key)


class SharedJournal(Steps[AsyncSharedJournal]):
    __doc__ = AsyncSharedJournal.__doc__

    delete = blocking(AsyncSharedJournal.delete)


class Journal(Calls[AsyncJournal]):
    __doc__ = AsyncJournal.__doc__

    delete = blocking(AsyncJournal.delete)
