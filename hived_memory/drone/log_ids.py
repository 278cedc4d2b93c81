"""One event per id, in a log where many events with ids can travel in one pack.

mindD drops a repeat only by the dedup key of a whole Append, so it knows nothing of the ids inside
a pack. Whoever sends a pack leaves out the ids that the log has. A race, or a single event, can
still store an id twice, so readers count only its first appearance. They need to look for that
only in a log that has such a pack.
"""

from collections.abc import Callable, Iterable
from contextlib import aclosing

from hived_memory._wire import episodic as wire
from hived_memory.clients.episodic import EpisodicClient, Filter
from hived_memory.journal.events import Row

PACK_TYPE = "hived.pack.ids"


class LogIds:
    """What one handle has learned of one log's ids."""

    def __init__(
        self, client: EpisodicClient, session: str, rows_of: Callable[[wire.Event], Iterable[Row]]
    ) -> None:
        self.first_seqs: dict[str, int] = {}
        self._client = client
        self._session = session
        self._rows_of = rows_of
        self._learned_through = 0
        self._no_pack_through = 0
        self._has_pack = False

    async def without_repeats(self, rows: list[Row], cursor: int) -> list[Row]:
        """Those of the rows, which are from up to this cursor, that count."""
        if not any(row.event.id for row in rows) or not await self._has_pack_through(cursor):
            return rows
        await self.learn(through=cursor)
        first = self.first_seqs
        return [row for row in rows if first.get(row.event.id or "", row.seq) == row.seq]

    async def learn(self, *, through: int = 0, at_most: int | None = None) -> bool:
        """Read on to a cursor or the end, or `at_most` so many events. Says if it got there."""
        if 0 < through <= self._learned_through:
            return True
        read = 0
        pages = self._client.pages(self._session, after=self._learned_through, expect=16)
        async with aclosing(pages):
            async for page in pages:
                for stored in page:
                    for row in self._rows_of(stored):
                        if row.event.id:
                            self.first_seqs.setdefault(row.event.id, row.seq)
                self._learned_through = max(self._learned_through, page[-1].cursor)
                if 0 < through <= page[-1].cursor:
                    break
                if at_most is not None and (read := read + len(page)) > at_most:
                    return False
        return True

    async def _has_pack_through(self, cursor: int) -> bool:
        if not self._has_pack and cursor > self._no_pack_through:
            if await self._client.first(
                self._session, Filter(PACK_TYPE), after=self._no_pack_through, before=cursor + 1
            ):
                self._has_pack = True
            else:
                self._no_pack_through = cursor
        return self._has_pack
