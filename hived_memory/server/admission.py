"""Shares out the server's threads, so that no Run's open calls can starve another call."""

import threading
from collections.abc import Hashable
from typing import Any, TypeAlias

from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.server.call import Capability, StatusError

THREADS = 8192
"""Each open call holds one. They are started on demand."""
IDLE_CALLS = 4096
"""Tails and Acquires, of all Runs together. The other threads stay free for calls that finish."""
IDLE_CALLS_PER_RUN = 256
"""For Tail and Acquire each."""
CALLS_PER_RUN = 1024
UNAUTHENTICATED_CALLS = 256

Seat: TypeAlias = tuple[Hashable, rpcs.Rpc[Any, Any] | None]


class Admission:
    """A call takes its seat before its request is read, since sending none holds a thread too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: dict[Seat, int] = {}
        self._idle_calls = 0

    def admit(self, rpc: rpcs.Rpc[Any, Any] | None, capability: Capability | None) -> Seat:
        seat: Seat
        if capability is None:
            seat, limit = (None, None), UNAUTHENTICATED_CALLS
        elif rpc is rpcs.EPISODIC_TAIL or rpc is rpcs.LEASE_ACQUIRE:
            seat, limit = ((capability.tenant, capability.reach.author), rpc), IDLE_CALLS_PER_RUN
        else:
            seat, limit = ((capability.tenant, capability.reach.author), None), CALLS_PER_RUN
        with self._lock:
            if (taken := self._taken.get(seat, 0)) >= limit:
                whose = "this Run has" if capability else "callers without a valid token have"
                raise _too_many(f"{whose} {limit} open", seat[1])
            if seat[1]:
                if self._idle_calls >= IDLE_CALLS:
                    raise _too_many(f"the server has {IDLE_CALLS} open", seat[1])
                self._idle_calls += 1
            self._taken[seat] = taken + 1
        return seat

    def release(self, seat: Seat) -> None:
        with self._lock:
            if seat[1]:
                self._idle_calls -= 1
            if left := self._taken.pop(seat) - 1:
                self._taken[seat] = left


def out_of_threads() -> StatusError:
    return StatusError(
        StatusCode.RESOURCE_EXHAUSTED,
        "the server cannot start another thread; try again, or raise its limit on processes",
    )


def _too_many(how_many: str, rpc: rpcs.Rpc[Any, Any] | None) -> StatusError:
    calls = f"{rpc.name} calls" if rpc else "calls"
    return StatusError(
        StatusCode.RESOURCE_EXHAUSTED, f"too many {calls}: {how_many}; close some and try again"
    )
