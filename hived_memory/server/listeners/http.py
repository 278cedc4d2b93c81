"""A small HTTP/1.1 server: a thread per connection, keep-alive, streamed bodies and draining."""

import re
import select
import selectors
import socket
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Generic, TypeVar

from grpc import StatusCode

from hived_memory.server.call import Ending, StatusError
from hived_memory.server.listeners.common import bind, dialable

CONNECTIONS = 4096
CONNECTIONS_PER_HOST = 1024
_SILENCE_SECONDS = 120
_POLL_SECONDS = 0.05
_READ_BYTES = 1024 * 1024
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)  # Only Linux tells the two apart.
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})(;.*)?\r\n")

App = TypeVar("App")


class HttpListener(Generic[App]):
    def __init__(
        self,
        app: App,
        handler: "type[HttpHandler[App]]",
        *,
        address: str,
        key: str,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.app = app
        self.is_draining = False
        self._handler = handler
        self._tls = tls
        self._socket = bind(address, key)
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{dialable(address, self.port)}"
        self._changed = threading.Condition()
        self._connections: set[socket.socket] = set()
        self._hosts: Counter[str] = Counter()
        self._calls: dict[socket.socket, tuple[Ending, float | None]] = {}
        self._wake, self._woken = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept_until_woken, name="http", daemon=True)
        self._acceptor.start()

    def stop(self, grace: float) -> None:
        """Refuses new connections, gives open calls `grace` seconds, then cuts what is left."""
        self.is_draining = True
        self._wake.close()
        self._acceptor.join()
        with self._changed:
            self._changed.wait_for(lambda: not self._calls, grace)
            for connection in self._connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
            for ending, _ in self._calls.values():
                ending.end(StatusError(StatusCode.UNAVAILABLE, "the server is shutting down"))
            self._changed.wait_for(lambda: not self._connections, 5)

    @contextmanager
    def call_on(self, connection: socket.socket, deadline: float | None) -> Iterator[Ending]:
        """Ends the call if its caller hangs up or its deadline passes."""
        ending = Ending()
        with self._changed:
            self._calls[connection] = ending, deadline
        try:
            yield ending
        finally:
            ending.end()
            with self._changed:
                del self._calls[connection]
                self._changed.notify_all()

    def _accept_until_woken(self) -> None:
        with self._socket, self._woken, selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._woken, selectors.EVENT_READ)
            next_sweep = 0.0
            while not self.is_draining:
                if selector.select(_POLL_SECONDS):
                    self._accept()
                if (now := time.monotonic()) >= next_sweep:
                    next_sweep = now + _POLL_SECONDS
                    self._end_abandoned_calls(now)

    def _accept(self) -> None:
        try:
            connection, (host, *_) = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # Out of descriptors, most likely; the queue keeps the connection.
            time.sleep(_POLL_SECONDS)
            return
        with self._changed:
            if len(self._connections) >= CONNECTIONS or self._hosts[host] >= CONNECTIONS_PER_HOST:
                connection.close()
                return
            if self._tls:
                try:
                    connection = self._tls.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
                except OSError:
                    return
            self._connections.add(connection)
            self._hosts[host] += 1
        try:
            threading.Thread(target=self._serve, args=(connection, host), daemon=True).start()
        except RuntimeError:  # Out of threads. Those that exist go on serving.
            self._hang_up(connection, host)

    def _serve(self, connection: socket.socket, host: str) -> None:
        try:
            with suppress(OSError):
                self._handler(connection, (host, 0), self)  # type: ignore[arg-type]
        finally:
            self._hang_up(connection, host)

    def _hang_up(self, connection: socket.socket, host: str) -> None:
        with self._changed:
            self._connections.remove(connection)
            self._hosts -= Counter([host])
            connection.close()
            self._changed.notify_all()

    def _end_abandoned_calls(self, now: float) -> None:
        with self._changed:
            for connection, (ending, deadline) in self._calls.items():
                if deadline is not None and now >= deadline:
                    ending.end(deadline_exceeded())
                elif _has_hung_up(connection):
                    ending.end(StatusError(StatusCode.CANCELLED, "context canceled"))


def deadline_exceeded() -> StatusError:
    return StatusError(StatusCode.DEADLINE_EXCEEDED, "context deadline exceeded")


def _has_hung_up(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, _HUNG_UP)
    return bool(poll.poll(0))


def _shared(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The guard relays an upload from a second thread, which may still be reading when it fails."""
    lock = threading.Lock()

    def next_piece() -> bytes:
        with lock:
            return next(pieces, b"")

    return iter(next_piece, b"")


class HttpHandler(BaseHTTPRequestHandler, ABC, Generic[App]):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _SILENCE_SECONDS
    server: HttpListener[App]  # type: ignore[assignment]

    @abstractmethod
    def answer(self) -> None:
        """Replies to the request in `command`, `route`, `headers` and `body`."""

    def _dispatch(self) -> None:
        self.app = self.server.app
        self.route = self.path.partition("?")[0]
        self.body = _shared(self._read_body())
        self.answer()
        # Closing on unread bytes would reset the connection, and could lose the reply.
        with suppress(StatusError):
            give_up_at = time.monotonic() + 5
            for _ in self.body:
                if time.monotonic() > give_up_at:
                    self.close_connection = True
                    break

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _dispatch

    def log_message(self, format: str, *args: Any) -> None:
        """The chain writes the access log."""

    def reply(
        self, status: int, body: bytes, content_type: str, headers: Mapping[str, str] = {}
    ) -> None:
        head = self.head(status, content_type, {"Content-Length": str(len(body)), **headers})
        self.wfile.write(head if self.command == "HEAD" else head + body)

    def head(self, status: int, content_type: str, headers: Mapping[str, str]) -> bytes:
        self.close_connection |= self.server.is_draining
        lines = [
            f"HTTP/1.1 {status} {self.responses.get(status, ('',))[0]}",
            f"Content-Type: {content_type}",
            *(f"{name}: {value}" for name, value in headers.items()),
            *(["Connection: close"] if self.close_connection else []),
            "\r\n",
        ]
        return "\r\n".join(lines).encode()

    def _read_body(self) -> Iterator[bytes]:
        """The body in pieces. It ends only where the caller ended it, and raises otherwise."""
        try:
            if "Transfer-Encoding" not in self.headers:
                yield from self._read_exactly(int(self.headers.get("Content-Length", 0)))
                return
            if self.headers["Transfer-Encoding"].lower() != "chunked":
                raise ValueError
            while size := self._read_chunk_size():
                yield from self._read_exactly(size)
                if self.rfile.read(2) != b"\r\n":
                    raise ValueError
            while self.rfile.readline(8192).strip():
                pass  # trailers
        except (OSError, ValueError):
            self.close_connection = True
            raise StatusError(StatusCode.INVALID_ARGUMENT, "unexpected EOF") from None

    def _read_chunk_size(self) -> int:
        if not (match := _CHUNK_SIZE.fullmatch(self.rfile.readline(8192))):
            raise ValueError
        return int(match[1], 16)

    def _read_exactly(self, size: int) -> Iterator[bytes]:
        while size:
            if size < 0 or not (piece := self.rfile.read(min(size, _READ_BYTES))):
                raise ValueError
            size -= len(piece)
            yield piece
