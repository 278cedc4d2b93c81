"""Runs a server as a process: SIGHUP reloads it, and SIGTERM or SIGINT drains it."""

import ctypes
import gc
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TextIO

import grpc

from hived_memory.errors import HivedMemoryError
from hived_memory.server.base import Server
from hived_memory.server.config import Config
from hived_memory.server.log import ERROR, INFO

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def serve(
    server: Server, load: Callable[[], Config], beside: AbstractContextManager[object]
) -> None:
    """Returns once the server has drained. `beside` lasts while it serves."""
    tune()
    with signals() as received, server:
        with beside:
            addresses = {
                "grpc": server.endpoint,
                "unix": server.unix_endpoint,
                "http": server.http_endpoint,
                "metrics": server.metrics_url,
            }
            server.log.write(INFO, "serving", **{kind: at for kind, at in addresses.items() if at})
            while next(received) == signal.SIGHUP:
                try:
                    server.reload(load())
                except HivedMemoryError as error:
                    server.log.write(ERROR, "reload refused, and nothing changed", error=str(error))
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.
        server.log.write(INFO, "draining")
        server.stop(server.config.server.shutdown_timeout)


@contextmanager
def signals() -> Iterator[Iterator[int]]:
    # The kernel may hand a signal to any of grpcio's threads; the socket wakes this one even so.
    receiver, sender = socket.socketpair()
    with receiver, sender:
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.fileno())
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        try:
            yield iter(lambda: receiver.recv(1)[0], None)
        finally:
            signal.set_wakeup_fd(-1)


def tune() -> None:
    """For a process that does nothing but serve, before it starts a thread."""
    with suppress(AttributeError):  # Only glibc has it.
        mallopt = ctypes.CDLL(None).mallopt
        # It gives each few threads a heap of their own, and each heap keeps the large messages that
        # it has freed: in a flood, that is more memory than all the rest.
        mallopt(_M_ARENA_MAX, 1)
        # The one heap keeps some spare room, or each large message would fault in fresh pages.
        mallopt(_M_MMAP_THRESHOLD, 8 * 1024 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 16 * 1024 * 1024)
    gc.freeze()  # What the imports made lives for ever, so spare each collection the walk.
    # grpcio wakes each thread that waits for a stream ten times a second, so that a main thread can
    # see signals. None waits in ours, and 1,000 idle Tails measured 50% of a core, against 1% with
    # this. It has no public setting, and its experimental SingleThreadedUnaryStream measured 8%.
    vars(grpc)["_common"].MAXIMUM_WAIT_TIMEOUT = 5.0


def log_stream() -> TextIO:
    # Not sys.stderr itself: if nobody reads it, its lock would keep the process from exiting.
    return open(sys.stderr.fileno(), "w", closefd=False)
