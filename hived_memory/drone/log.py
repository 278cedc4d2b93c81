"""Streams with any number of writers."""

import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import groupby

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.clients.episodic import EpisodicClient, Filter
from hived_memory.clients.polling import Poll
from hived_memory.drone import log_ids
from hived_memory.drone.blocking import Blocking, blocking, blocking_iterator
from hived_memory.drone.context import Context
from hived_memory.drone.log_ids import LogIds
from hived_memory.errors import LimitError
from hived_memory.journal import events as codec
from hived_memory.journal import packs
from hived_memory.journal.events import Row
from hived_memory.journal.packs import Packed
from hived_memory.journal.records import StoredEvent
from hived_memory.types import Entry, Event

_SEQS_PER_CURSOR = packs.MOST_EVENTS
_READS_PER_APPEND = 8
"""About how many stored events can be read in the time that one Append takes."""


class AsyncLog:
    """An ordered stream that any number of Runs append to."""

    def __init__(self, context: Context, session: str, *, may_have_packs: bool = True) -> None:
        self._context = context
        self._session = session
        self._client = EpisodicClient(context.connection, context.namespace("episodic"))
        self._about = context.connection.about(mapping.unspell(session.rpartition("/")[2]))
        self._rows_of = partial(_rows_of, is_guarded=context.is_guarded)
        self._ids = LogIds(self._client, session, self._rows_of) if may_have_packs else None

    async def append(self, *events: Event) -> None:
        """Store the events in order, each once. If this raises, the first few may be stored.

        An event whose `id` the log has seen is skipped, so with ids the call can be repeated.
        A call that is cancelled or interrupted goes on to its end.
        """
        with self._about:
            self._context.check_appendable()
            encoded = [_encode(event) for event in events]
        appends: deque[tuple[StoredEvent, dict[str, str], str]] | None = None

        async def send() -> None:
            nonlocal appends
            if appends is None:  # After an interrupt this runs again, and must keep its dedup keys.
                await self._context.before_append(self._session)
                appends = deque(await self._plan(encoded))
            while appends:
                event, stamps, dedup_key = appends[0]
                await self._client.append(
                    self._session,
                    event.type,
                    event.payload,
                    {**self._context.stamps, **stamps},
                    role=event.role,
                    dedup_key=dedup_key,
                )
                appends.popleft()

        with self._about:
            await self._context.connection.runtime.finish(send, self._session)

    async def read(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        """The entries after the `seq` given, of these types; only the `last` so many if set."""
        return await self._select(after, last, types, enough=last)

    async def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry]:
        """Every entry after the `seq` given, and then each new one, without end."""
        types = codec.check_selection(after, None, types)
        poll = Poll(self._client)
        while True:
            started_after = after
            with poll.through_outages():
                before = 0 if types is None else await self._end() + 1
                async with aclosing(self._read(after, before, types, None)) as pages:
                    async for rows, cursor in pages:
                        for row in rows:
                            yield row.entry()
                        after = max(after, cursor * _SEQS_PER_CURSOR)
                after = max(after, (before - 1) * _SEQS_PER_CURSOR)
            cursor = after // _SEQS_PER_CURSOR
            await poll.wait(self._session, had_news=after > started_after, after=cursor)

    async def _select(
        self, after: int, last: int | None, types: Collection[str] | None, enough: int | None
    ) -> list[Entry]:
        types = codec.check_selection(after, last, types)
        if last == 0:
            return []
        before = 0 if types is None else await self._end() + 1
        found: list[Row] = []
        async with aclosing(self._read(after, before, types, last)) as pages:
            async for rows, _ in pages:
                found += rows
                if enough and len(found) >= enough:
                    break
        return [row.entry() for row in (found[:last][::-1] if last else found[:enough])]

    async def _read(
        self, after: int, before: int, types: frozenset[str] | None, last: int | None
    ) -> AsyncGenerator[tuple[list[Row], int]]:
        """A page of rows at a time, with its highest cursor. With `last`, from the newest."""
        wanted = None if types is None else {*types, packs.TYPE, log_ids.PACK_TYPE}
        pages = self._client.pages(
            self._session,
            None if wanted is None else [*map(Filter, wanted)],
            after=after // _SEQS_PER_CURSOR,
            before=before,
            reverse=bool(last),
            expect=min(last, 32) if last else 32,
        )
        async with aclosing(pages):
            async for page in pages:
                cursor = max(page[0].cursor, page[-1].cursor)
                for start in range(0, len(page), step := 1 if _has_pack(page) else len(page)):
                    part = page[start : start + step]
                    rows = [
                        row
                        for stored in (reversed(part) if last else part)
                        for row in self._rows_of(stored, types)
                        if row.seq > after
                    ]
                    if self._ids:
                        rows = await self._ids.without_repeats(rows, cursor)
                    yield rows[::-1] if last else rows, max(part[0].cursor, part[-1].cursor)

    async def _end(self) -> int:
        """The newest cursor. Reads by type stop there, so that they all see the same log."""
        newest = await self._client.first(self._session, reverse=True)
        return newest.cursor if newest else 0

    async def _plan(
        self, events: list[StoredEvent]
    ) -> list[tuple[StoredEvent, dict[str, str], str]]:
        """What to append, with its stamps and its dedup key."""
        with_ids = sum([event.id is not None for event in events])
        can_pack_ids = False
        if self._ids and with_ids >= packs.LEAST_EVENTS:
            can_pack_ids = await self._ids.learn(at_most=with_ids * _READS_PER_APPEND)
            events = [*_unseen(events, self._ids.first_seqs)]
        return [
            (event, stamps, mapping.dedup_key(self._session, event.id or secrets.token_hex(12)))
            for event, stamps in _in_packs(events, can_pack_ids)
        ]


