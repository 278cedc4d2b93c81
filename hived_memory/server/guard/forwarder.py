"""Passes a call on to mindD, with its deadline and its cancellation, and never a second time."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import grpc
from grpc import StatusCode

from hived_memory import rpcs
from hived_memory._wire import artifact
from hived_memory.server.call import Call, StatusError
from hived_memory.server.guard.tenancy import OWN_TOKEN_REFUSED
from hived_memory.server.guard.upstream import Link, Upstream
from hived_memory.server.listeners.pool import out_of_threads

type _Metadata = list[tuple[str, str]]

_LEAST_SILENCE = 0.1
"""A deadline that is shorter says nothing about the connection."""
_DEADLINE_SLACK = 0.05
_CHUNK_BYTES = 512 * 1024
_FAILURES = (grpc.RpcError, grpc.FutureCancelledError)
_TRACE_HEADERS = ("traceparent", "tracestate")


class Forwarder:
    def __init__(self, upstream: Upstream, on_outage: Callable[[], None]) -> None:
        self._upstream = upstream
        self._on_outage = on_outage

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
        return self._result(call, request, metadata)

    def _result(
        self, call: Call, request: Any, metadata: _Metadata, started: Future[Any] | None = None
    ) -> Any:
        link, since = self._upstream.join(ticket := object()), time.monotonic()
        try:
            upstream = _start(link, call, request, metadata)
            if started:
                started.set_result(upstream)
            reply = upstream.result()
            link.heard_at = time.monotonic()
            return reply
        except _FAILURES as error:
            raise self._status_of(error, call, link, since) from None
        finally:
            link.calls.discard(ticket)

    def _stream(self, call: Call, request: Any, metadata: _Metadata) -> Iterator[Any]:
        link, since = self._upstream.join(ticket := object()), time.monotonic()
        upstream = None
        try:
            for reply in (upstream := _start(link, call, request, metadata)):
                link.heard_at = time.monotonic()
                yield reply
            link.heard_at = time.monotonic()
        except _FAILURES as error:
            raise self._status_of(error, call, link, since) from None
        finally:
            link.calls.discard(ticket)
            if upstream:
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

        try:
            return self._result(call, relay(), metadata, started)
        except StatusError as error:
            raise failures[0] if failures else error from None

    def _status_of(self, error: Any, call: Call, link: Link, since: float) -> StatusError:
        """A failure also tells of the link, and of mindD."""
        if link.heard_at < since < time.monotonic() - _LEAST_SILENCE and _is_overdue(call):
            self._upstream.replace(link)
        if isinstance(error, grpc.FutureCancelledError):
            return StatusError("CANCELLED", "context canceled")
        code = StatusCode.UNAVAILABLE if link.is_closed else error.code()
        if code is StatusCode.UNAUTHENTICATED:  # A fresh token would not help the caller.
            return StatusError("UNAVAILABLE", f"guard: {OWN_TOKEN_REFUSED}")
        if code is StatusCode.UNAVAILABLE:
            self._on_outage()  # What comes back may be configured differently.
            return _unavailable()
        return StatusError(code, error.details() or "")


def _start(link: Link, call: Call, request: Any, metadata: _Metadata) -> Any:
    if link.is_stuck:
        raise out_of_threads()
    try:
        upstream = link.methods[call.rpc](request, call.time_remaining(), metadata)
    except ValueError:  # The link has just been closed.
        raise _unavailable() from None
    except RuntimeError:  # No thread could start, but the request may have left.
        link.is_stuck = True
        raise StatusError("UNAVAILABLE", out_of_threads().message) from None
    call.on_end(upstream.cancel)
    return upstream


def _is_overdue(call: Call) -> bool:
    """The caller's own cancel, at its deadline, can arrive before ours has passed."""
    left = call.time_remaining()
    return left is not None and left < _DEADLINE_SLACK


def _unavailable() -> StatusError:
    return StatusError("UNAVAILABLE", "guard: mindD is unavailable; the guard's log says why")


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
