"""The episodic block."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from uuid import uuid4

from hived_memory._wire import episodic
from hived_memory.mapping import HEAD_STAMP
from hived_memory.server.call import Call
from hived_memory.server.stub.store import MAX_INTEGER, Store, copy_map, deadline_exceeded, invalid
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
_POLL_SECONDS, _LONGEST_POLL = 0.02, 2.0
_PAGE_EVENTS = 256
_PAGE_BYTES = 1024 * 1024


class Episodic(Store):
    table = "events"

    def start(self) -> None:
        self._tails: dict[SimpleQueue[None], str] = {}

    def head(self, space: str) -> int:
        """The last cursor given out."""
        with self.db.lock:
            return int(self.db.execute(_HEAD, {"space": space}).fetchone()[0])

    def append(self, space: str, request: episodic.AppendRequest) -> episodic.AppendResponse:
        reply = episodic.AppendResponse()
        event = reply.event
        event.id = str(uuid4())
        event.type = request.type
        event.payload = request.payload
        event.role = request.role
        event.session_id = request.session_id
        event.source = request.source
        copy_map(request.metadata, event.metadata)
        event.supersedes.extend(request.supersedes)

        def write() -> None:
            now = self.now()
            set_instant(event.timestamp, now)
            event.cursor = self.head(space) + 1
            if not self._insert(space, event, request.dedup_key, now):
                query = "SELECT event, deleted_at FROM events WHERE space = ? AND dedup_key = ?"
                row = self.db.execute(query, (space, request.dedup_key)).fetchone()
                event.CopyFrom(_event(*row))
            elif request.supersedes:
                self.db.execute_many(_TOMBSTONE, ((now, space, id) for id in request.supersedes))

        # A journal's head holds what it ships, until a later head drops it and so flushes it.
        self.db.write(write, flush=HEAD_STAMP not in request.metadata)
        for bell, followed in self._tails.copy().items():
            if followed == space and bell.empty():
                bell.put(None)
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

        def read() -> tuple[list[tuple[int, bytes, int | None]], bool]:
            page = []
            size = 0
            for row in self.db.rows(query, arguments):
                page.append(row)
                size += len(row[1])
                if size >= _PAGE_BYTES:
                    return page, True
            return page, len(page) == _PAGE_EVENTS

        return self.db.read(read)

    def tail(
        self, space: str, request: episodic.TailRequest, call: Call
    ) -> Iterator[episodic.Event]:
        """Follow the table itself, so that a slow reader costs nothing and misses nothing."""
        joined_at = self.head(space)
        position = min(request.after_cursor, joined_at) if request.include_historical else joined_at
        ended = call.ended()
        bell: SimpleQueue[None] = SimpleQueue()
        call.on_end(lambda: bell.put(None))
        try:
            self._tails[bell] = space
            while not ended.is_set() and call.time_remaining() != 0:
                if (head := self.head(space)) > position:
                    unread = episodic.RangeRequest(
                        after_cursor=position, before_cursor=head + 1, include_deleted=True
                    )
                    for event in self.range(space, unread):
                        if event.cursor > joined_at:  # A live event arrives as it was appended.
                            event.ClearField("deleted_at")
                        yield event
                    position = head
                # Other processes ring no bell. The more Tails there are, the less each one polls.
                with suppress(Empty):
                    bell.get(timeout=min(_POLL_SECONDS * len(self._tails), _LONGEST_POLL))
            if call.time_remaining() == 0:
                raise deadline_exceeded()
        finally:
            self._tails.pop(bell, None)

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

        def write() -> episodic.ExpireResponse:
            if hard:
                spent = (space, self.head(space))
                self.db.execute("REPLACE INTO spent_cursors VALUES (?, ?)", spent)
                done = self.db.execute(f"DELETE FROM events WHERE rowid IN ({oldest})", bounds)
            else:
                query = f"UPDATE events SET deleted_at = ? WHERE rowid IN ({oldest})"
                done = self.db.execute(query, (self.now(), *bounds))
            return episodic.ExpireResponse(affected=done.rowcount)

        return self.db.write(write)


def _event(stored: bytes, deleted_at: int | None) -> episodic.Event:
    event = episodic.Event.FromString(stored)
    if deleted_at is not None:
        set_instant(event.deleted_at, deleted_at)
    return event
