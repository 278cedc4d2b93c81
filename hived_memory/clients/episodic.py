"""mindD's Episodic service."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import episodic
from hived_memory.clients.connection import Connection

_PAGE = 500
_SMALL_PAGE = 100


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
    ) -> AsyncGenerator[episodic.Event, None]:
        """A session's events after a cursor, oldest first. No session means all that is granted."""

        def request(last: episodic.Event | None) -> episodic.RangeRequest:
            return episodic.RangeRequest(
                namespace=self.namespace,
                session_id=session,
                after_cursor=last.cursor if last else after,
                include_deleted=include_deleted,
            )

        return self.connection.stream(rpcs.EPISODIC_RANGE, request)

    async def page(self, session: str, *, after: int) -> list[episodic.Event]:
        """The next few of a session's events. Unlike `range`, it leaves no call open."""
        request = episodic.RangeRequest(
            namespace=self.namespace, session_id=session, after_cursor=after, limit=_SMALL_PAGE
        )
        return await self.connection.page(rpcs.EPISODIC_RANGE, request)

    async def range_back(
        self, session: str, *, expect: int, after: int = 0, before: int = 0
    ) -> AsyncGenerator[episodic.Event, None]:
        """A session's events, newest first, in pages. `expect` is how many the caller may want."""
        limit, most = min(expect, _PAGE), _PAGE
        while True:
            request = episodic.RangeRequest(
                namespace=self.namespace,
                session_id=session,
                after_cursor=after,
                before_cursor=before,
                reverse=True,
                limit=limit,
            )
            page = await self.connection.page(rpcs.EPISODIC_RANGE, request)
            for event in page:
                yield event
            if len(page) < request.limit:
                return
            most = request.limit if request.limit < limit else most
            before, limit = page[-1].cursor, min(limit * 4, most)

    async def tail(self, *, after: int, timeout: float) -> AsyncGenerator[episodic.Event, None]:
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
