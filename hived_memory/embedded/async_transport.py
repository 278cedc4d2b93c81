"""Calls to a data file from asyncio, made on threads so that the loop never waits for the disk."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from hived_memory import errors
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.runtime import on_own_thread
from hived_memory.clients.transport import Headers
from hived_memory.embedded.transport import BrokenUploadError, Deadline, FileTransport, as_sent
from hived_memory.rpcs import Reply, Request, Rpc
from hived_memory.server.call import StatusError

_THREADS = 32
"""For the calls that wait only for the disk. More would be no quicker."""


class AsyncFile(FileTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        # Not the loop's own few threads: the agent's tools may be holding them all.
        self._threads = ThreadPoolExecutor(_THREADS, "hived-memory-file")

    async def _run[T](self, work: Callable[[], T], *, may_idle: bool) -> T:
        return await self._start(work, may_idle=may_idle)

    def _start[T](self, work: Callable[[], T], *, may_idle: bool) -> asyncio.Future[T]:
        if self._user.is_closed:
            raise errors.UsageError("the handle was closed during the call")
        return asyncio.wrap_future(on_own_thread(work) if may_idle else self._threads.submit(work))

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncIterator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        pipe: SimpleQueue[Request | BrokenUploadError | None] = SimpleQueue()
        room, loop = asyncio.Semaphore(2), asyncio.get_running_loop()

        def messages() -> Iterator[Request]:
            while (message := pipe.get()) is not None:
                if isinstance(message, BrokenUploadError):
                    raise message
                loop.call_soon_threadsafe(room.release)
                yield as_sent(message)

        deadline = Deadline(timeout, self._user)
        reply = self._start(lambda: self._handle(rpc, messages(), headers, deadline), may_idle=True)
        reply.add_done_callback(lambda _: room.release())
        try:
            async for request in requests:
                await room.acquire()
                if reply.done():
                    break
                pipe.put(request)
            pipe.put(None)
            return await reply  # type: ignore[no-any-return]
        except StatusError as error:
            raise self._error(error) from None
        finally:
            reply.cancel()
            pipe.put(BrokenUploadError())  # Read only if the end was never sent.

    async def close(self) -> None:
        closed = self._start(self._close, may_idle=False)
        self._threads.shutdown(wait=False)
        await asyncio.shield(closed)
