"""The guard's connection to mindD, replaced when it goes silent.

mindD hangs up on clients that ping, so each connection checks mindD's health instead. It also keeps
a health stream open, which breaks when mindD restarts, and is worth a fifth of a call's time: while
a channel has no call open, grpcio starts a thread for each one that can be cancelled.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
from grpc import StatusCode

from hived_memory import rpcs
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.finalizing import never_finalize
from hived_memory.clients.grpc_transport import bind, open_channel, window

_WATCH_SECONDS = 2
"""Between two checks of mindD's health, and for the answer to one."""
_RETRY_SECONDS = 0.5
_HEALTH = "/grpc.health.v1.Health"
_OPTIONS = (
    *window(1024 * 1024),
    ("grpc.max_receive_message_length", 32 * 1024 * 1024),
    ("grpc.enable_http_proxy", 0),
    ("grpc.lb_policy_name", "round_robin"),
)


class Link:
    """One channel, and what is known of it."""

    def __init__(self, endpoint: Endpoint, tls: TLS | None) -> None:
        self.channel = open_channel(grpc, endpoint, tls, *_OPTIONS)
        self.methods = {rpc: self._method(rpc) for rpc in rpcs.ALL}
        self.calls: set[object] = set()
        self.heard_at = 0.0
        self.watch: Any = None
        self.watcher: threading.Thread | None = None
        """It ends when the health stream does."""
        self.is_closed = False
        self.is_stuck = False
        """grpcio could not start its thread, after which no call on this channel ever ends."""

    def close(self) -> None:
        self.is_closed = True
        if self.is_stuck:
            never_finalize(self.channel)  # Closing it, or collecting it, would wait for its calls.
        else:
            self.channel.close()

    def keep_watching(self) -> threading.Thread:
        if not self.watcher or not self.watcher.is_alive():
            self.watch = self.channel.unary_stream(f"{_HEALTH}/Watch")(b"")
            self.watcher = threading.Thread(target=_read_to_end, args=[self.watch], daemon=True)
            self.watcher.start()
        return self.watcher

    def _method(self, rpc: rpcs.Rpc[Any, Any]) -> Any:
        method = bind(self.channel, rpc)
        return method if rpc.streams else method.future


def _read_to_end(stream: Any) -> None:
    """gRPC tells that a stream has broken only to one who has read all that came before."""
    with suppress(grpc.RpcError, ValueError):
        for _ in stream:
            pass


class Upstream:
    """`report` is told, again and again, whether mindD can be reached."""

    def __init__(self, endpoint: Endpoint, tls: TLS | None, report: Callable[[bool], None]) -> None:
        self._endpoint = endpoint
        self._tls = tls
        self._report = report
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._links: set[Link] = set()
        with self._lock:
            self._connect()

    def join(self, call: object) -> Link:
        """The link for a new call, which must leave its `calls` in the end."""
        if self._link.is_stuck:
            self.replace(self._link)
        with self._lock:
            self._link.calls.add(call)
            return self._link

    def replace(self, link: Link) -> None:
        """Give later calls a new link. This one closes with its last call, or once it is silent."""
        with self._lock, suppress(RuntimeError):  # Without a thread to watch it, try later.
            if link is self._link and not self._closing.is_set():
                self._connect()

    def close(self) -> None:
        with self._lock:
            self._closing.set()
        for link in self._links.copy():
            link.close()

    def _connect(self) -> None:
        link = Link(self._endpoint, self._tls)
        threading.Thread(target=self._watch, args=(link,), name="upstream", daemon=True).start()
        self._links.add(link)
        self._link = link

    def _watch(self, link: Link) -> None:
        with self._lock:
            pass  # Until `_connect` has made it the current link.
        while not self._closing.is_set() and (link is self._link or link.calls):
            if link.is_stuck or self._is_silent(link):
                self.replace(link)
                if link is not self._link:
                    break
                self._closing.wait(_RETRY_SECONDS)
        link.close()
        self._links.discard(link)

    def _is_silent(self, link: Link) -> bool:
        """Checks once, and returns when it is time for the next check."""
        started = time.monotonic()
        try:
            watcher = link.keep_watching()
            link.channel.unary_unary(f"{_HEALTH}/Check")(b"", _WATCH_SECONDS)
            link.heard_at = time.monotonic()
            self._tell(link, is_reachable=True)
            watcher.join(_WATCH_SECONDS)
            if watcher.is_alive():
                return False
            self._tell(link, is_reachable=link.watch.code() is not StatusCode.UNAVAILABLE)
        except grpc.RpcError as error:
            if error.code() is StatusCode.DEADLINE_EXCEEDED:
                is_silent = link.heard_at < started
                self._tell(link, is_reachable=not is_silent)
                return is_silent
            self._tell(link, is_reachable=error.code() is not StatusCode.UNAVAILABLE)
            link.watch.cancel()  # mindD may be shutting down, and would wait for it.
        except RuntimeError:
            link.is_stuck = True
        except ValueError:  # The guard is stopping, and has closed the channel.
            pass
        self._closing.wait(_RETRY_SECONDS)
        return False

    def _tell(self, link: Link, *, is_reachable: bool) -> None:
        if link is self._link and not self._closing.is_set():
            self._report(is_reachable)
