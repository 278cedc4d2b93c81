"""A TCP proxy that cuts, silences and delays connections, and outlives the server behind it."""

import asyncio
from contextlib import suppress


class _Link:
    def __init__(self, *writers):
        self.writers = list(writers)
        self.is_losing_replies = False
        self.lost_replies = False
        self.is_silent = False
        """It forwards nothing more, and tells neither end."""
        self.delay = 0
        self.was_delayed = False

    def abort(self):
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    def __init__(self):
        self.target_port = None
        """None while the server is down: by then its port may be somebody else's."""
        self.links = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.endpoint = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for link in self.links:
            link.abort()
        await asyncio.sleep(0.05)  # Their handlers end by themselves.

    async def _serve(self, from_client, to_client):
        link = _Link(to_client)
        self.links.append(link)
        try:
            with suppress(OSError):
                if self.target_port:
                    from_server, to_server = await asyncio.open_connection(
                        "127.0.0.1", self.target_port
                    )
                    link.writers.append(to_server)
                    await asyncio.gather(
                        _relay(link, from_client, to_server, are_replies=False),
                        _relay(link, from_server, to_client, are_replies=True),
                    )
        finally:
            link.abort()
            self.links.remove(link)


async def _relay(link, reader, writer, *, are_replies):
    with suppress(OSError):
        while (data := await reader.read(256 * 1024)) and not writer.is_closing():
            if link.delay:
                link.was_delayed = True
                await asyncio.sleep(link.delay)
            if link.is_silent or (are_replies and link.is_losing_replies):
                link.lost_replies = True
            else:
                writer.write(data)
                await writer.drain()
    link.abort()


async def cut(links, after):
    """Let requests land but lose their replies for a while, then reset. How many lost some."""
    for link in links:
        link.is_losing_replies = True
    await asyncio.sleep(after)
    for link in links:
        link.abort()
    return sum(link.lost_replies for link in links)