async def read_or_wait(
    log: AsyncLog, *, after: int, until: float = 0, enough: int | None = None
) -> list[Entry]:
    """The entries after a `seq`, or the first `enough` of them. If there are none, it waits."""
    poll = Poll(log._client)
    while True:
        with poll.through_outages(until=until):
            entries = await log._select(after, None, None, enough)
            if entries or time.monotonic() >= until:
                return entries
        cursor = after // _SEQS_PER_CURSOR
        await poll.wait(log._session, had_news=False, after=cursor, until=until)


class Log(Blocking[AsyncLog]):
    __doc__ = AsyncLog.__doc__

    append = blocking(AsyncLog.append)
    read = blocking(AsyncLog.read)
    follow = blocking_iterator(AsyncLog.follow)


def _encode(event: Event) -> StoredEvent:
    encoded = codec.encode(event)
    if len(encoded.payload) > codec.MAX_EPISODIC_PAYLOAD:
        raise LimitError(
            f"a payload of {len(encoded.payload):,} bytes is over a log's limit of "
            f"{codec.MAX_EPISODIC_PAYLOAD:,}; store it in artifacts and send its name"
        )
    return encoded


def _unseen(events: list[StoredEvent], stored_ids: Collection[str]) -> Iterator[StoredEvent]:
    seen: set[str | None] = set()
    for event in events:
        if event.id is None or (event.id not in stored_ids and event.id not in seen):
            seen.add(event.id)
            yield event


def _in_packs(
    events: Sequence[StoredEvent], can_pack_ids: bool
) -> Iterator[tuple[StoredEvent, dict[str, str]]]:
    def can_pack(event: StoredEvent) -> bool:
        return (can_pack_ids or event.id is None) and packs.can_hold(event)

    for is_packable, group in groupby(events, can_pack):
        run = list(group)
        if not is_packable or len(run) < packs.LEAST_EVENTS:
            yield from ((event, codec.stamps(event)) for event in run)
            continue
        for pack in packs.split(map(Packed.of, run)):
            type = log_ids.PACK_TYPE if any(event.id for event in pack) else packs.TYPE
            payload, stamps = packs.seal(pack)
            yield StoredEvent(type, "", None, 0, payload), stamps


def _has_pack(page: list[wire.Event]) -> bool:
    return any(stored.type.startswith(packs.TYPE) for stored in page)


def _rows_of(
    stored: wire.Event, types: Collection[str] | None = None, *, is_guarded: bool
) -> list[Row]:
    """An entry's seq counts up to its cursor times the most events that a pack holds."""
    metadata, last = stored.metadata, stored.cursor * _SEQS_PER_CURSOR
    # A restored event is stamped with the time at which it was first stored.
    first_stored = codec.number_in(metadata, mapping.TIME_STAMP)
    at = codec.time_of(first_stored or stored.timestamp.ToMicroseconds())
    author = mapping.author_of(metadata)
    is_vouched = is_guarded and author is not None
    if packs.is_pack(metadata):
        with suppress(ValueError):  # Other mindD clients may store anything.
            pack = packs.unseal(stored.payload)
            return [
                Row(seq, None, at, author, is_vouched, each.event())
                for seq, each in enumerate(pack, last - len(pack) + 1)
                if types is None or each.type in types
            ]
    if types is not None and stored.type not in types:
        return []
    return [Row(last, None, at, author, is_vouched, codec.from_wire(stored, metadata))]
