"""Reading a journal. Any number can read at once, and reading never writes."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from hived_memory.errors import DataLossError, NotFoundError
from hived_memory.journal import events, history
from hived_memory.journal import head as heads
from hived_memory.journal.head import Found
from hived_memory.journal.site import Site
from hived_memory.journal.transcript import Transcript
from hived_memory.types import Entry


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
class Checkpoint[T]:
    ref: str
    step: int
    state: T = field(repr=False)


class Reader:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._found: Found | None = None

    async def head(self) -> Found | None:
        found = self._found
        self._found = found = await (heads.reread(found) if found else heads.find(self.site))
        if found:
            found.check_complete()
        return found

    def forget(self) -> None:
        """Let go of the last head, which may hold a large outbox."""
        self._found = None

    async def entries(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        types = events.check_selection(after, last, types)

        async def read(found: Found | None) -> list[Entry]:
            rows = await Transcript(found, after, types).read(last) if found else []
            return [row.entry() for row in rows]

        return await self.at_head(read)

    async def checkpoints(self) -> list[CheckpointInfo]:
        async def read(found: Found | None) -> list[CheckpointInfo]:
            if not found:
                return []
            return [
                CheckpointInfo(found.ref(c.step), c.step, events.time_of(c.time), c.size, c.events)
                async for c in history.checkpoints_back(found, found.head.step)
            ][::-1]

        return await self.at_head(read)

    async def load[T](self, ref: str | int | None, decode: Callable[[bytes], T]) -> Checkpoint[T]:
        async def read(found: Found | None) -> Checkpoint[T]:
            if not found:
                raise NotFoundError(f"{self.site} has no checkpoint")
            step = found.step_at(ref)
            return Checkpoint(found.ref(step), step, decode(await history.state_at(found, step)))

        return await self.at_head(read)

    async def at_head[T](self, read: Callable[[Found | None], Awaitable[T]]) -> T:
        """What was erased in the middle of a read is not lost data."""
        found = await self.head()
        while True:
            try:
                return await read(found)
            except DataLossError:
                earlier, found = found, await self.head()
                if not (earlier and found and found.has_erased(earlier)):
                    raise
