"""mindD's Episodic service."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from hived_memory import rpcs
from hived_memory._wire import episodic
from hived_memory.clients.connection import Connection

_PAGE_EVENTS = 1000
_PAGE_BYTES = 4 * 1024 * 1024
_MOST_FILTERS = 24

type _Pages = AsyncGenerator[list[episodic.Event]]


class Filter(NamedTuple):
    """Each is an exact match, or empty for any."""

    type: str = ""
    role: str = ""


_ANY = Filter()


class Watch(NamedTuple):
    """A kv record, as it was last seen."""

    version: int
    namespace: str
    key: str


class EpisodicClient(NamedTuple):
    connection: Connection
    namespace: str

    async def append(
        self,
        session: str,
        type: str,
        payload: bytes,
        metadata: Mapping[str, str],
        *,
        dedup_key: str,
        role: str = "",
        supersedes: Sequence[str] = (),
    ) -> episodic.Event:
        """The stored event, which is an earlier one if `dedup_key` was used before."""
        request = episodic.AppendRequest(
            namespace=self.namespace,
            session_id=session,
            type=type,
            payload=payload,
            metadata=metadata,
            role=role,
            dedup_key=dedup_key,
            supersedes=supersedes,
        )
        reply = await self.connection.call(
            rpcs.EPISODIC_APPEND, request, repeatable=bool(dedup_key)
        )
        return reply.event

    def range(
        self, session: str, *, after: int = 0, include_deleted: bool = False
    ) -> AsyncGenerator[episodic.Event]:
        """A session's events after a cursor, oldest first. No session means all that is granted."""

        def request(last: episodic.Event | None) -> episodic.RangeRequest:
            return episodic.RangeRequest(
                namespace=self.namespace,
                session_id=session,
                after_cursor=last.cursor if last else after,
                include_deleted=include_deleted,
            )

        return self.connection.stream(rpcs.EPISODIC_RANGE, request)

    async def first(
        self,
        session: str,
        filter: Filter = _ANY,
        *,
        after: int = 0,
        before: int = 0,
        reverse: bool = False,
    ) -> episodic.Event | None:
        async with aclosing(self._pages(session, filter, after, before, reverse, 1)) as pages:
            return page[0] if (page := await anext(pages, None)) else None

    def pages(
        self,
        session: str,
        filters: Sequence[Filter] | None = None,
        *,
        after: int = 0,
        before: int = 0,
        reverse: bool = False,
        expect: int,
    ) -> _Pages:
        """A session's events between two cursors: all, or those that pass one of the `filters`.

        Unlike `range`, it leaves no call open while the caller works. `expect` is how many events
        the caller may want.
        """
        if filters is None or len(filters) > _MOST_FILTERS:
            return self._pages(session, _ANY, after, before, reverse, expect)
        streams = [self._pages(session, each, after, before, reverse, expect) for each in filters]
        return _merged(streams, reverse)

    async def _pages(
        self, session: str, filter: Filter, after: int, before: int, reverse: bool, expect: int
    ) -> _Pages:
        limit, most = min(expect, _PAGE_EVENTS), _PAGE_EVENTS
        while not 0 < before <= after + 1:
            request = episodic.RangeRequest(
                namespace=self.namespace,
                session_id=session,
                type=filter.type,
                role=filter.role,
                after_cursor=after,
                before_cursor=before,
                reverse=reverse,
                limit=limit,
            )
            if page := await self.connection.page(rpcs.EPISODIC_RANGE, request):
                yield page
            if len(page) < request.limit:
                return
            after, before = (after, page[-1].cursor) if reverse else (page[-1].cursor, before)
            most = request.limit if request.limit < limit else most  # A policy caps it.
            fitting = len(page) * _PAGE_BYTES // sum([event.ByteSize() for event in page])
            limit = max(min(limit * 8, most, fitting), 1)

    async def wait(
        self, session: str, *, after: int, seconds: float, watch: Watch | None = None
    ) -> int | None:
        """Have the server hold one call until there is news, and return the newest cursor.

        None if the server does not hold calls, as mindD does not. See `server/news.py`.
        """
        request = episodic.RangeRequest(
            namespace=self.namespace, session_id=session, after_cursor=after, limit=1
        )
        headers = [(rpcs.WAIT_HEADER, f"{seconds:.3f}")]
        if watch:
            headers.append((rpcs.WATCH_HEADER, " ".join(quote(str(each)) for each in watch)))
        timeout = seconds + self.connection.timeout
        stream = self.connection.stream_once(rpcs.EPISODIC_RANGE, request, timeout, tuple(headers))
        cursors = [event.cursor async for event in stream]
        return cursors[1] if len(cursors) > 1 else None

    async def tail(self, *, after: int, timeout: float) -> AsyncGenerator[episodic.Event]:
        """Every session's events after a cursor, old and then live, until the call breaks."""
        request = episodic.TailRequest(
            namespace=self.namespace, after_cursor=after, include_historical=True
        )
        stream = self.connection.stream_once(rpcs.EPISODIC_TAIL, request, timeout)
        async with aclosing(stream) as events:
            async for event in events:
                if not event.HasField("deleted_at"):  # The memory driver replays tombstones.
                    yield event

    async def expire(
        self, *, max_rows: int, before_cursor: int = 0, before_time: datetime | None = None
    ) -> int:
        """Erase the namespace's oldest events, whatever their session, and count them."""
        request = episodic.ExpireRequest(
            namespace=self.namespace,
            before_cursor=before_cursor,
            before_time=before_time,
            action=episodic.EXPIRE_ACTION_HARD_DELETE,
            max_rows=max_rows,
        )
        return (await self.connection.call(rpcs.EPISODIC_EXPIRE, request)).affected


async def _merged(streams: Sequence[_Pages], reverse: bool) -> _Pages:
    def place(event: episodic.Event) -> int:
        return -event.cursor if reverse else event.cursor

    waiting: dict[_Pages, list[episodic.Event]] = {stream: [] for stream in streams}
    async with AsyncExitStack() as closing:
        for stream in streams:
            closing.push_async_callback(stream.aclose)
        while True:
            waiting = {
                stream: filled
                for stream, page in waiting.items()
                if (filled := page or await anext(stream, []))
            }
            if not waiting:
                return
            # Up to here, no stream has anything still to come.
            reached = min(place(page[-1]) for page in waiting.values())
            yield sorted(
                (event for page in waiting.values() for event in page if place(event) <= reached),
                key=place,
            )
            waiting = {
                stream: [event for event in page if place(event) > reached]
                for stream, page in waiting.items()
            }
