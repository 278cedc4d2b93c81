"""What passes along a server's chain: one call, and the handlers that answer it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from grpc import StatusCode

from hived_memory.rpcs import Rpc


class StatusError(Exception):
    """Ends a call with a gRPC status. The message goes to the caller."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


@dataclass(frozen=True, slots=True, eq=False)
class Capability:
    """What a verified token allows."""

    tenant: str
    agent: str
    namespaces: tuple[str, ...]
    ops: frozenset[str]
    expires_at: float
    claims: Mapping[str, Any] = field(repr=False)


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


Handler: TypeAlias = Callable[[Call, Any], Any]
"""Takes a request and returns the reply; either is an iterator where the RPC streams it.

An upload's iterator ends only on a clean close, and raises if the upload was broken off.
"""

Layer: TypeAlias = Callable[[Handler], Handler]
Clock: TypeAlias = Callable[[], float]
