"""Reading a Run's journal. Any number can read at once, and reading never writes."""

from collections.abc import AsyncGenerator, Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.polling import Poll
from hived_memory.errors import NotFoundError
from hived_memory.journal import events, history, transcript
from hived_memory.journal import head as heads
from hived_memory.journal.head import Found
from hived_memory.mapping import Scope
from hived_memory.types import Entry

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class CheckpointInfo:
    ref: str
    step: int
    time: datetime
    size: int
    """Of the encoded state, in bytes."""
    events: int
    """How long the transcript was with this commit."""


@dataclass(frozen=True)
class Checkpoint(Generic[T]):
    ref: str
    step: int
    state: T = field(repr=False)


class Reader:
    def __init__(self, kv: KVClient, episodic: EpisodicClient, scope: Scope) -> None:
        self._kv = kv
        self._episodic = episodic
        self._scope = scope
        self._found: Found | None = None

    async def head(self) -> Found | None:
        found = self._found
        found = await (heads.reread(found) if found else heads.find(self._kv, self._scope))
        self._found = found
        return found

    async def entries(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        types = events.check_selection(after, last, types)
        if not (found := await self.head()):
            return []
        return await transcript.read(self._episodic, found, after=after, last=last, types=types)

    async def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry, None]:
        types = events.check_selection(after, None, types)
        poll = Poll(self._kv.connection.runtime)
        while True:
            found = await self.head()
            had_news = found is not None and found.head.events > after
            if found and had_news:
                for entry in await transcript.read(self._episodic, found, after=after, types=types):
                    yield entry
                after = found.head.events
            if found and found.head.closed:
                return
            await poll.wait(had_news=had_news)

    async def checkpoints(self) -> list[CheckpointInfo]:
        if not (found := await self.head()):
            return []
        return [
            CheckpointInfo(
                found.ref(each.step), each.step, events.time_of(each.time), each.size, each.events
            )
            async for each in history.checkpoints_back(found, found.head.step)
        ][::-1]

    async def load(self, ref: str | int | None, decode: Callable[[bytes], T]) -> Checkpoint[T]:
        found = await self.head()
        if not found or not found.head.step:
            raise NotFoundError("the Run has no checkpoint")
        step = found.head.step if ref is None else found.step_of(ref) if type(ref) is str else ref
        if type(step) is not int:
            raise NotFoundError(f"{ref!r:.80} is neither a step nor a ref of this Run")
        if step == found.head.step:
            encoded = await history.latest_state(found)
        else:
            encoded = await history.state_at(found, step)
        return Checkpoint(found.ref(step), step, decode(encoded))
