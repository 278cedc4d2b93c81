"""The Run's own transcript and checkpoints, as a Drone sees them."""

import builtins
from collections.abc import AsyncGenerator, Collection
from typing import Any, TypeVar, overload

from hived_memory.clients.runtime import run_blocking
from hived_memory.codec import state
from hived_memory.codec.classes import Classes
from hived_memory.drone.blocking import Blocking, blocking, blocking_iterator
from hived_memory.drone.context import Context
from hived_memory.journal import events as codec
from hived_memory.journal.reader import Checkpoint, CheckpointInfo, Reader
from hived_memory.journal.writer import Writer
from hived_memory.types import Entry, Event

T = TypeVar("T")


class AsyncTranscript:
    """The Run's events, numbered from 1, each there once."""

    def __init__(self, context: Context, reader: Reader, writer: Writer) -> None:
        self._context = context
        self._reader = reader
        self._writer = writer

    async def append(self, *events: Event) -> None:
        """Commit events without a new state. They are durable on return, and the step stays."""
        self._context.check_writable()
        if events:
            await self._writer.commit(None, [codec.encode(event) for event in events])

    async def read(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        """The entries after the `seq` given, of these types; only the `last` so many if set."""
        return await self._reader.entries(after=after, last=last, types=types)

    def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Every entry after the `seq` given, and then each new one, until the Run is closed."""
        return self._reader.follow(after=after, types=types)


class Transcript(Blocking[AsyncTranscript]):
    __doc__ = AsyncTranscript.__doc__

    append = blocking(AsyncTranscript.append)
    read = blocking(AsyncTranscript.read)
    follow = blocking_iterator(AsyncTranscript.follow)


class AsyncCheckpoints:
    """Every state that the Run has committed."""

    def __init__(self, reader: Reader, classes: Classes) -> None:
        self._classes = classes
        self._reader = reader

    async def list(self) -> builtins.list[CheckpointInfo]:
        """Oldest first."""
        return await self._reader.checkpoints()

    @overload
    async def load(self, ref: str | int | None = None) -> Checkpoint[Any]: ...
    @overload
    async def load(self, ref: str | int | None, kind: type[T]) -> Checkpoint[T]: ...
    async def load(
        self, ref: str | int | None = None, kind: type[Any] | None = None
    ) -> Checkpoint[Any]:
        """The checkpoint with this ref or step; by default the latest. It takes nothing over."""
        state.check_kind(kind)
        return await self._reader.load(ref, lambda data: state.decode(data, self._classes, kind))


class Checkpoints(Blocking[AsyncCheckpoints]):
    __doc__ = AsyncCheckpoints.__doc__

    list = blocking(AsyncCheckpoints.list)

    @overload
    def load(self, ref: str | int | None = None) -> Checkpoint[Any]: ...
    @overload
    def load(self, ref: str | int | None, kind: type[T]) -> Checkpoint[T]: ...
    def load(self, ref: str | int | None = None, kind: Any = None) -> Checkpoint[Any]:
        """The checkpoint with this ref or step; by default the latest. It takes nothing over."""
        return run_blocking(self._core.load(ref, kind))
