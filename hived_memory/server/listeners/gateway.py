"""mindD's JSON-over-HTTP gateway: POST /<service>/<method>."""

import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.server.call import Call, Ending, StatusError
from hived_memory.server.listeners import json_messages
from hived_memory.server.listeners.common import Service
from hived_memory.server.listeners.http import HttpHandler, deadline_exceeded

_ROUTES = {rpc.path: rpc for rpc in rpcs.ALL if rpc.block != "admin"}
_JSON = "application/json"
_FORWARDED = (rpcs.TOKEN_HEADER, "traceparent", "tracestate")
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


class Gateway(HttpHandler[Service]):
    def answer(self) -> None:
        try:
            if not (rpc := _ROUTES.get(self.route)):
                raise StatusError(StatusCode.NOT_FOUND, "Not Found")
            if self.command != "POST":
                raise StatusError(StatusCode.UNIMPLEMENTED, "Method Not Allowed")
            deadline = self._deadline()
        except StatusError as error:
            self._refuse(error)
            return

        def time_remaining() -> float | None:
            return None if deadline is None else max(deadline - time.monotonic(), 0)

        with self.server.call_on(self.connection, deadline) as ending:
            call, seat = Call(rpc, self._metadata(), time_remaining, ending.add), None
            try:
                seat = self.app.admit(call)
                self._serve(call, ending)
            except StatusError as error:
                self._refuse(ending.error or error)
            finally:
                self.app.release(seat)

    def _serve(self, call: Call, ending: Ending) -> None:
        rpc = call.rpc
        request: Any
        if rpc.uploads:
            request = _until_ended(ending, json_messages.read_many(rpc.request, self.body))
        else:
            request = json_messages.read_one(rpc.request, self.body)
        if call.time_remaining() == 0:
            raise deadline_exceeded()
        if rpc.streams:
            self._stream(call, request, ending)
        else:
            reply = json_messages.to_json(self.app.handle(call, request))
            self.reply(200, msgspec.json.encode(reply), _JSON)

    def _stream(self, call: Call, request: Any, ending: Ending) -> None:
        """One line per result. The head waits for the first, whose error sets the status."""
        has_begun = False
        try:
            for reply in _until_ended(ending, self.app.handle(call, request)):
                line = _chunk({"result": json_messages.to_json(reply)})
                self.wfile.write(line if has_begun else self._stream_head(200) + line)
                has_begun = True
            status, last = 200, b""
        except StatusError as raised:
            error = ending.error or raised
            status, last = _HTTP_STATUS.get(error.code, 500), _chunk({"error": _status(error)})
        self.wfile.write((b"" if has_begun else self._stream_head(status)) + last + b"0\r\n\r\n")

    def _stream_head(self, status: int) -> bytes:
        return self.head(status, _JSON, {"Transfer-Encoding": "chunked"})

    def _refuse(self, error: StatusError) -> None:
        headers = {}
        if error.code is StatusCode.UNAUTHENTICATED:
            headers["WWW-Authenticate"] = re.sub(r"[^ -~]", "?", error.message[:1000])
        body = msgspec.json.encode(_status(error))
        self.reply(_HTTP_STATUS.get(error.code, 500), body, _JSON, headers)

    def _deadline(self) -> float | None:
        if (timeout := self.headers.get("Grpc-Timeout")) is None:
            return None
        if not (match := _TIMEOUT.fullmatch(timeout.strip())):
            raise StatusError(StatusCode.INVALID_ARGUMENT, f"invalid grpc-timeout: {timeout[:20]}")
        return time.monotonic() + int(match[1]) * _SECONDS[match[2]]

    def _metadata(self) -> dict[str, str]:
        metadata: dict[str, str] = {}
        for name, value in self.headers.items():
            name = name.lower()
            if name in _FORWARDED or name.startswith("grpc-metadata-"):
                metadata.setdefault(name.removeprefix("grpc-metadata-"), value)
        return metadata


def _until_ended(ending: Ending, messages: Iterator[Any]) -> Iterator[Any]:
    """A stream that was cut short must not pass for a whole one."""
    for message in messages:
        if ending.error:
            break
        yield message
    if ending.error:
        raise ending.error


def _status(error: StatusError) -> dict[str, Any]:
    return {"code": error.code.value[0], "message": error.message}


def _chunk(line: Any) -> bytes:
    text = msgspec.json.encode(line)
    return b"%x\r\n%b\n\r\n" % (len(text) + 1, text)
