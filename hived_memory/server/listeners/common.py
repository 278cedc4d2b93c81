"""What both listeners need: the chain behind them, a port, and mindD's size limit."""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from hived_memory.errors import ConfigError
from hived_memory.rpcs import MAX_MESSAGE_BYTES
from hived_memory.server.call import Call, StatusError
from hived_memory.server.config import split_address


class Service(Protocol):
    def answer(self, call: Call, read: Callable[[], Any]) -> Any:
        """The reply, or an iterator of replies. `read` receives the request."""

    def without_token(self) -> AbstractContextManager[None]:
        """Around a stream of health or reflection."""


def bind(address: str, key: str, *, shared: bool = False) -> socket.socket:
    """A listening socket, or an error that names the config key."""
    host, port = split_address(address)
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server(
            (host.strip("[]"), port),
            family=family,
            backlog=1024,
            dualstack_ipv6=both,
            reuse_port=shared,
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = "it is already in use; stop what listens there, or choose another address"
        else:
            problem = (
                os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
            )
        raise ConfigError(f"cannot listen on {address} ({key}): {problem}") from None


def dialable(address: str, port: int) -> str:
    """Where a client on this machine finds a listener."""
    host = split_address(address)[0]
    return f"{'127.0.0.1' if host in ('', '0.0.0.0', '[::]') else host}:{port}"


def check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise StatusError(
            "RESOURCE_EXHAUSTED",
            f"grpc: received message larger than max ({size} vs. {MAX_MESSAGE_BYTES})",
        )
