"""What passes along a server's chain: one call, and the handlers that answer it."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

lazy from grpc import StatusCode

from hived_memory.rpcs import EPISODIC_RANGE, EPISODIC_TAIL, LEASE_ACQUIRE, WAIT_HEADER, Rpc
from hived_memory.server.reach import NOWHERE, Reach

type Status = Literal[
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
    "UNAVAILABLE",
]
_OWN_CALL_SECONDS = 10.0


class StatusError(Exception):
    """Ends a call with a gRPC status. The message goes to the caller.

    Code that the embedded mode runs gives the status by name, and so need not import grpc.
    """

    def __init__(self, code: StatusCode | Status, message: str) -> None:
        super().__init__(message)
        self.status: str = code if isinstance(code, str) else code.name
        self.message = message

    @property
    def code(self) -> StatusCode:
        return StatusCode[self.status]


@cache
def go_name(status: str) -> str:
    """A status as grpc-go prints it."""
    return {"OK": "OK", "CANCELLED": "Canceled"}.get(status) or status.title().replace("_", "")


@dataclass(frozen=True, slots=True, eq=False)
class Capability:
    """What a verified token allows."""

    tenant: str
    agent: str
    namespaces: tuple[str, ...]
    ops: frozenset[str]
    """Full op names: `*` and bare verbs are already spelled out."""
    expires_at: float
    claims: Mapping[str, Any] = field(repr=False)
    reach: Reach = NOWHERE
    """What confinement holds the caller to."""

    def only_for(self, rpc: Rpc[Any, Any]) -> Capability:
        """For a call that the server makes for the caller, who need not be allowed that RPC."""
        return replace(self, ops=frozenset([rpc.op]))


NOBODY = Capability("", "", (), frozenset(), 0, {})


class Call:
    """One RPC in progress, whichever listener it came in on."""

    namespace = ""
    """Set once the request has been checked."""
    error: StatusError | None = None
    """Why the server cut the call short, if it did."""

    def __init__(
        self,
        rpc: Rpc[Any, Any],
        headers: Mapping[str, str],
        time_remaining: Callable[[], float | None],
        on_end: Callable[[Callable[[], None]], None] = lambda callback: None,
        capability: Capability = NOBODY,
    ) -> None:
        self.rpc = rpc
        self.headers = headers
        self.time_remaining = time_remaining
        """Seconds until the caller's deadline, if it set one."""
        self.capability = capability
        """Set by authentication."""
        self.is_held = rpc is EPISODIC_RANGE and WAIT_HEADER in headers
        """Whether it waits for news: see `news.py`."""
        self.may_idle = self.is_held or rpc in (EPISODIC_TAIL, LEASE_ACQUIRE)
        self.on_callers_end = on_end
        """As `on_end`, but not when the call is cut."""
        self._callbacks: list[Callable[[], None]] = []

    def on_end(self, callback: Callable[[], None]) -> None:
        """Runs it when the call is over, cancelled or cut: now if it is, and maybe again later."""
        self._callbacks.append(callback)
        self.on_callers_end(callback)
        if self.error:
            callback()

    def cut(self, error: StatusError) -> None:
        """From any thread: stops what the handlers are waiting for, as if the caller had left."""
        self.error = self.error or error
        for callback in self._callbacks:
            callback()

    def ended(self) -> threading.Event:
        """An event for a handler that waits: set once nobody wants the answer."""
        event = threading.Event()
        self.on_end(event.set)
        return event


def own_call(rpc: Rpc[Any, Any], capability: Capability, caller: Call | None = None) -> Call:
    """A short call that the server makes itself, within the deadline of a `caller` that waits."""
    left = caller.time_remaining() if caller else None
    by = time.monotonic() + (_OWN_CALL_SECONDS if left is None else min(left, _OWN_CALL_SECONDS))
    return Call(rpc, {}, lambda: max(by - time.monotonic(), 0), capability=capability)


class Ending:
    """The end of a call, for a listener that has to decide it: `add` is the call's `on_end`."""

    __slots__ = ("_callbacks", "_lock", "error")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], None]] | None = []
        self.error: StatusError | None = None
        """Why the call was cut short, if it was."""

    def add(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
                return
        callback()

    def end(self, error: StatusError | None = None) -> None:
        with self._lock:
            if (callbacks := self._callbacks) is None:
                return
            self._callbacks, self.error = None, error
        for callback in callbacks:
            callback()


type Handler = Callable[[Call, Any], Any]
"""Takes a request and returns the reply; either is an iterator where the RPC streams it.

An upload's iterator ends only on a clean close, and raises if the upload was broken off.
"""

type Layer = Callable[[Handler], Handler]
type Clock = Callable[[], float]
