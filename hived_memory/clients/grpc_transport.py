"""gRPC over TCP, TLS or a Unix socket, blocking and on asyncio."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote

import grpc
lazy from grpc.experimental import gevent

from hived_memory.clients import aside
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import iterate_blocking
from hived_memory.clients.status import NotSentError, translate
from hived_memory.clients.transport import Headers
from hived_memory.errors import HivedMemoryError, UnavailableError, UsageError
from hived_memory.rpcs import EPISODIC_TAIL, Reply, Request, Rpc

type _Option = tuple[str, int | str]


def window(size: int) -> tuple[_Option, ...]:
    """Left to tune itself, gRPC can buffer hundreds of megabytes of a stream on a busy machine."""
    return ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", size)


# No keepalive: mindD hangs up on clients that ping, and every call has a deadline anyway.
_OPTIONS: tuple[_Option, ...] = (
    *window(8 * 1024 * 1024),
    ("grpc.enable_retries", 0),  # Some writes must be sent at most once.
    ("grpc.max_receive_message_length", 256 * 1024 * 1024),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 700),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # Or a new handle would inherit an old one's backoff.
)
_ASYNC_FAILURES = (grpc.RpcError, grpc.aio.UsageError, asyncio.CancelledError)
_UNCONNECTED = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")


def prepare_process() -> None:
    """Call this before making a channel or a server."""
    if _prepare_once() != os.getpid():
        raise UsageError(
            "gRPC was in use before this process forked, and can hang in the child; "
            "start children with multiprocessing's 'spawn' method"
        )


@cache
def _prepare_once() -> int:
    """Returns the id of the process that it prepared."""
    # Its fork handlers can deadlock a busy parent and abort the child, and we refuse calls there.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # grpcio cancels an upload whose messages raise, and would log it. The caller knows already.
    logging.getLogger("grpc._channel").addFilter(
        lambda record: not (record.exc_info and record.exc_info[0] is aside.BrokenOffError)
    )
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):  # Or one call would block every greenlet.
        gevent.init_gevent()
    return os.getpid()


def open_channel(api: ModuleType, endpoint: Endpoint, tls: TLS | None, *more: _Option) -> Any:
    """A channel of `grpc` or `grpc.aio`."""
    prepare_process()
    target, options = f"dns:///{endpoint.address}", [*dict([*_OPTIONS, *more]).items()]
    if endpoint.scheme == "unix":
        target = f"unix:{quote(endpoint.address)}"
        options.append(("grpc.default_authority", "localhost"))
    if tls is None:
        return api.insecure_channel(target, options)
    paths = tls.ca_file, tls.key_file, tls.cert_file
    pems = (Path(path).read_bytes() if path else None for path in paths)
    return api.secure_channel(target, grpc.ssl_channel_credentials(*pems), options)


def bind(channel: Any, rpc: Rpc[Any, Any]) -> Any:
    shape = "stream_unary" if rpc.uploads else "unary_stream" if rpc.streams else "unary_unary"
    return getattr(channel, shape)(rpc.path, rpc.request.SerializeToString, rpc.reply.FromString)


class _Channel:
    """What the blocking and the asyncio transport share."""

    def __init__(self, api: ModuleType, endpoint: Endpoint, tls: TLS | None) -> None:
        proxy = [("grpc.enable_http_proxy", 0)] if endpoint.is_local else []
        self._open = partial(open_channel, api, endpoint, tls, *proxy)
        self._channel = self._open()
        self._method = cache(partial(bind, self._channel))
        self._endpoint = endpoint

    def _error(self, error: Any) -> HivedMemoryError:
        error.__traceback__ = None  # It holds the call, which keeps a closed channel's socket open.
        if isinstance(error, ValueError | grpc.aio.UsageError | asyncio.CancelledError):
            return UsageError("the handle was closed during the call")
        status, message = error.code().name, error.details() or ""
        if status == "UNAVAILABLE" and message.startswith(_UNCONNECTED):
            return NotSentError(f"cannot reach {self._endpoint}: {message}", status=status)
        if status == "DEADLINE_EXCEEDED":
            return UnavailableError(f"{self._endpoint} did not answer in time", status=status)
        return translate(status, message)


class BlockingGrpc(_Channel):
    """Streams run aside. For a plain call that costs too much, so the main thread makes those on
    a channel that no other thread uses, and that it replaces after an interrupt.
    """

    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        super().__init__(grpc, endpoint, tls)
        self._main_channel = self._open()
        self._main_method = cache(partial(bind, self._main_channel))

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        is_main = aside.can_be_interrupted()
        try:
            method = self._main_method(rpc) if is_main else self._method(rpc)
            return method(request, timeout, headers)  # type: ignore[no-any-return]
        except (grpc.RpcError, ValueError) as error:
            raise self._error(error) from None
        except BaseException:
            if is_main:
                self._replace_main_channel()
            raise

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply]:
        def receive() -> Generator[Reply]:
            try:
                call = self._method(rpc)(request, timeout, headers)
                try:
                    yield from call
                finally:
                    call.cancel()
            except (grpc.RpcError, ValueError) as error:
                raise self._error(error) from None

        with closing(aside.iterate(receive(), may_idle=rpc is EPISODIC_TAIL)) as replies:
            for reply in replies:
                yield reply

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncGenerator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        def send(messages: Iterator[Request]) -> Reply:
            try:
                return self._method(rpc)(messages, timeout, headers)  # type: ignore[no-any-return]
            except (grpc.RpcError, ValueError) as error:
                raise self._error(error) from None

        return aside.feed(iterate_blocking(requests), send)

    async def close(self) -> None:
        aside.call(self._channel.close)
        self._main_channel.close()

    def _replace_main_channel(self) -> None:
        """Only this thread can still take the lock that it may have left held, so it closes it."""
        interrupted, fresh = self._main_channel, self._open()
        self._main_channel, self._main_method = fresh, cache(partial(bind, fresh))
        interrupted.close()


class AsyncGrpc(_Channel):
    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        super().__init__(grpc.aio, endpoint, tls)

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        try:
            return await self._method(rpc)(request, timeout=timeout, metadata=headers)  # type: ignore[no-any-return]
        except _ASYNC_FAILURES as error:
            raise self._error_or_cancellation(error) from None

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply]:
        try:
            call = self._method(rpc)(request, timeout=timeout, metadata=headers)
            try:
                while (reply := await call.read()) is not grpc.aio.EOF:
                    yield reply
            finally:
                call.cancel()
                del call  # An error's traceback keeps this frame.
        except _ASYNC_FAILURES as error:
            raise self._error_or_cancellation(error) from None

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncGenerator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        call = self._method(rpc)(timeout=timeout, metadata=headers)
        try:
            # A write fails once the server has answered, and its answer says why.
            with suppress(grpc.RpcError, asyncio.InvalidStateError):
                async for request in requests:
                    await call.write(request)
                await call.done_writing()
            return await call  # type: ignore[no-any-return]
        except _ASYNC_FAILURES as error:
            raise self._error_or_cancellation(error) from None
        finally:
            call.cancel()
            del call  # An error's traceback keeps this frame.

    async def close(self) -> None:
        await self._channel.close()

    def _error_or_cancellation(self, error: BaseException) -> BaseException:
        # Closing the channel cancels its calls, which would pass for a cancellation of their tasks.
        task = asyncio.current_task()
        is_cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
        return error if is_cancelled else self._error(error)
