"""Shares out the server's threads, so that no Run's open calls can starve another call."""

import threading
from collections import Counter
from collections.abc import Hashable
from typing import Any, TypeAlias

from hived_memory import rpcs
from hived_memory.server.call import StatusError

THREADS = 8192
"""Each open call holds one. They are started on demand."""
IDLE_CALLS = 4096
"""Of all Runs together. The other threads stay free for calls that finish."""
IDLE_CALLS_PER_RUN: dict[rpcs.Rpc[Any, Any] | None, int] = {
    rpcs.EPISODIC_TAIL: 256,
    rpcs.LEASE_ACQUIRE: 256,
    rpcs.EPISODIC_RANGE: 1500,  # Held ones, which cost mindD nothing.
}
CALLS_PER_RUN = 2048
UNAUTHENTICATED_CALLS = 256

Seat: TypeAlias = tuple[Hashable, rpcs.Rpc[Any, Any] | None]
"""A Run, or None for callers without a token; and the RPC, if it is one that idles."""


class Seats:
    """A call takes its seat before its request is read, since sending none holds a thread too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: Counter[Seat] = Counter()
        self._idle_calls = 0

    def take(self, seat: Seat) -> None:
        run, idler = seat
        limit = IDLE_CALLS_PER_RUN.get(idler, CALLS_PER_RUN) if run else UNAUTHENTICATED_CALLS
        calls = f"{idler.name} calls" if idler else "calls"
        with self._lock:
            if self._taken[seat] >= limit:
                whose = "this Run has" if run else "callers without a valid token have"
                raise too_many(f"{calls}: {whose} {limit} open")
            if idler:
                if self._idle_calls >= IDLE_CALLS:
                    raise too_many(f"{calls}: the server has {IDLE_CALLS} open")
                self._idle_calls += 1
            self._taken[seat] += 1

    def release(self, seat: Seat) -> None:
        with self._lock:
            if seat[1]:
                self._idle_calls -= 1
            if left := self._taken.pop(seat) - 1:
                self._taken[seat] = left


def too_many(what: str) -> StatusError:
    """Clients take this status to mean that nothing was done, and try again."""
    return StatusError("RESOURCE_EXHAUSTED", f"too many {what}; try again, with fewer at once")
