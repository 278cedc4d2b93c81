"""uvicorn in front of handlers that block, each on a thread of its own."""

import asyncio
import logging
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hived_memory.server.call import Ending, StatusError
from hived_memory.server.listeners.common import dialable
from hived_memory.server.listeners.pool import Pool
from hived_memory.server.shares.limits import THREADS

CONNECTIONS = 4096
CONNECTIONS_PER_HOST = 2048
_SILENCE_SECONDS = 120
_MAX_HEAD_BYTES = 256 * 1024
_SMALL_BODY = 64 * 1024
_MAX_UNSENT_BYTES = 512 * 1024
_UNHEARD = logging.Logger("uvicorn", logging.CRITICAL)  # The chain writes the log.


class Exchange:
    """One request and its reply. All but `run` is for the handler's thread."""

    def __init__(self, scope: Any, receive: Any, send: Any) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        # Reversed, so that the first value of a repeated header counts.
        self.headers = {n.decode(): v.decode("latin-1") for n, v in reversed(scope["headers"])}
        self.ending = Ending()
        """Ends with the reply, or when the caller hangs up."""
        self.is_overflow = False
        self._receive, self._send = receive, send
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[list[dict[str, Any]] | None] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None] | asyncio.TimerHandle] = []
        self._start = b""
        self._has_more = True
        self._unsent_bytes = 0

    async def run(self, pool: Pool, answer: Callable[[Exchange], None]) -> None:
        def work() -> None:
            try:
                self.is_overflow = pool.is_overflow
                answer(self)
            finally:
                self._post(None)

        try:
            is_small = int(self.headers.get("content-length", _SMALL_BODY)) < _SMALL_BODY
            while is_small and self._has_more:  # To read it here spares two changes of thread.
                self._start += await self._read()
            pool.submit(work)
            while messages := await self._outbox.get():
                for message in messages:
                    await self._send(message)
                self._outbox.task_done()
        except StatusError:
            pass  # Nobody is left to tell.
        finally:
            self.ending.end()
            for task in self._tasks:
                task.cancel()

    def body(self) -> Iterator[bytes]:
        """The body in pieces. It ends only where the caller ended it, and raises otherwise."""
        piece = self._start
        while self._has_more:
            ahead = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
            yield piece
            piece = ahead.result()
        yield piece

    def end_at(self, deadline: float, error: StatusError) -> None:
        def arm() -> None:
            timer = self._loop.call_later(deadline - time.monotonic(), self.ending.end, error)
            self._tasks.append(timer)

        self._loop.call_soon_threadsafe(arm)

    def reply(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        head = _head(status, {**headers, "content-length": str(len(body))})
        # The end is sent apart, because that waits until the rest has left.
        self._post([head, _body(body), _body(b"", is_last=True)])

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._post([_head(status, headers)])

    def write(self, piece: bytes) -> None:
        self._post([_body(piece)])
        self._unsent_bytes += len(piece)
        if self._unsent_bytes > _MAX_UNSENT_BYTES:
            asyncio.run_coroutine_threadsafe(self._outbox.join(), self._loop).result()
            self._unsent_bytes = 0

    def finish(self, piece: bytes) -> None:
        self._post([_body(piece, is_last=True)])

    def _post(self, messages: list[dict[str, Any]] | None) -> None:
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, messages)

    async def _read(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise StatusError("INVALID_ARGUMENT", "unexpected EOF")
        if not message["more_body"]:
            self._has_more = False
            self._tasks.append(self._loop.create_task(self._end_on_hang_up()))
        return bytes(message["body"])

    async def _end_on_hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.ending.end(StatusError("CANCELLED", "context canceled"))


def _head(status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": encoded}


def _body(piece: bytes, *, is_last: bool = False) -> dict[str, Any]:
    return {"type": "http.response.body", "body": piece, "more_body": not is_last}


class _Connection(HttpToolsProtocol):
    """Adds the limits that uvicorn leaves to a proxy: on connections, on heads and on silence."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.logger, self.access_log = _UNHEARD, False
        self.head_bytes = 0
        self.heard_at = time.monotonic()
        self._host = self.client and self.client[0]
        self._hosts: Counter[Any] = self.app_state["hosts"]
        self._hosts[self._host] += 1
        if len(self.connections) > CONNECTIONS or self._hosts[self._host] > CONNECTIONS_PER_HOST:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if left := self._hosts.pop(self._host) - 1:
            self._hosts[self._host] = left

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        self.heard_at = time.monotonic()
        self.head_bytes += len(data)
        super().data_received(data)
        if self.head_bytes > _MAX_HEAD_BYTES:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self.head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.head_bytes = 0
        super().on_message_complete()

    def eof_received(self) -> None:
        if self.cycle and self.cycle.more_body and not self.cycle.response_started:
            self.send_400_response("unexpected EOF")

    def resume_writing(self) -> None:
        self.heard_at = time.monotonic()
        super().resume_writing()

    def hang_up_if_silent(self) -> None:
        is_answering = self.cycle and not self.cycle.response_complete
        is_our_wait = self.flow.read_paused or (is_answering and not self.cycle.more_body)
        if is_our_wait and not self.flow.write_paused:
            self.heard_at = time.monotonic()
        if time.monotonic() - self.heard_at > _SILENCE_SECONDS:
            self.transport.abort()


class HttpListener(uvicorn.Server):
    """Serves from when it is made, on an event loop of its own."""

    def __init__(
        self,
        answer: Callable[[Exchange], None],
        listening: socket.socket,
        address: str,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        async def app(scope: Any, receive: Any, send: Any) -> None:
            await Exchange(scope, receive, send).run(self.pool, answer)

        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            backlog=1024,
            timeout_keep_alive=_SILENCE_SECONDS,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self.port: int = listening.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{dialable(address, self.port)}"
        self.pool = Pool(THREADS)
        self._grace: Future[float] = Future()
        self._thread = threading.Thread(target=self.run, args=([listening],), daemon=True)
        self._thread.start()

    def stop(self, grace: float) -> None:
        """Refuses new connections, and gives open calls `grace` seconds."""
        if not self._grace.done():
            self._grace.set_result(grace)

    def close(self) -> None:
        self.stop(0)
        self._thread.join()
        self.pool.shutdown()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.lifespan.state["hosts"] = Counter()
        await super().startup(sockets)

    async def main_loop(self) -> None:
        stopping = asyncio.wrap_future(self._grace)
        while not (await asyncio.wait([stopping], timeout=_SILENCE_SECONDS / 10))[0]:
            for connection in self._connections():
                connection.hang_up_if_silent()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in self._connections():
            connection.shutdown()
        await self._wait_for_calls(self._grace.result())
        for connection in self._connections():
            connection.transport.abort()
        await self._wait_for_calls(5)

    def _connections(self) -> list[_Connection]:
        return [each for each in self.server_state.connections if isinstance(each, _Connection)]

    async def _wait_for_calls(self, seconds: float) -> None:
        with suppress(ValueError):  # There are none.
            await asyncio.wait(self.server_state.tasks, timeout=seconds)
