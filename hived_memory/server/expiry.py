"""Ends streams, uploads and lease waits when their token expires. mindD lets them run on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.server.auth import token_expired
from hived_memory.server.call import Call, Clock, Ending, Handler, StatusError

_SWEEP_SECONDS = 0.1


def may_idle(rpc: rpcs.Rpc[Any, Any], request: Any) -> bool:
    """Whether the call waits on other callers, and so for any length of time."""
    return rpc is rpcs.EPISODIC_TAIL or (rpc is rpcs.LEASE_ACQUIRE and request.HasField("wait_for"))


class Expiry:
    """A busy call is checked at each message, and an idle one by a sweep."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._idle: dict[Ending, float] = {}
        self._is_draining = False
        self._stopping = threading.Event()
        threading.Thread(target=self._sweep_until_stopped, name="expiry", daemon=True).start()

    def layer(self, handler: Handler) -> Handler:
        def limit(call: Call, request: Any) -> Any:
            rpc = call.rpc
            if rpc is rpcs.EPISODIC_TAIL:
                return self._until_expiry(call, tail(call, request))
            if rpc.streams:
                return self._until_expiry(call, handler(call, request))
            if rpc.uploads:
                return handler(call, self._until_expiry(call, request))
            if may_idle(rpc, request):
                with self._swept(call):
                    return handler(call, request)
            return handler(call, request)

        def tail(call: Call, request: Any) -> Iterator[Any]:
            with self._swept(call) as ending:
                yield from handler(call, request)
            if ending.error:
                raise ending.error

        return limit

    def drain(self) -> None:
        """Idle calls would never finish, so send them to another server now."""
        self._is_draining = True
        self._sweep()

    def close(self) -> None:
        self._stopping.set()

    def _until_expiry(self, call: Call, messages: Iterator[Any]) -> Iterator[Any]:
        expires_at, clock = call.capability.expires_at, self._clock
        for message in messages:
            if clock() >= expires_at:
                raise token_expired()
            yield message
        if call.rpc.uploads and clock() >= expires_at:  # Its close is what commits an upload.
            raise token_expired()

    @contextmanager
    def _swept(self, call: Call) -> Iterator[Ending]:
        ending = Ending()
        call.on_end(ending.end)
        call.on_end = ending.add
        self._idle[ending] = call.capability.expires_at
        try:
            yield ending
        except StatusError as error:
            raise ending.error or error from None
        finally:
            del self._idle[ending]

    def _sweep_until_stopped(self) -> None:
        while not self._stopping.wait(_SWEEP_SECONDS):
            self._sweep()

    def _sweep(self) -> None:
        now = self._clock()
        for ending, expires_at in self._idle.copy().items():
            if self._is_draining:
                ending.end(StatusError(StatusCode.UNAVAILABLE, "the server is shutting down"))
            elif now >= expires_at:
                ending.end(token_expired())
