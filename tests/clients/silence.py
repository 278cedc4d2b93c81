"""A TCP proxy whose open connections can go silent, with no reset."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, endpoint):
        scheme, separator, address = endpoint.rpartition("://")
        self._target = "127.0.0.1", int(address.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"{scheme}{separator}127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self._silent = set()
        self.open = set()
        """The connections that their clients have not closed."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def silence(self):
        self._silent.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += client, server
                self.open.add(client)
                for ends in (client, server), (server, client):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if source not in self._silent:
                    sink.sendall(data)
        self.open.discard(source)
