"""A named journal whose state is a growing list, for an integration that keeps it in memory."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial

from hived_memory import errors
from hived_memory.codec import growing
from hived_memory.codec.growing import Growing
from hived_memory.drone.opened import OpenJournal
from hived_memory.journal import events as event_codec
from hived_memory.journal import history
from hived_memory.journal.head import Found
from hived_memory.journal.tenure import Tenure, Write
from hived_memory.types import Event

MAX_BYTES = 2**30
_CLOSING_PATIENCE = 2.0


class Appender:
    """`read` and `take` return the encoded state, or None if the last one `is_known` and stands.

    An append costs only as much as its item. `restart` begins a new list, and leaves the old one
    for `earlier`. Make one call at a time, apart from those that wait for writes.
    """

    def __init__(self, journal: OpenJournal) -> None:
        self.journal = journal
        self.found: Found | None = None
        """The head, when it was last read."""
        self.tenure: Tenure | None = None
        self._state = Growing.of(b"")

    @property
    def size(self) -> int:
        return self._state.size

    @property
    def is_unused(self) -> bool:
        """Whether the journal had never had a state, nor been deleted."""
        found = self.tenure.found if self.tenure else self.found
        return not (found and (found.head.step or found.head.generation))

    async def read(self, *, is_known: bool) -> bytes | None:
        """It takes nothing over."""

        async def state_at(found: Found | None) -> bytes | None:
            has_news = not (is_known and self._is_at(found))
            self.found = found
            if not has_news:
                return None
            self.tenure = None
            return await history.latest_state(found) if found else b""

        await self.settle()
        return await self.journal.reader.at_head(state_at)

    async def take(self, *, is_known: bool) -> bytes | None:
        """Become the journal's writer, unless we still are."""
        self.journal.context.check_granted_writing()
        if is_known and self.tenure and not self.tenure.end:
            await self.settle()
            await self.journal.writer.attempt.confirm()
            if self._is_at(await self.journal.reader.head()):
                return None
        self.tenure = None
        self.tenure, state, _ = await self.journal.writer.resume()
        self.tenure.shipper.gathers = True
        self.found, self._state = self.tenure.found, Growing.of(state)
        return state

    def append(
        self, item: bytes, events: Iterable[Event], *, restart: bool = False
    ) -> Callable[[], Awaitable[None]]:
        """Queue the next step. Call the result to wait for it."""
        assert self.tenure
        self.journal.context.check_writable()
        state = Growing.of(growing.start(item)) if restart else self._state.plus(item)
        _check_size(state.size)
        self.tenure.queue(write := Write(state, [*map(event_codec.encode, events)]))
        self._state = state
        return partial(self.tenure.finish, write)

    async def settle(self) -> None:
        """Wait for the writes that are queued. If one fails, that ends the tenure."""
        if self.tenure:
            await self.tenure.settle()

    def earlier(self, step: int) -> AsyncGenerator[bytes]:
        """The list that ended at `step`, and each before it. No write may be on its way."""
        found = self.tenure.found if self.tenure else self.found
        assert found
        return history.final_states_back(found, step)

    async def replace(self, item: bytes, events: Iterable[Event]) -> None:
        """Keep only these, all at once. The next `take` erases everything else."""
        _check_size(len(item))
        await self.journal.writer.replace(growing.start(item), [*map(event_codec.encode, events)])

    async def release(self) -> None:
        """Ship what is committed, and give up the journal and the memory that it takes."""
        tenure, self.tenure, self.found = self.tenure, None, None
        self._state = Growing.of(b"")
        self.journal.reader.forget()
        if tenure and not tenure.end:
            await self.journal.writer.close(_CLOSING_PATIENCE)
            self.journal.writer.stop()

    def _is_at(self, found: Found | None) -> bool:
        if tenure := self.tenure:
            return bool(found and found.head.writer == tenure.found.head.writer and not tenure.end)
        return _position(found) == _position(self.found)


def _position(found: Found | None) -> tuple[str, int] | None:
    return found and (found.store.keys.generation, found.head.step)


def _check_size(size: int) -> None:
    if size >= MAX_BYTES:
        raise errors.LimitError(
            f"the state takes {size:,} bytes and the limit is {MAX_BYTES:,}; "
            "keep large values in memory.artifacts"
        )
