"""A session's items, as the events of a named journal. Each write sends only what it adds."""

import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict

from hived_memory import mapping
from hived_memory.clients.runtime import Runtime
from hived_memory.codec import payloads
from hived_memory.drone.journal import AsyncSharedJournal
from hived_memory.errors import ConflictError, HivedMemoryError
from hived_memory.integrations.recording import newer_format
from hived_memory.types import Entry, Event

type Item = Any

_ADDED = "session.added"
_POPPED = "session.popped"
_MOST_TAKEOVERS = 20


class TurnNote(TypedDict):
    id: str
    request: str | None
    is_input: bool


@dataclass(eq=False)
class StoredTurn:
    """What one run of an agent added."""

    id: str
    request: str | None
    """A fingerprint of its input. None if it went on from a RunState, or was a tool's."""
    items: list[Item] = field(default_factory=list)
    is_unanswered: bool = False


class Conversation:
    """One handle's copy of the items. Its coroutines are the handle's, and take turns."""

    def __init__(self, journal: AsyncSharedJournal, runtime: Runtime, *, is_private: bool) -> None:
        self.items: list[Item] = []
        self.owners: list[StoredTurn | None] = []
        """The turn of each item, unless it was added by hand."""
        self.turns: dict[str, StoredTurn] = {}
        self._journal = journal
        self._mutex = runtime.mutex()
        self._is_private = is_private
        self._is_writer = False
        self._last_event: str | None = None

    @property
    def is_surely_current(self) -> bool:
        """In a Run's own scope, whoever else writes has replaced this attempt."""
        return self._is_writer and self._is_private

    def before(self, turn: str) -> list[Item]:
        """The history that this turn began with."""
        stored = self.turns.get(turn)
        return self.items[: self.owners.index(stored)] if stored and stored.items else self.items

    async def refresh(self) -> None:
        """Reading takes nothing over."""

        async def refresh() -> None:
            transcript = self._journal.transcript
            if self._last_event and [self._last_event] == [
                entry.id for entry in await transcript.read(last=1)
            ]:
                return
            self._is_writer = False
            self._load(await transcript.read())

        await self._mutex.holding(refresh)

    async def add(self, items: list[Item], turn: TurnNote | None = None) -> None:
        """The items are kept, so pass what `as_stored` returned."""
        await self._as_writer(lambda: self._append(_ADDED, {"items": items, "turn": turn}))

    async def pop(self) -> Item | None:
        async def pop() -> Item | None:
            if not self.items:
                return None
            last = self.items[-1]
            await self._append(_POPPED, None)
            return last

        return await self._as_writer(pop)

    async def clear(self) -> None:
        async def clear() -> None:
            self._is_writer = False
            await self._journal.delete()
            self._load([])

        await self._mutex.holding(clear)

    async def _as_writer[T](self, write: Callable[[], Awaitable[T]]) -> T:
        """A write that loses to another Run stored nothing, so it goes after that Run's."""

        async def once() -> T:
            try:
                if not self._is_writer:
                    self._load((await self._journal.resume()).events)
                    self._is_writer = True
                return await write()
            except HivedMemoryError:
                self._is_writer = False
                raise

        async def until_stored() -> T:
            for _ in range(_MOST_TAKEOVERS):
                with suppress(ConflictError):
                    return await once()
            return await once()

        return await self._mutex.holding(until_stored)

    async def _append(self, type: str, payload: Any) -> None:
        event = Event(type, payload, id=uuid.uuid4().hex)
        await self._journal.transcript.append(event)
        self._apply(event)

    def _load(self, entries: list[Entry]) -> None:
        self.items, self.owners, self.turns, self._last_event = [], [], {}, None
        for entry in entries:
            self._apply(entry)

    def _apply(self, event: Entry | Event) -> None:
        if event.type == _POPPED:
            self.items.pop()
            if turn := self.owners.pop():
                turn.items.pop()
        elif event.type == _ADDED:
            items, note, turn = event.payload["items"], event.payload["turn"], None
            if note:
                turn = self.turns.setdefault(note["id"], StoredTurn(note["id"], note["request"]))
                turn.items += items
                turn.is_unanswered = note["is_input"]
            self.items += items
            self.owners += [turn] * len(items)
        else:
            raise newer_format(f"{mapping.OPENAI_SESSION_JOURNALS}...")
        self._last_event = event.id


def as_stored[T](value: T) -> T:
    """A copy that equals what a later attempt reads."""
    stored: T = payloads.decode(*payloads.encode(value, "the session's item"))
    return stored
