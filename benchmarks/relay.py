"""A TCP relay that adds round-trip time, in a process of its own."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def relay(endpoint: str, round_trip: float) -> Iterator[str]:
    """An endpoint that is `round_trip` seconds further away than this gRPC one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, str(Path(__file__)), endpoint, str(round_trip / 2)]
        with subprocess.Popen(command, stdin=listener.fileno()) as process:
            try:
                yield f"127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await source.read(1 << 20):
            loop.call_later(delay, sink.write, data)
    loop.call_later(delay, sink.close)


async def _serve(endpoint: str, delay: float) -> None:
    async def link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, _, port = endpoint.rpartition(":")
        far_reader, far_writer = await (
            asyncio.open_unix_connection(port)
            if host == "unix"
            else asyncio.open_connection(host, port)
        )
        await asyncio.gather(_pump(reader, far_writer, delay), _pump(far_reader, writer, delay))

    server = await asyncio.start_server(link, sock=socket.socket(fileno=sys.stdin.fileno()))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], float(sys.argv[2])))
