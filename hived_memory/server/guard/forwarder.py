"""Passes a call on to mindD, with its deadline and its cancellation, and never a second time."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeAlias

import grpc
from grpc import StatusCode

from hived_memory import rpcs
from hived_memory._wire import artifact
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.grpc_transport import bind, open_channel
from hived_memory.server.call import Call, StatusError
from hived_memory.server.guard.tenancy import OWN_TOKEN_REFUSED

_Metadata: TypeAlias = list[tuple[str, str]]

_WATCH_SECONDS = 3  # An open stream holds up mindD's own shutdown, so each is kept short.
_CHUNK_BYTES = 512 * 1024
_TRACE_HEADERS = ("traceparent", "tracestate")
_OPTIONS = ("grpc.enable_http_proxy", 0), ("grpc.lb_policy_name", "round_robin")


class Forwarder:
    def __init__(self, endpoint: Endpoint, tls: TLS | None, on_outage: Callable[[], None]) -> None:
        self._channel = open_channel(grpc, endpoint, tls, *_OPTIONS)
        self._on_outage = on_outage
        self._methods = {rpc: self._method(rpc) for rpc in rpcs.ALL}
        self._closing = threading.Event()
        threading.Thread(target=self._watch_until_closed, name="upstream", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._channel.close()

    def forward(self, call: Call, request: Any, token: str) -> Any:
        metadata = [(rpcs.TOKEN_HEADER, token)]
        if "traceparent" in call.headers:
            metadata += _trace_context(call)
        if call.rpc is rpcs.ARTIFACT_GET:
            return _in_larger_chunks(self._stream(call, request, metadata))
        if call.rpc.streams:
            return self._stream(call, request, metadata)
        if call.rpc.uploads:
            return self._upload(call, request, metadata)
        return self._result(self._start(call, request, metadata))

    def _watch_until_closed(self) -> None:
        """Keeps a health stream open, which breaks when mindD restarts.

        It is also worth a fifth of a call's time: while a channel has no call open, grpcio starts
        a thread for each one that can be cancelled.
        """
        watch: Any = self._channel.unary_stream("/grpc.health.v1.Health/Watch")
        while not self._closing.is_set():
            try:
                for _ in watch(b"", _WATCH_SECONDS):
                    pass
            except grpc.RpcError as error:
                if error.code() is StatusCode.DEADLINE_EXCEEDED:
                    continue
                if error.code() is StatusCode.UNAVAILABLE:
                    self._on_outage()
            except ValueError:  # The channel was closed between two streams.
                return
            self._closing.wait(0.5)

    def _method(self, rpc: rpcs.Rpc[Any, Any]) -> Any:
        method = bind(self._channel, rpc)
        return method if rpc.streams else method.future

    def _start(self, call: Call, request: Any, metadata: _Metadata) -> Any:
        upstream = self._methods[call.rpc](request, call.time_remaining(), metadata)
        call.on_end(upstream.cancel)
        return upstream

    def _result(self, upstream: Any) -> Any:
        try:
            return upstream.result()
        except grpc.FutureCancelledError:
            raise StatusError(StatusCode.CANCELLED, "context canceled") from None
        except grpc.RpcError as error:
            raise self._status_of(error) from None

    def _stream(self, call: Call, request: Any, metadata: _Metadata) -> Iterator[Any]:
        upstream = self._start(call, request, metadata)
        try:
            yield from upstream
        except grpc.RpcError as error:
            raise self._status_of(error) from None
        finally:
            upstream.cancel()

    def _upload(self, call: Call, messages: Iterator[Any], metadata: _Metadata) -> Any:
        started: Future[Any] = Future()
        failures: list[StatusError] = []

        def relay() -> Iterator[Any]:
            try:
                yield from messages
            except StatusError as error:
                # To close the stream would have mindD store the part that it has.
                failures.append(error)
                started.result().cancel()

        started.set_result(self._start(call, relay(), metadata))
        try:
            return self._result(started.result())
        except StatusError as error:
            raise failures[0] if failures else error from None

    def _status_of(self, error: Any) -> StatusError:
        code = error.code()
        if code is StatusCode.UNAUTHENTICATED:  # A fresh token would not help the caller.
            return StatusError(StatusCode.UNAVAILABLE, f"guard: {OWN_TOKEN_REFUSED}")
        if code is StatusCode.UNAVAILABLE:
            self._on_outage()  # What comes back may be configured differently.
            return StatusError(code, "guard: mindD is unavailable; the guard's log says why")
        return StatusError(code, error.details() or "")


def _in_larger_chunks(replies: Iterator[artifact.GetResponse]) -> Iterator[artifact.GetResponse]:
    """mindD sends 64 KiB at a time, and a message costs far more than its bytes do."""
    pieces: list[bytes] = []
    size = 0
    for reply in replies:
        if not reply.HasField("chunk"):
            yield reply
            continue
        pieces.append(reply.chunk.data)
        size += len(pieces[-1])
        if size >= _CHUNK_BYTES:
            yield _joined(pieces)
            pieces, size = [], 0
    if pieces:
        yield _joined(pieces)


def _joined(pieces: list[bytes]) -> artifact.GetResponse:
    reply = artifact.GetResponse()
    reply.chunk.data = b"".join(pieces)
    return reply


def _trace_context(call: Call) -> _Metadata:
    headers = ((name, call.headers.get(name, "")) for name in _TRACE_HEADERS)
    # An HTTP caller can send what gRPC cannot carry, and mindD limits a call's headers.
    return [(n, v) for n, v in headers if 0 < len(v) <= 512 and v.isascii() and v.isprintable()]
