"""A journal's transcript and checkpoints, as a Drone sees them."""

import builtins
from collections.abc import AsyncGenerator, Collection
from typing import Any, TypeForm, overload

from hived_memory.clients.runtime import run_blocking
from hived_memory.codec import state
from hived_memory.drone.blocking import Blocking, blocking, blocking_iterator
from hived_memory.drone.opened import OpenJournal
from hived_memory.journal import following
from hived_memory.journal.reader import Checkpoint, CheckpointInfo
from hived_memory.types import Entry, Event


class AsyncTranscript:
    """A journal's events, numbered from 1, each there once."""

    def __init__(self, journal: OpenJournal) -> None:
        self._journal = journal

    async def append(self, *events: Event) -> None:
        """Commit events without a new state. They are durable on return, and the step stays."""
        with self._journal as journal:
            journal.context.check_writable()
            if events:
                await journal.write(None, events)

    async def read(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        """The entries after the `seq` given, of these types; only the `last` so many if set."""
        with self._journal as journal:
            return await journal.reader.entries(after=after, last=last, types=types)

    def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry]:
        """Every entry after the `seq` given, and then each new one, until the journal ends."""
        return following.follow(self._journal.reader, after=after, types=types)


class Transcript(Blocking[AsyncTranscript]):
    __doc__ = AsyncTranscript.__doc__

    append = blocking(AsyncTranscript.append)
    read = blocking(AsyncTranscript.read)
    follow = blocking_iterator(AsyncTranscript.follow)


class AsyncCheckpoints:
    """Every state that a journal has committed."""

    def __init__(self, journal: OpenJournal) -> None:
        self._journal = journal

    async def list(self) -> builtins.list[CheckpointInfo]:
        """Oldest first."""
        with self._journal as journal:
            return await journal.reader.checkpoints()

    @overload
    async def load(self, ref: str | int | None = None) -> Checkpoint[Any]: ...
    @overload
    async def load[T](
        self, ref: str | int | None = None, *, kind: TypeForm[T]
    ) -> Checkpoint[T]: ...
    @overload
    async def load[T](self, ref: str | int | None, kind: TypeForm[T]) -> Checkpoint[T]: ...
    async def load(
        self, ref: str | int | None = None, kind: TypeForm[Any] | None = None
    ) -> Checkpoint[Any]:
        """The checkpoint with this ref or step; by default the latest. It takes nothing over."""
        with self._journal as journal:
            state.check_kind(kind)
            return await journal.reader.load(
                ref, lambda it: state.decode(it, journal.classes, kind)
            )


class Checkpoints(Blocking[AsyncCheckpoints]):
    __doc__ = AsyncCheckpoints.__doc__

    list = blocking(AsyncCheckpoints.list)

    @overload
    def load(self, ref: str | int | None = None) -> Checkpoint[Any]: ...
    @overload
    def load[T](self, ref: str | int | None = None, *, kind: TypeForm[T]) -> Checkpoint[T]: ...
    @overload
    def load[T](self, ref: str | int | None, kind: TypeForm[T]) -> Checkpoint[T]: ...
    def load(self, ref: str | int | None = None, kind: Any = None) -> Checkpoint[Any]:
        """The checkpoint with this ref or step; by default the latest. It takes nothing over."""
        return run_blocking(self._core.load(ref, kind))
