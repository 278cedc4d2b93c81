"""One LangGraph thread on one named journal.

The journal's state is a volume, to which each commit adds an entry. Once most of it is history,
the next commit starts a new volume with only what is still in use. So opening a thread costs what
its latest checkpoint holds, and its history is the journal's.
"""

import copy
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, Concatenate
from weakref import WeakValueDictionary

from msgspec.structs import replace

from hived_memory import errors
from hived_memory.drone.appending import Appender
from hived_memory.drone.opened import OpenJournal
from hived_memory.integrations.langgraph import callers, records
from hived_memory.integrations.langgraph.draft import Draft
from hived_memory.integrations.langgraph.format1 import Inheritance
from hived_memory.integrations.langgraph.index import Index, NeedsEarlier, digest, refs_in
from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.records import Entry, Record, Saved, Title, pack
from hived_memory.journal.writer import NotResumedError

type _Method[**P, T] = Callable[Concatenate[Thread, P], Coroutine[Any, Any, T]]
type _Wait = Callable[[], Awaitable[None]]
type _Change = Callable[[Draft], bool | None]
"""It returns true if another is sure to follow, and can take this one along."""

_SMALLEST_FULL_VOLUME = 32 * 1024
_CATCHING_UP_MILLISECONDS = 100


@dataclass(repr=False)
class Turn:
    """One invocation of a graph. It may write as long as nobody else has moved the thread on."""

    thread: Thread
    tip: tuple[str, int]
    is_update: bool
    loops: WeakValueDictionary[str, Any] = field(default_factory=WeakValueDictionary)
    """What runs the graph and each subgraph, by namespace."""
    waiting_in: Draft | None = None
    """Set while its last writes wait there for its next checkpoint."""

    def can_write(self, draft: Draft) -> bool:
        waiting_in = draft if draft.has_records else None
        return self.tip == draft.index.tip and self.waiting_in is waiting_in

    def __deepcopy__(self, _: object) -> Turn:  # It travels in configs, which get copied.
        return self


def _exclusive[**P, T](method: _Method[P, T]) -> _Method[P, T]:
    async def exclusive(self: Thread, /, *args: P.args, **kwargs: P.kwargs) -> T:
        self._runtime.check()  # First: after a fork, the lock may be held for good.
        return await self._explained(self._lock.holding(lambda: method(self, *args, **kwargs)))

    return exclusive


