"""Ends streams, uploads and lease waits when their token expires. mindD lets them run on."""

import threading
from collections.abc import Iterator
from typing import Any

from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.server.auth import token_expired
from hived_memory.server.call import Call, Clock, Handler, StatusError
from hived_memory.server.open_calls import OpenCalls

_SWEEP_SECONDS = 0.1
_MAY_IDLE = (rpcs.EPISODIC_TAIL, rpcs.LEASE_ACQUIRE)


class Expiry:
    """A busy call is checked at each message, and an idle or stalled one by a sweep."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open = OpenCalls()
        self._is_draining = False
        self._stopping = threading.Event()
        threading.Thread(target=self._sweep_until_stopped, name="expiry", daemon=True).start()

    def layer(self, handler: Handler) -> Handler:
        def limit(call: Call, request: Any) -> Any:
            rpc = call.rpc
            if rpc.streams:
                return stream(call, request)
            if rpc.uploads:
                with self._open.holding(call):
                    return handler(call, self._until_expiry(call, request))
            if rpc is rpcs.LEASE_ACQUIRE and request.HasField("wait_for"):
                with self._open.holding(call):
                    return handler(call, request)
            return handler(call, request)

        def stream(call: Call, request: Any) -> Iterator[Any]:
            with self._open.holding(call):
                yield from self._until_expiry(call, handler(call, request))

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

    def _sweep_until_stopped(self) -> None:
        while not self._stopping.wait(_SWEEP_SECONDS):
            self._sweep()

    def _sweep(self) -> None:
        now = self._clock()
        for ending, call in self._open.snapshot().items():
            if now >= call.capability.expires_at:
                ending.end(token_expired())
            elif self._is_draining and call.rpc in _MAY_IDLE:
                ending.end(StatusError(StatusCode.UNAVAILABLE, "the server is shutting down"))
