"""mindD's JSON-over-HTTP gateway: POST /<service>/<method>."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.server.call import Call, Ending, StatusError
from hived_memory.server.listeners import json_messages
from hived_memory.server.listeners.common import Service
from hived_memory.server.listeners.http import Exchange
from hived_memory.server.listeners.pool import out_of_threads

_ROUTES = {rpc.path: rpc for rpc in rpcs.ALL if rpc.block != "admin"}
_JSON = {"content-type": "application/json"}
_FORWARDED = (rpcs.TOKEN_HEADER, rpcs.WAIT_HEADER, rpcs.WATCH_HEADER, "traceparent", "tracestate")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}


def answer(service: Service, exchange: Exchange) -> None:
    try:
        if not (rpc := _ROUTES.get(exchange.path)):
            raise StatusError(StatusCode.NOT_FOUND, "Not Found")
        if exchange.method != "POST":
            raise StatusError(StatusCode.UNIMPLEMENTED, "Method Not Allowed")
        if exchange.is_overflow:
            raise out_of_threads()
        call = _call(rpc, exchange)
        read = partial(_read, call, exchange)
        if rpc.streams:
            _stream(exchange, partial(service.answer, call, read))
        else:
            exchange.reply(200, json_messages.to_json(service.answer(call, read)), _JSON)
    except StatusError as raised:
        error, headers = exchange.ending.error or raised, dict(_JSON)
        if error.code is StatusCode.UNAUTHENTICATED:
            headers["www-authenticate"] = re.sub(r"[^ -~]", "?", error.message[:1000]).strip()
        exchange.reply(_HTTP_STATUS.get(error.code, 500), _status(error), headers)


def _call(rpc: rpcs.Rpc[Any, Any], exchange: Exchange) -> Call:
    metadata = {
        name.removeprefix("grpc-metadata-"): value
        for name, value in exchange.headers.items()
        if name in _FORWARDED or name.startswith("grpc-metadata-")
    }
    if (timeout := exchange.headers.get("grpc-timeout")) is None:
        return Call(rpc, metadata, lambda: None, exchange.ending.add)
    if not (match := _TIMEOUT.fullmatch(timeout)):
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"invalid grpc-timeout: {timeout[:20]}")
    deadline = time.monotonic() + int(match[1]) * _SECONDS[match[2]]
    if rpc.streams or rpc.uploads or rpc is rpcs.LEASE_ACQUIRE:  # The rest pass their deadline on.
        exchange.end_at(deadline, _deadline_exceeded())
    return Call(rpc, metadata, lambda: max(deadline - time.monotonic(), 0), exchange.ending.add)


def _read(call: Call, exchange: Exchange) -> Any:
    kind = call.rpc.request
    request: Any
    if call.rpc.uploads:
        request = _until_ended(exchange.ending, json_messages.read_many(kind, exchange.body()))
    else:
        request = json_messages.read_one(kind, exchange.body())
    if call.time_remaining() == 0:
        raise _deadline_exceeded()
    return request


def _stream(exchange: Exchange, replies: Callable[[], Iterator[Any]]) -> None:
    """One line per result. The head waits for the first, whose error sets the status."""
    has_begun, status, last = False, 200, b""
    try:
        for reply in _until_ended(exchange.ending, replies()):
            line = b'{"result":%b}\n' % json_messages.to_json(reply)
            if not has_begun:
                exchange.begin(200, _JSON)
            has_begun = True
            exchange.write(line)
    except StatusError as raised:
        error = exchange.ending.error or raised
        status, last = _HTTP_STATUS.get(error.code, 500), b'{"error":%b}\n' % _status(error)
    if has_begun:
        exchange.finish(last)
    else:
        exchange.reply(status, last, _JSON)


def _deadline_exceeded() -> StatusError:
    return StatusError(StatusCode.DEADLINE_EXCEEDED, "context deadline exceeded")


def _until_ended(ending: Ending, messages: Iterator[Any]) -> Iterator[Any]:
    """A stream that was cut short must not pass for a whole one."""
    for message in messages:
        if ending.error:
            break
        yield message
    if ending.error:
        raise ending.error


def _status(error: StatusError) -> bytes:
    return msgspec.json.encode({"code": error.code.value[0], "message": error.message})
