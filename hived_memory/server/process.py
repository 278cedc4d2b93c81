"""Runs a server as a process: SIGHUP reloads it, and SIGTERM or SIGINT drains it."""

import gc
import signal
import socket
from collections.abc import Callable

import grpc

from hived_memory.errors import HivedMemoryError
from hived_memory.server.base import Server
from hived_memory.server.config import Config
from hived_memory.server.log import ERROR, INFO


def serve(server: Server, load: Callable[[], Config], on_serving: Callable[[], None]) -> None:
    """Returns once the server has drained. `load` gives the config for a reload."""
    # The kernel may hand a signal to any of grpcio's threads; the socket wakes this one even so.
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    # grpcio wakes each waiting call ten times a second, so that a main thread can see signals.
    # None waits in ours, and 2,000 idle Tails would keep a core busy. There is no public setting.
    vars(grpc)["_common"].MAXIMUM_WAIT_TIMEOUT = 5.0

    with signals, sender, server:
        addresses = {
            "grpc": server.endpoint,
            "unix": server.unix_endpoint,
            "http": server.http_endpoint,
            "metrics": server.metrics_url,
        }
        server.log.write(INFO, "serving", **{kind: at for kind, at in addresses.items() if at})
        gc.freeze()  # What the imports made lives for ever, so spare each collection the walk.
        on_serving()
        while signals.recv(1)[0] == signal.SIGHUP:
            try:
                server.reload(load())
            except HivedMemoryError as error:
                server.log.write(ERROR, "reload refused, and nothing changed", error=str(error))
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.
        server.log.write(INFO, "draining")
        server.stop(server.config.server.shutdown_timeout)
