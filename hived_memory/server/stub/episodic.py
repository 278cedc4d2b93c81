"""The episodic block."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from uuid import uuid4

from hived_memory._wire import episodic
from hived_memory.server.call import Call
from hived_memory.server.stub.store import MAX_INTEGER, Store, invalid
from hived_memory.server.stub.times import instant, set_instant

_INSERT = """
    INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)
    ON CONFLICT (space, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING
"""
_TOMBSTONE = """
    UPDATE events INDEXED BY events_by_id SET deleted_at = ?
    WHERE space = ? AND id = ? AND deleted_at IS NULL
"""
_HEAD = """
    SELECT max(
        coalesce((SELECT max(cursor) FROM events WHERE space = :space), 0),
        coalesce((SELECT cursor FROM spent_cursors WHERE space = :space), 0)
    )
"""
_PAGE_EVENTS = 256
_PAGE_BYTES = 1024 * 1024


class Episodic(Store):
    table = "events"

    def start(self) -> None:
        self._heads: dict[str, int] = {}
        self._tails: dict[threading.Event, str] = {}

    def head(self, space: str) -> int:
        """The last cursor given out."""
        with self.db.lock:
            if space not in self._heads:
                (self._heads[space],) = self.db.execute(_HEAD, {"space": space}).fetchone()
            return self._heads[space]

    def append(self, space: str, request: episodic.AppendRequest) -> episodic.AppendResponse:
        reply = episodic.AppendResponse()
        event = reply.event
        event.id = str(uuid4())
        event.type = request.type
        event.payload = request.payload
        event.role = request.role
        event.session_id = request.session_id
        event.source = request.source
        event.metadata.MergeFrom(request.metadata)
        with self.db.lock:
            now = self.now()
            set_instant(event.timestamp, now)
            event.cursor = self.head(space) + 1
            if request.supersedes:
                event.supersedes.extend(request.supersedes)
                with self.db.transaction():
                    if is_new := self._insert(space, event, request.dedup_key, now):
                        self.db.execute_many(
                            _TOMBSTONE, ((now, space, id) for id in request.supersedes)
                        )
            else:
                is_new = self._insert(space, event, request.dedup_key, now)
            if not is_new:
                query = "SELECT event, deleted_at FROM events WHERE space = ? AND dedup_key = ?"
                row = self.db.execute(query, (space, request.dedup_key)).fetchone()
                return episodic.AppendResponse(event=_event(*row))
            self._heads[space] = event.cursor
            for wake, followed in tuple(self._tails.items()):
                if followed == space:
                    wake.set()
        return reply

    def _insert(self, space: str, event: episodic.Event, dedup_key: str, now: int) -> bool:
        columns = (event.cursor, event.id, event.session_id, event.role, event.type)
        row = (space, *columns, dedup_key or None, now, event.SerializeToString())
        return self.db.execute(_INSERT, row).rowcount == 1

    def range(self, space: str, request: episodic.RangeRequest) -> Iterator[episodic.Event]:
        """Read a page at a time, up to the head as it is now."""
        tests: dict[str, str | int] = {
            f"{column} = ?": value
            for column in ("session_id", "role", "type")
            if (value := getattr(request, column))
        }
        if request.HasField("after_time"):
            tests["time > ?"] = instant(request.after_time)
        if request.HasField("before_time"):
            tests["time < ?"] = instant(request.before_time)
        query = f"""
            SELECT cursor, event, deleted_at FROM events
            INDEXED BY {"events_by_session" if request.session_id else "events_by_cursor"}
            WHERE {" AND ".join(["space = ? AND cursor > ? AND cursor < ?", *tests])}
            {"" if request.include_deleted else "AND deleted_at IS NULL"}
            ORDER BY cursor {"DESC" if request.reverse else ""} LIMIT ?
        """
        after = min(request.after_cursor, MAX_INTEGER)
        before = min(request.before_cursor or MAX_INTEGER, self.head(space) + 1)
        wanted = request.limit or MAX_INTEGER
        more = True
        while more and wanted:
            arguments = (space, after, before, *tests.values(), min(wanted, _PAGE_EVENTS))
            page, more = self._page(query, arguments)
            wanted -= len(page)
            for cursor, stored, deleted_at in page:
                yield _event(stored, deleted_at)
                after, before = (after, cursor) if request.reverse else (cursor, before)

    def _page(
        self, query: str, arguments: Sequence[str | int]
    ) -> tuple[list[tuple[int, bytes, int | None]], bool]:
        """Some rows, and whether more may follow."""
        page = []
        size = 0
        with self.db.lock, closing(self.db.execute(query, arguments)) as rows:
            for row in rows:
                page.append(row)
                size += len(row[1])
                if size >= _PAGE_BYTES:
                    return page, True
        return page, len(page) == _PAGE_EVENTS

    def tail(
        self, space: str, request: episodic.TailRequest, call: Call
    ) -> Iterator[episodic.Event]:
        """Follow the table itself, so that a slow reader costs nothing and misses nothing."""
        joined_at = self.head(space)
        position = min(request.after_cursor, joined_at) if request.include_historical else joined_at
        ended = call.ended()
        wake = threading.Event()
        call.on_end(wake.set)
        with self.db.lock:
            self._tails[wake] = space
        try:
            while True:
                wake.clear()
                if ended.is_set():
                    return
                unread = episodic.RangeRequest(after_cursor=position, include_deleted=True)
                for event in self.range(space, unread):
                    position = event.cursor
                    if position > joined_at:  # A live event arrives as it was appended.
                        event.ClearField("deleted_at")
                    yield event
                wake.wait()
        finally:
            with self.db.lock:
                del self._tails[wake]

    def expire(self, space: str, request: episodic.ExpireRequest) -> episodic.ExpireResponse:
        has_time = request.HasField("before_time")
        if not (request.before_cursor or has_time):
            raise invalid("before_cursor or before_time required")
        hard = request.action == episodic.EXPIRE_ACTION_HARD_DELETE
        oldest = f"""
            SELECT rowid FROM events WHERE space = ? AND cursor < ? AND time < ?
            {"" if hard else "AND deleted_at IS NULL"} ORDER BY cursor LIMIT ?
        """
        bounds = (
            space,
            min(request.before_cursor or MAX_INTEGER, MAX_INTEGER),
            instant(request.before_time) if has_time else MAX_INTEGER,
            request.max_rows,
        )
        with self.db.transaction():
            if hard:
                spent = (space, self.head(space))
                self.db.execute("REPLACE INTO spent_cursors VALUES (?, ?)", spent)
                done = self.db.execute(f"DELETE FROM events WHERE rowid IN ({oldest})", bounds)
            else:
                query = f"UPDATE events SET deleted_at = ? WHERE rowid IN ({oldest})"
                done = self.db.execute(query, (self.now(), *bounds))
        return episodic.ExpireResponse(affected=done.rowcount)


def _event(stored: bytes, deleted_at: int | None) -> episodic.Event:
    event = episodic.Event.FromString(stored)
    if deleted_at is not None:
        set_instant(event.deleted_at, deleted_at)
    return event
