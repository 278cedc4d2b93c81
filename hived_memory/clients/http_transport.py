"""mindD's JSON-over-HTTP gateway, for Cells that cannot speak gRPC."""

import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, suppress
from functools import cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import grpc
import httpcore
import msgspec

from hived_memory import errors
from hived_memory.clients import aside, protojson
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import iterate_blocking
from hived_memory.clients.status import NotSentError, translate
from hived_memory.clients.transport import Headers
from hived_memory.rpcs import EPISODIC_TAIL, Reply, Request, Rpc

_Body = bytes | AsyncGenerator[bytes]
_CHUNKED = "transfer-encoding", "chunked"
# A request that names no encoding lets a proxy compress the reply.
_FORMAT = ("content-type", "application/json"), ("accept-encoding", "identity")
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

    result: msgspec.Raw = msgspec.Raw()
    error: _Status | None = None


class _Gateway(ABC):
    """The protocol. The two subclasses only move bytes.

    They use httpcore, on which httpx is built. What httpx adds, such as cookies and redirects, is
    of no use here, and nearly doubles the client's work for a small call.
    """

    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        self._endpoint = endpoint
        self._settings: dict[str, Any] = {
            "ssl_context": _ssl_context(tls) if tls else None,
            "proxy": _proxy_for(endpoint),
            "max_connections": None,
            "max_keepalive_connections": 20,
            "keepalive_expiry": 5,
        }
        url = urlsplit(str(endpoint))
        host = ":".join(part.encode("idna").decode() for part in url.netloc.split(":"))
        base = f"{url.scheme}://{host}{quote(url.path)}"
        self._url = cache(lambda rpc: httpcore.URL(base + rpc.path))
        self._headers = ("host", host), *_FORMAT

    @abstractmethod
    def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes]]:
        """The HTTP status with each piece of the reply's body, and once more at its end."""

    def _request(
        self, rpc: Rpc[Any, Any], body: Any, headers: Headers, timeout: float
    ) -> httpcore.Request:
        deadline = "grpc-timeout", f"{min(int(timeout * 1000) + 1, 99_999_999)}m"
        framing = ("content-length", str(len(body))) if isinstance(body, bytes) else _CHUNKED
        return httpcore.Request(
            "POST",
            self._url(rpc),
            content=body,
            headers=[*self._headers, *headers, deadline, framing],
            extensions={"timeout": dict.fromkeys(("connect", "read", "write"), timeout)},
        )

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        return await self._unary(rpc, protojson.encode(request), headers, timeout)

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncGenerator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        body = (protojson.encode(request) async for request in requests)
        return await self._unary(rpc, body, headers, timeout)

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply]:
        body, pending = protojson.encode(request), bytearray()
        async with aclosing(self._exchange(rpc, body, headers, timeout)) as pieces:
            async for piece in pieces:
                pending += piece
                if b"\n" in piece:
                    *lines, pending = pending.split(b"\n")
                    for text in filter(None, lines):
                        yield self._result(rpc, text)
        if pending.strip():
            yield self._result(rpc, pending)

    async def _unary(
        self, rpc: Rpc[Request, Reply], body: _Body, headers: Headers, timeout: float
    ) -> Reply:
        text = b"".join([piece async for piece in self._exchange(rpc, body, headers, timeout)])
        return self._reply(rpc, text)

    def _result(self, rpc: Rpc[Request, Reply], text: bytearray) -> Reply:
        try:
            line = msgspec.json.decode(text, type=_Line)
        except msgspec.MsgspecError:
            raise self._foreign_reply(200) from None
        if line.result:
            return self._reply(rpc, line.result)
        raise line.error.error() if line.error else self._foreign_reply(200)

    def _reply(self, rpc: Rpc[Request, Reply], text: bytes | msgspec.Raw) -> Reply:
        try:
            return protojson.decode(text, rpc.reply, ignore_unknown=True)
        except protojson.ParseError:
            raise self._foreign_reply(200) from None

    async def _exchange(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[bytes]:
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
                    if piece and time.monotonic() > deadline:  # A timeout is for each read.
                        raise httpcore.ReadTimeout("")
        except (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError) as error:
            message = f"cannot reach {self._endpoint}: {error}"
            raise NotSentError(message, status="UNAVAILABLE") from None
        except httpcore.TimeoutException:
            message = f"{self._endpoint} did not answer in time"
            raise errors.UnavailableError(message, status="DEADLINE_EXCEEDED") from None
        except (httpcore.NetworkError, httpcore.ProtocolError, ssl.SSLError) as error:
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
        self._pool = httpcore.ConnectionPool(**self._settings)
        self._streams: set[httpcore.Response] = set()

    async def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes]]:
        def exchange(content: bytes | Iterator[bytes]) -> Generator[tuple[int, bytes]]:
            request = self._request(rpc, content, headers, timeout)
            response = self._pool.handle_request(request)
            try:
                self._streams.add(response)
                for piece in response.iter_stream():
                    yield response.status, piece
            finally:
                self._streams.discard(response)
                response.close()
            yield response.status, b""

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
        aside.call(self._pool.close)


class AsyncHttp(_Gateway):
    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        super().__init__(endpoint, tls)
        self._pool = httpcore.AsyncConnectionPool(**self._settings)

    async def _post(
        self, rpc: Rpc[Any, Any], body: _Body, headers: Headers, timeout: float
    ) -> AsyncGenerator[tuple[int, bytes]]:
        response = await self._pool.handle_async_request(self._request(rpc, body, headers, timeout))
        async with aclosing(response):
            async for piece in response.aiter_stream():
                yield response.status, piece
        yield response.status, b""

    async def close(self) -> None:
        await self._pool.aclose()


def _proxy_for(endpoint: Endpoint) -> httpcore.Proxy | None:
    if endpoint.is_local or proxy_bypass(endpoint.address.partition("/")[0]):
        return None
    proxies = getproxies()
    if not (proxy := proxies.get(endpoint.scheme) or proxies.get("all")):
        return None
    problem = "is not a URL such as http://proxy:3128; correct it"
    with suppress(ValueError, TypeError):
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme.startswith("socks5") and not find_spec("socksio"):
            problem = "is a SOCKS proxy; install socksio"
        elif url.hostname and url.scheme in ("http", "https", "socks5", "socks5h"):
            auth = unquote_to_bytes(url.username or ""), unquote_to_bytes(url.password or "")
            return httpcore.Proxy(url.geturl(), auth if any(auth) else None)
    variable = f"{endpoint.scheme if proxies.get(endpoint.scheme) else 'all'}_proxy".upper()
    raise errors.ConfigError(f"{variable} {problem}, or add the endpoint's host to NO_PROXY")


def _ssl_context(tls: TLS) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except ssl.SSLError as error:
        raise errors.ConfigError(f"the TLS files must be matching PEM files: {error}") from None
    return context
