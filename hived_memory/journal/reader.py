"""Reading a journal. Any number can read at once, and reading never writes."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

from hived_memory.clients.polling import Poll
from hived_memory.errors import DataLossError, NotFoundError
from hived_memory.journal import events, history
from hived_memory.journal import head as heads
from hived_memory.journal.head import Found
from hived_memory.journal.site import Site
from hived_memory.journal.transcript import Transcript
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
    def __init__(self, site: Site) -> None:
        self._site = site
        self._found: Found | None = None

    async def head(self) -> Found | None:
        found = self._found
        self._found = found = await (heads.reread(found) if found else heads.find(self._site))
        return found

    async def entries(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        types = events.check_selection(after, last, types)

        async def read(found: Found | None) -> list[Entry]:
            rows = await Transcript(found, after, types).read(last) if found else []
            return [row.entry() for row in rows]

        return await self._at_head(read)

    async def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Until the journal is closed or deleted."""
        types = events.check_selection(after, None, types)
        poll = Poll(self._site.kv.connection.runtime)
        followed: Found | None = None
        while True:
            started_after = after
            with poll.through_outages():
                found = await self.head()
                if followed and found and found.has_erased(followed):
                    return
                if found and found.head.events > after:
                    followed = found
                    async with aclosing(Transcript(found, after, types).stream()) as stream:
                        async for rows in stream:
                            for row in rows:
                                yield row.entry()
                                after = row.seq
                    after = found.head.events
                if found and found.head.closed:
                    return
            await poll.wait(had_news=after > started_after)

    async def checkpoints(self) -> list[CheckpointInfo]:
        async def read(found: Found | None) -> list[CheckpointInfo]:
            if not found:
                return []
            return [
                CheckpointInfo(found.ref(c.step), c.step, events.time_of(c.time), c.size, c.events)
                async for c in history.checkpoints_back(found, found.head.step)
            ][::-1]

        return await self._at_head(read)

    async def load(self, ref: str | int | None, decode: Callable[[bytes], T]) -> Checkpoint[T]:
        async def read(found: Found | None) -> Checkpoint[T]:
            if not found or not (latest := found.head.step):
                raise NotFoundError(f"{self._site} has no checkpoint")
            step = latest if ref is None else found.step_of(ref) if type(ref) is str else ref
            if type(step) is not int:
                raise NotFoundError(f"{ref!r:.80} is neither a step nor a ref of {self._site}")
            if step == latest:
                encoded = await history.latest_state(found)
            else:
                encoded = await history.state_at(found, step)
            return Checkpoint(found.ref(step), step, decode(encoded))

        return await self._at_head(read)

    async def _at_head(self, read: Callable[[Found | None], Awaitable[T]]) -> T:
        """What was erased in the middle of a read is not lost data."""
        found = await self.head()
        while True:
            try:
                return await read(found)
            except DataLossError:
                earlier, found = found, await self.head()
                if not (earlier and found and found.has_erased(earlier)):
                    raise