class Thread:
    def __init__(
        self, id: str, journal: OpenJournal, inheritance: Inheritance, *, tells: bool
    ) -> None:
        self.id = id
        self._journal = Appender(journal)
        self._inheritance = inheritance
        self._tells = tells
        self._runtime = journal.context.connection.runtime
        self._lock = self._runtime.mutex()
        self._index: Index | None = None
        self._draft: Draft | None = None
        """Set while the index is that of the journal's writer, and no change is half made."""
        self._running: Turn | None = None
        """The latest turn that is not an update."""
        self._weigh_at = 0

    @_exclusive
    async def read[T](self, query: Callable[[Index], T], *, is_fresh: bool = False) -> T:
        """It takes nothing over. Unless what we have `is_fresh`, it asks the server for news."""
        tenure = self._journal.tenure
        await self._journal.settle()
        if not (is_fresh and self._index and not (tenure and tenure.end)):
            await self._refresh()
        return await self._answer(query)

    async def begin(self, leaves: Leaves, *, is_update: bool) -> Turn:
        """Take the thread over, for a graph that is about to run or to update it."""
        # A stream shows an interrupt before it is saved, and its reader may resume it at once.
        last = self._running
        for _ in range(_CATCHING_UP_MILLISECONDS):
            if not (last and callers.jobs_of(last.loops.get(""))):
                break
            await self._runtime.sleep(0.001)
        return await self._begin(leaves, is_update)

    @_exclusive
    async def _begin(self, leaves: Leaves, is_update: bool) -> Turn:
        draft = await self._take(leaves)
        turn = Turn(self, draft.index.tip, is_update)
        if draft.has_records:
            await self._commit(leaves, draft, turn, self._spared_by(turn, draft))()
        if not is_update:
            self._running = turn
        return turn

    async def write(self, leaves: Leaves, change: _Change, turn: Turn | None) -> None:
        if finish := await self._queue(leaves, change, turn):
            await self._explained(finish())

    @_exclusive
    async def _queue(self, leaves: Leaves, change: _Change, turn: Turn | None) -> _Wait | None:
        tenure, draft = self._journal.tenure, self._draft
        if turn and tenure and tenure.end:
            raise copy.copy(tenure.end)
        if not (draft and tenure and not tenure.end):
            # Look first, or a turn that has lost would stop the winner too.
            if turn and turn.tip != (await self._refresh()).tip:
                raise errors.ConflictError("")
            draft = await self._take(leaves)
        if turn and not turn.can_write(draft):
            raise errors.ConflictError("")
        spared = self._spared_by(turn, draft)
        try:
            can_wait = change(draft)
        except Exception:
            if turn:  # No checkpoint will follow, for the writes before this or after.
                turn.loops.clear()
            if draft.has_records:
                await self._commit(leaves, draft, turn, spared)()
            raise
        if turn and can_wait:
            turn.waiting_in = draft
            return None
        return self._commit(leaves, draft, turn, spared)

    def _spared_by(self, turn: Turn | None, draft: Draft) -> Turn | None:
        """To LangGraph, an update during a run is a branch, and the run goes on beside it."""
        running = self._running
        return running if turn and turn.is_update and running and running.can_write(draft) else None

    @_exclusive
    async def drop(self, leaves: Leaves, is_doomed: Callable[[Index, Saved], bool]) -> None:
        """Erase some checkpoints, by writing all the others as the journal's only step."""
        index = (await self._take(leaves)).index
        await self._answer(Index.need_all)
        kept = index.without(leaves, lambda saved: is_doomed(index, saved))
        if set(map(id, kept)) != set(map(id, index.records())):
            (draft := Draft(Index(self.id), tells=self._tells)).adopt(leaves, index, kept)
            entry, events = draft.finish()
            await self._journal.replace(pack(replace(entry, title=draft.index.title)), events)
            await self._take(leaves)

    @_exclusive
    async def move_in(self, leaves: Leaves) -> None:
        """Copy the thread from format 1, unless that has been done."""
        await self._refresh()
        if self._journal.is_unused:
            await self._take(leaves)

    @_exclusive
    async def delete(self) -> None:
        self._journal.journal.context.check_writable()
        if self.id in await self._inheritance.threads():
            await self._journal.take(is_known=False)  # Only a head can say that it is deleted.
        await self._journal.journal.writer.delete()
        await self._release()

    async def _release(self) -> None:
        """Give back the memory. The next call loads the thread again."""
        self._index = self._draft = self._running = None
        await self._journal.release()

    rest = _exclusive(_release)

    def has(self, namespace: str, id: str | None) -> bool:
        return bool((index := self._index) and (namespace, id) in index.checkpoints)

    async def _explained[T](self, work: Awaitable[T]) -> T:
        with self._journal.journal:
            try:
                return await work
            except errors.ConflictError, NotResumedError:
                raise errors.ConflictError(
                    f"somebody else has written to the thread {self.id!r:.80} during this call, "
                    "which stops here; run one call at a time on a thread"
                ) from None

    async def _refresh(self) -> Index:
        index, draft, self._index, self._draft = self._index, self._draft, None, None
        state = await self._journal.read(
            is_known=bool(index and (draft or not self._journal.is_unused))
        )
        if state is None:
            self._index, self._draft = index, draft
        elif self._journal.is_unused:
            self._index = (await self._inheritance.threads()).get(self.id) or Index(self.id)
        else:
            self._index = self._open(state)
        assert self._index
        return self._index

    async def _take(self, leaves: Leaves) -> Draft:
        draft, self._index, self._draft = self._draft, None, None
        state = await self._journal.take(is_known=draft is not None)
        if state is not None or not draft:
            draft, self._weigh_at = Draft(self._open(state or b""), tells=self._tells), 0
            if self._journal.is_unused and (
                old := (await self._inheritance.threads()).get(self.id)
            ):
                draft.adopt(leaves, old, old.records())
                await self._commit(leaves, draft)()
                assert self._draft
                return self._draft
        self._index, self._draft = draft.index, draft
        return draft

    def _open(self, state: bytes) -> Index:
        return Index(self.id, records.open_volume(state) if state else ())

    async def _answer[T](self, query: Callable[[Index], T]) -> T:
        assert self._index
        with suppress(NeedsEarlier):
            return query(self._index)
        async with aclosing(self._journal.earlier(self._index.title.after_step)) as volumes:
            async for volume in volumes:
                self._index.add_earlier(self._open(volume))
                with suppress(NeedsEarlier):
                    return query(self._index)
        raise records.damaged("the history")

    def _commit(self, leaves: Leaves, draft: Draft, *turns: Turn | None) -> _Wait:
        """The turns may go on writing after it."""
        self._index = self._draft = None
        entry, events = draft.finish()
        size, tip = self._journal.size, draft.index.tip
        packed = pack(replace(entry, title=draft.index.title) if (is_first := not size) else entry)
        if size > max(self._weigh_at, _SMALLEST_FULL_VOLUME):
            whole = pack(first := self._next_volume(leaves, draft, entry.records))
            self._weigh_at = max(size * 3 // 2, 2 * len(whole))
            if is_first := size + len(packed) > 2 * len(whole):
                packed, self._weigh_at = whole, len(whole) * 3 // 2
                draft = Draft(Index(self.id, [first]), tells=self._tells)
        finish = self._journal.append(packed, events, restart=is_first)
        self._index, self._draft = draft.index, draft
        for turn in filter(None, turns):
            turn.tip, turn.waiting_in = tip, None
        return finish

    def _next_volume(self, leaves: Leaves, draft: Draft, new: list[Record]) -> Entry:
        index, tenure = draft.index, self._journal.tenure
        assert tenure
        places = [(e.namespace, e.id if isinstance(e, Saved) else e.checkpoint) for e in new]
        kept = index.in_use(leaves, *places)
        left = index.checkpoints.keys() - {
            (e.namespace, e.id) for e in kept if isinstance(e, Saved)
        }
        gone = {digest(name) for name, id in index.latest.items() if (name, id) in left}
        title = Title(
            records.FORMAT_VERSION,
            self.id,
            draft.values.next_ref,
            tenure.step,
            max([index.title.newest_left, *(id for _, id in left)]),
            index.title.namespaces_left | gone,
        )
        return Entry(title, index.parts.under(refs_in(kept)), kept, list(index.told))
