"""Faults that strike the Nth write to reach a server."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from grpc import StatusCode

from hived_memory import mapping, rpcs
from hived_memory.errors import InvalidInputError, TokenError
from hived_memory.grant import read_claims
from hived_memory.server.call import Call, Handler, StatusError

_WRITES = frozenset(op for ops in mapping.WRITE_OPS.values() for op in ops)

type _Write = Callable[[], Any]
type _Strike = Callable[[Fault, Call, _Write], Any]


class Fault:
    """One armed fault. It strikes once."""

    def __init__(self, write: int, op: str | None, strike: _Strike) -> None:
        if write < 1 or (op is not None and op not in _WRITES):
            raise InvalidInputError(
                f"writes count from 1, and op is one of {', '.join(sorted(_WRITES))}"
            )
        self._writes_left = write
        self._op = op
        self._strike = strike
        self._released = threading.Event()
        self._held_write: _Write | None = None
        self.struck = threading.Event()
        """Set once the write has been reached."""

    def release(self) -> None:
        """Let a paused call go on, or a delayed write land."""
        self._released.set()
        write, self._held_write = self._held_write, None
        if write:
            with suppress(StatusError):  # By now it may well be refused, and nobody is listening.
                write()


class Faults:
    """Each method arms a fault for the Nth write from now; with `op`, the Nth such as "kv.put".

    Writes of every Run count, and so do those that a handle makes in the background.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._armed: list[Fault] = []
        self._all: list[Fault] = []
        self._dead: set[Hashable] = set()

    def die(self, write: int, *, after: bool = False, op: str | None = None) -> Fault:
        """Kill the attempt that makes the write, before it lands or `after`.

        From then on every call of that attempt is refused, so it cannot close cleanly either.
        """

        def strike(fault: Fault, call: Call, land: _Write) -> Any:
            self._dead.add(_attempt_of(call))
            fault.struck.set()
            if after:
                with suppress(StatusError):
                    land()
            raise _killed()

        return self._arm(Fault(write, op, strike))

    def lose_reply(self, write: int, *, op: str | None = None) -> Fault:
        """Let the write land, and tell the caller that the connection broke."""

        def strike(fault: Fault, call: Call, land: _Write) -> Any:
            with suppress(StatusError):
                land()
            fault.struck.set()
            raise _broken()

        return self._arm(Fault(write, op, strike))

    def delay(self, write: int, *, op: str | None = None) -> Fault:
        """Tell the caller that the connection broke, and land the write on `release()`."""

        def strike(fault: Fault, call: Call, land: _Write) -> Any:
            fault._held_write = land
            fault.struck.set()
            raise _broken()

        return self._arm(Fault(write, op, strike))

    def pause(self, write: int, *, after: bool = False, op: str | None = None) -> Fault:
        """Keep the caller waiting until `release()`, before the write lands or `after`."""

        def strike(fault: Fault, call: Call, land: _Write) -> Any:
            reply = land() if after else None
            fault.struck.set()
            fault._released.wait()
            return reply if after else land()

        return self._arm(Fault(write, op, strike))

    def clear(self) -> None:
        """Disarm what has not struck, and let paused calls go on. The dead stay dead."""
        with self._lock:
            faults, self._armed, self._all = self._all, [], []
        for fault in faults:
            fault._released.set()

    def _layer(self, handler: Handler) -> Handler:
        def intercept(call: Call, request: Any) -> Any:
            if self._dead and _attempt_of(call) in self._dead:
                raise _killed()
            if not (fault := self._due(call.rpc.op)):
                return handler(call, request)
            if call.rpc.uploads:  # The write may be made after its stream is gone.
                request = iter(list(request))
            return fault._strike(fault, call, lambda: handler(call, request))

        return intercept

    def _arm(self, fault: Fault) -> Fault:
        with self._lock:
            self._armed.append(fault)
            self._all.append(fault)
        return fault

    def _due(self, op: str) -> Fault | None:
        if op not in _WRITES or not self._armed:
            return None
        with self._lock:
            counting = [fault for fault in self._armed if fault._op in (None, op)]
            for fault in counting:
                fault._writes_left -= 1
            due = next((fault for fault in counting if fault._writes_left <= 0), None)
            if due:
                self._armed.remove(due)
            return due


def _attempt_of(call: Call) -> Hashable:
    try:
        claims = read_claims(call.headers.get(rpcs.TOKEN_HEADER, ""))
    except TokenError:
        return None
    return claims.get("tenant"), claims.get("run", claims.get("jti")), claims.get("attempt")


def _killed() -> StatusError:
    return StatusError(StatusCode.PERMISSION_DENIED, "this attempt was killed by the test kit")


def _broken() -> StatusError:
    return StatusError(StatusCode.UNAVAILABLE, "the test kit broke the connection")
