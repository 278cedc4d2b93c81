"""The lease block."""

import time
from uuid import uuid4

from hived_memory._wire import lease
from hived_memory.server.call import Call, StatusError
from hived_memory.server.stub.store import Store, deadline_exceeded, unmet
from hived_memory.server.stub.times import SECOND, instant, set_instant, span

_NOT_HELD = "not held by this holder"


class Leases(Store):
    table = "leases"
    poll_seconds = 0.01
    """A waiter polls, because neither another process nor an injected clock announces itself."""

    def acquire(
        self, space: str, request: lease.AcquireRequest, call: Call
    ) -> lease.AcquireResponse:
        wait = span(request.wait_for)
        give_up = self.now() + wait
        # Real time counts too, or a clock that stands still would make the wait endless.
        give_up_really = time.monotonic() + wait / SECOND
        ended = None
        while (handle := self._take(space, request)) is None:
            left = min((give_up - self.now()) / SECOND, give_up_really - time.monotonic())
            if left <= 0:
                raise unmet("already held")
            ended = ended or call.ended()
            is_cancelled = ended.wait(min(left, self.poll_seconds))
            if call.time_remaining() == 0:
                raise deadline_exceeded()
            if is_cancelled:
                raise StatusError("CANCELLED", "context canceled")
        return lease.AcquireResponse(handle=handle)

    def _take(self, space: str, request: lease.AcquireRequest) -> lease.LeaseHandle | None:
        def write() -> lease.LeaseHandle | None:
            now = self.now()
            if self._live(space, request.key, now):
                return None
            handle = lease.LeaseHandle(
                holder_id=str(uuid4()), namespace=request.namespace, key=request.key
            )
            handle.metadata.MergeFrom(request.metadata)
            set_instant(handle.acquired_at, now)
            self._save(space, handle, now + span(request.ttl))
            return handle

        with self.db.lock:  # A waiter only reads, so it holds up no writer and flushes nothing.
            is_held = self._live(space, request.key, self.now())
        return None if is_held else self.db.write(write)

    def renew(self, space: str, request: lease.RenewRequest) -> lease.RenewResponse:
        def write() -> lease.RenewResponse:
            now = self.now()
            handle = self._live(space, request.key, now)
            if handle is None or handle.holder_id != request.holder_id:
                raise unmet(_NOT_HELD)
            self._save(space, handle, now + span(request.ttl))
            return lease.RenewResponse(handle=handle)

        return self.db.write(write)

    def release(self, space: str, request: lease.ReleaseRequest) -> lease.ReleaseResponse:
        def write() -> lease.ReleaseResponse:
            handle = self._stored(space, request.key)
            if handle is None:
                return lease.ReleaseResponse()
            if handle.holder_id != request.holder_id:
                raise unmet(_NOT_HELD)
            self.db.execute("DELETE FROM leases WHERE space = ? AND key = ?", (space, request.key))
            return lease.ReleaseResponse(existed=True)

        return self.db.write(write)

    def inspect(self, space: str, request: lease.InspectRequest) -> lease.InspectResponse:
        with self.db.lock:
            handle = self._live(space, request.key, self.now())
        return lease.InspectResponse(held=handle is not None, handle=handle)

    def list(self, space: str, request: lease.ListRequest) -> lease.ListResponse:
        query = "SELECT handle FROM leases WHERE space = ? AND expires_at > ? ORDER BY key"
        with self.db.lock:
            rows = self.db.execute(query, (space, self.now())).fetchall()
        return lease.ListResponse(leases=[lease.LeaseHandle.FromString(row[0]) for row in rows])

    def _stored(self, space: str, key: str) -> lease.LeaseHandle | None:
        query = "SELECT handle FROM leases WHERE space = ? AND key = ?"
        row = self.db.execute(query, (space, key)).fetchone()
        return lease.LeaseHandle.FromString(row[0]) if row else None

    def _live(self, space: str, key: str, now: int) -> lease.LeaseHandle | None:
        handle = self._stored(space, key)
        return handle if handle and instant(handle.expires_at) > now else None

    def _save(self, space: str, handle: lease.LeaseHandle, expires_at: int) -> None:
        set_instant(handle.expires_at, expires_at)
        row = (space, handle.key, expires_at, handle.SerializeToString())
        self.db.execute("REPLACE INTO leases VALUES (?, ?, ?, ?)", row)
