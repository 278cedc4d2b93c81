"""Reading the events that one head has committed: from episodic, and then from its outbox."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from heapq import heappop, heappush
from itertools import count

from hived_memory import mapping
from hived_memory.clients.episodic import Filter
from hived_memory.errors import DataLossError
from hived_memory.journal import events, packs, shipment
from hived_memory.journal.events import Row
from hived_memory.journal.head import Found
from hived_memory.journal.records import Blob, StoredEvent
from hived_memory.journal.shipment import Shipment
from hived_memory.types import Author

_FEW_EVENTS = 200
"""So few are quicker to read than to search, or to ask for by type."""
_MOST_OUT_OF_ORDER = 1000


class Transcript:
    """The events after number `after`, and of these `types` if any are given."""

    def __init__(self, found: Found, after: int, types: Collection[str] | None = None) -> None:
        self._found = found
        self._store, self._head = found.store, found.head
        self._after = after
        self._types = types
        self._opened: dict[Blob, list[StoredEvent]] = {}

    async def read(self, last: int | None = None) -> list[Row]:
        """All of them, or the `last` so many. Reading from the end finds the start for free."""
        if last == 0:
            return []
        if last is not None and self._types is None:
            self._after = max(self._after, self._head.events - last)
        newest_first = (await self._unshipped())[::-1]
        if self._after < self._head.shipped and not (last and len(newest_first) >= last):
            async with aclosing(self._shipments(reverse=True)) as older:
                async for each in older:
                    newest_first += reversed(await self._rows(each))
                    if last and len(newest_first) >= last:
                        break
        return newest_first[:last][::-1]

    async def stream(self) -> AsyncGenerator[list[Row]]:
        """All of them, a few at a time."""
        if self._head.shipped - self._after <= _FEW_EVENTS:
            yield await self.read()
            return
        async with aclosing(self._shipments(reverse=False)) as newer:
            async for each in newer:
                yield await self._rows(each)
        yield await self._unshipped()

    async def _rows(self, shipped: Shipment) -> list[Row]:
        rows = await shipped.rows(self._store, self._types, self._opened)
        return [row for row in rows if self._after < row.seq <= self._head.shipped]

    async def _unshipped(self) -> list[Row]:
        head, types, rows = self._head, self._types, []
        after = max(self._after, head.shipped)
        for batch in head.batches:
            if batch.last > after:
                author = batch.author or Author(head.agent, head.run)
                is_vouched = self._store.site.is_guarded and author == self._found.signer
                time = events.time_of(batch.time)
                rows += [
                    Row(seq, batch.step, time, author, is_vouched, event)
                    for seq, event in enumerate(
                        await self._store.open_batch(batch.data), batch.first
                    )
                    if seq > after and (types is None or event.type in types)
                ]
        return rows

    async def _shipments(self, *, reverse: bool) -> AsyncGenerator[Shipment]:
        filters = self._filters()
        if filters is not None or not reverse:
            self._after = max(self._after, await self._expired())
        if self._after >= self._head.shipped:
            return
        wanted = self._head.shipped - self._after
        arriving = self._stored(
            after=0 if reverse else await self._cursor_before(self._after + 1),
            reverse=reverse,
            filters=filters,
            expect=min(wanted, 2) if self._head.pack_roles else wanted,
        )
        chosen = arriving if filters is not None else self._without_gaps(arriving, reverse)
        async with aclosing(arriving), aclosing(chosen):
            async for each in chosen:
                if each.last > self._after:
                    yield each
                elif reverse:
                    return

    async def _without_gaps(
        self, arriving: AsyncGenerator[Shipment], reverse: bool
    ) -> AsyncGenerator[Shipment]:
        """Cursors usually run as event numbers do, but only the numbers are promised to."""
        after, shipped = self._after, self._head.shipped
        # Negated, numbers rise from the end of the transcript as they do from its start.
        wanted, end = (-shipped, -after - 1) if reverse else (after + 1, shipped)
        early: list[tuple[int, int, int, Shipment]] = []
        ties = count()
        async for each in arriving:
            near, far = (-each.last, -each.first) if reverse else (each.first, each.last)
            heappush(early, (near, far, next(ties), each))
            while early and early[0][0] <= wanted:
                _, far, _, each = heappop(early)
                if far >= wanted:
                    yield each
                    if (wanted := far + 1) > end:
                        return
            if len(early) > _MOST_OUT_OF_ORDER:
                break
        if not reverse or early or await self._expired() < -wanted:
            raise _missing(abs(wanted))

    def _filters(self) -> list[Filter] | None:
        types, roles = self._types, self._head.pack_roles
        if types is None or self._head.shipped - self._after <= _FEW_EVENTS:
            return None
        needed = [role for role in roles if shipment.may_hold(role, types)]
        if packs.TYPE in types or (roles and len(needed) == len(roles)):
            return [*map(Filter, {*types, packs.TYPE})]
        return [*map(Filter, types), *(Filter(packs.TYPE, role) for role in needed)]

    async def _stored(
        self, *, after: int, expect: int, reverse: bool = False, filters: list[Filter] | None = None
    ) -> AsyncGenerator[Shipment]:
        keys = self._store.keys
        pages = self._store.site.episodic.pages(
            keys.session,
            filters,
            after=after,
            before=self._head.shipped_cursor + 1,
            reverse=reverse,
            expect=expect,
        )
        async with aclosing(pages):
            async for page in pages:
                for stored in page:
                    if stored.metadata.get(mapping.HEAD_STAMP) == keys.generation:
                        yield Shipment.of(stored)

    async def _first_after(self, cursor: int) -> Shipment | None:
        async with aclosing(self._stored(after=cursor, expect=1)) as stored:
            return await anext(stored, None)

    async def _cursor_before(self, seq: int) -> int:
        """A cursor shortly before the event with this number, which mindD cannot look up."""
        low, high, reached = 0, self._head.shipped_cursor, 0
        while seq - reached > _FEW_EVENTS and high - low > 1:
            middle = (low + high) // 2
            if (found := await self._first_after(middle)) and found.first <= seq:
                low, reached = found.stored.cursor - 1, found.last
            else:
                high = middle
        return low

    async def _expired(self) -> int:
        """How many of the oldest events are gone. Raises if any that are wanted should not be."""
        oldest = await self._first_after(0)
        gone = oldest.first - 1 if oldest else self._head.shipped
        # Retention may cut a closed journal anywhere, and leaves a floor in a live one.
        if gone > self._after and not self._head.closed and gone > await self._store.floor():
            raise _missing(gone)
        return gone


def _missing(seq: int) -> DataLossError:
    return DataLossError(
        f"event {seq} is missing from the transcript: mindD lost it or it was expired. "
        f"Later events can be read with after={seq}"
    )
