"""mindD's JSON-over-HTTP gateway, for Cells that cannot speak gRPC."""

import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, suppress
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import grpc
import httpx
import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from hived_memory import errors
from hived_memory.clients import aside, protojson
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import iterate_blocking
from hived_memory.clients.status import NotSentError, translate
from hived_memory.clients.transport import Headers
from hived_memory.rpcs import EPISODIC_TAIL, Reply, Request, Rpc

_Body = bytes | AsyncGenerator[bytes, None]
_JSON = "content-type", "application/json"
_STATUS_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


class _Status(msgspec.Struct):
    code: int
    message: str = ""

    def error(self) -> errors.HivedMemoryError:
        if self.message == "Not Found":  # A missing route, not a missing record.
            return translate("UNIMPLEMENTED", "the HTTP gateway has no route for this call")
        return translate(_STATUS_NAMES.get(self.code, "UNKNOWN"), self.message)


class _Line(msgspec.Struct):
    """One line of a streamed reply."""

    result: dict[str, Any] | None = None
    error: _Status | None = None


class _Gateway(ABC):
    """The protocol. The two subclasses only move bytes.

    They use httpx's transports without a client, whose cookies, redirects and merging of defaults
    are of no use here, and take a fifth of a small call's time.
    """

    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        self._endpoint = endpoint
        self._settings: dict[str, Any] = {
            "verify": _ssl_context(tls),
            "proxy": _proxy_for(endpoint),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
        }
        self._url = cache(lambda rpc: httpx.URL(f"{endpoint}{rpc.path}"))

    @abstractmethod
    def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        """The HTTP status with each piece of the reply's body, and once more at its end."""

    def _request(
        self, rpc: Rpc[Any, Any], body: Any, headers: Headers, timeout: float
    ) -> httpx.Request:
        milliseconds = min(int(timeout * 1000) + 1, 99_999_999)
        return httpx.Request(
            "POST",
            self._url(rpc),
            content=body,
            headers=[*headers, _JSON, ("grpc-timeout", f"{milliseconds}m")],
            extensions={"timeout": httpx.Timeout(timeout).as_dict()},
        )

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        return await self._unary(rpc, _encode(request), headers, timeout)

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncGenerator[Request, None],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        body = (_encode(request) async for request in requests)
        return await self._unary(rpc, body, headers, timeout)

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply, None]:
        pending = bytearray()
        async with aclosing(self._exchange(rpc, _encode(request), headers, timeout)) as pieces:
            async for piece in pieces:
                # Not iter_lines(), which would also split at a U+2028 inside a string.
                whole, newline, rest = piece.rpartition(b"\n")
                if newline:
                    for text in filter(None, (pending + whole).split(b"\n")):
                        yield self._result(rpc, text)
                    pending.clear()
                pending += rest
        if pending.strip():
            yield self._result(rpc, pending)

    async def _unary(
        self, rpc: Rpc[Request, Reply], body: _Body, headers: Headers, timeout: float
    ) -> Reply:
        text = b"".join([piece async for piece in self._exchange(rpc, body, headers, timeout)])
        try:
            return _decode(rpc, msgspec.json.decode(text, type=dict[str, Any]))
        except (msgspec.MsgspecError, json_format.ParseError):
            raise self._foreign_reply(200) from None

    def _result(self, rpc: Rpc[Request, Reply], text: bytearray) -> Reply:
        try:
            line = msgspec.json.decode(text, type=_Line)
            if line.result is not None:
                return _decode(rpc, line.result)
        except (msgspec.MsgspecError, json_format.ParseError):
            raise self._foreign_reply(200) from None
        raise line.error.error() if line.error else self._foreign_reply(200)

    async def _exchange(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[bytes, None]:
        """The body of a 200, piece by piece. Anything else is raised."""
        deadline = time.monotonic() + timeout
        refusal = b""
        try:
            async with aclosing(self._post(rpc, body, headers, timeout)) as pieces:
                async for status, piece in pieces:
                    if status == 200:
                        yield piece
                    elif not piece or len(refusal := refusal + piece) > 65_536:
                        raise self._refusal(status, refusal)
                    if piece and time.monotonic() > deadline:  # httpx times each read alone.
                        raise httpx.ReadTimeout("")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            message = f"cannot reach {self._endpoint}: {error}"
            raise NotSentError(message, status="UNAVAILABLE") from None
        except httpx.TimeoutException:
            message = f"{self._endpoint} did not answer in time"
            raise errors.UnavailableError(message, status="DEADLINE_EXCEEDED") from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            message = f"the HTTP exchange with {self._endpoint} broke off ({type(error).__name__})"
            raise errors.UnavailableError(message, status="UNAVAILABLE") from None

    def _refusal(self, http_status: int, body: bytes) -> errors.HivedMemoryError:
        # The code in the body decides: a version conflict, for one, comes as a 400.
        try:
            line = msgspec.json.decode(body, type=_Line)
            return (line.error or msgspec.json.decode(body, type=_Status)).error()
        except msgspec.MsgspecError:
            return self._foreign_reply(http_status)

    def _foreign_reply(self, http_status: int) -> errors.HivedMemoryError:
        """For a reply that is not the gateway's, such as a proxy's page. Its text is left out."""
        kind: type[errors.HivedMemoryError] = errors.ConfigError
        if http_status >= 500 or http_status in (200, 408):
            kind = errors.UnavailableError
        kind = {413: errors.LimitError, 429: errors.RateLimitedError}.get(http_status, kind)
        return kind(
            f"{self._endpoint} answered HTTP {http_status}, but not as mindD's gateway does; "
            "check the endpoint and any proxy in front of it"
        )


class BlockingHttp(_Gateway):
    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        super().__init__(endpoint, tls)
        self._transport = httpx.HTTPTransport(**self._settings)
        self._streams: set[httpx.Response] = set()

    async def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        def exchange(content: bytes | Iterator[bytes]) -> Generator[tuple[int, bytes], None, None]:
            request = self._request(rpc, content, headers, timeout)
            response = self._transport.handle_request(request)
            try:
                self._streams.add(response)
                for piece in response.iter_bytes():
                    yield response.status_code, piece
            finally:
                self._streams.discard(response)
                response.close()
            yield response.status_code, b""

        if isinstance(body, bytes):
            with closing(aside.iterate(exchange(body), may_idle=rpc is EPISODIC_TAIL)) as pieces:
                for piece in pieces:
                    yield piece
        else:
            for piece in aside.feed(iterate_blocking(body), lambda sent: list(exchange(sent))):
                yield piece

    async def close(self) -> None:
        for response in self._streams.copy():  # To close a socket wakes no thread that reads it.
            with suppress(KeyError, OSError):
                stream = response.extensions["network_stream"].get_extra_info("socket")
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        aside.call(self._transport.close)


class AsyncHttp(_Gateway):
    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        super().__init__(endpoint, tls)
        self._transport = httpx.AsyncHTTPTransport(**self._settings)

    async def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        response = await self._transport.handle_async_request(
            self._request(rpc, body, headers, timeout)
        )
        async with aclosing(response):
            async for piece in response.aiter_bytes():
                yield response.status_code, piece
        yield response.status_code, b""

    async def close(self) -> None:
        await self._transport.aclose()


def _encode(request: Message) -> bytes:
    return msgspec.json.encode(json_format.MessageToDict(request))


def _decode(rpc: Rpc[Request, Reply], fields: dict[str, Any]) -> Reply:
    return protojson.parse(fields, rpc.reply(), ignore_unknown=True)


def _proxy_for(endpoint: Endpoint) -> str | None:
    if endpoint.is_local or proxy_bypass(endpoint.address.partition("/")[0]):
        return None
    proxies = getproxies()
    proxy = proxies.get(endpoint.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _ssl_context(tls: TLS | None) -> ssl.SSLContext:
    if tls is None:  # Plain text: spare the time that loading the public authorities takes.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except ssl.SSLError as error:
        raise errors.ConfigError(f"the TLS files must be matching PEM files: {error}") from None
    return context
