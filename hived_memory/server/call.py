"""What passes along a server's chain: one call, and the handlers that answer it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from hived_memory.rpcs import Rpc
from hived_memory.server.reach import NOWHERE, Reach

if TYPE_CHECKING:
    from grpc import StatusCode

Status: TypeAlias = Literal[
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


class StatusError(Exception):
    """Ends a call with a gRPC status. The message goes to the caller.

    Code that the embedded mode runs gives the status by name, and so need not import grpc.
    """

    def __init__(self, code: "StatusCode | Status", message: str) -> None:
        super().__init__(message)
        self.status: str = code if isinstance(code, str) else code.name
        self.message = message

    @property
    def code(self) -> "StatusCode":
        from grpc import StatusCode

        return StatusCode[self.status]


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


@dataclass(slots=True)
class Call:
    """One RPC in progress, whichever listener it came in on."""

    rpc: Rpc[Any, Any]
    headers: Mapping[str, str] = field(repr=False)
    time_remaining: Callable[[], float | None]
    """Seconds until the caller's deadline, if it set one."""
    on_end: Callable[[Callable[[], None]], None]
    """Registers a function to run when the call is over or cancelled; at once if it is already."""
    capability: Capability = field(init=False)
    """Set by authentication."""

    def ended(self) -> threading.Event:
        """An event for a handler that waits: set once nobody wants the answer."""
        event = threading.Event()
        self.on_end(event.set)
        return event


class Ending:
    """The end of a call, for code that has to decide it: `add` serves as `Call.on_end`."""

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


Handler: TypeAlias = Callable[[Call, Any], Any]
"""Takes a request and returns the reply; either is an iterator where the RPC streams it.

An upload's iterator ends only on a clean close, and raises if the upload was broken off.
"""

Layer: TypeAlias = Callable[[Handler], Handler]
Clock: TypeAlias = Callable[[], float]
