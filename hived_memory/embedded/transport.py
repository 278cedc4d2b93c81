"""Calls to a data file: on the caller's own stack, or for asyncio on threads beside the loop."""

import asyncio
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from hived_memory import errors, mapping, rpcs
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.runtime import run_blocking
from hived_memory.clients.status import NotSentError, translate
from hived_memory.clients.transport import Headers, Transport
from hived_memory.embedded.engine import User
from hived_memory.grant import read_claims
from hived_memory.rpcs import Reply, Request, Rpc
from hived_memory.server.call import Call, StatusError
from hived_memory.server.stub.database import cause_of, explain
from hived_memory.server.stub.disk import FlushError

T = TypeVar("T")

_WRITES = frozenset(op for ops in mapping.WRITE_OPS.values() for op in ops)
_BATCH_REPLIES = 256
_BATCH_BYTES = 1024 * 1024
_THREADS = 1024
"""Started on demand. Each lease wait holds one."""


def dial(endpoint: Endpoint, *, blocking: bool) -> Transport:
    return (_Blocking if blocking else _Async)(Path(endpoint.address))


class _Deadline:
    """Handlers that wait look at it, so it also ends them when nobody wants their answer."""

    def __init__(self, timeout: float, user: User) -> None:
        self._at = time.monotonic() + timeout
        self._user = user

    def remaining(self) -> float:
        return 0 if self._user.is_closed else max(self._at - time.monotonic(), 0)

    def cut(self) -> None:
        self._at = 0


class _BrokenUploadError(Exception):
    """Carries the source's own error past the backend, which might take it for the disk's."""


class _Embedded(ABC):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._user = User()

    @abstractmethod
    async def _run(self, work: Callable[[], T]) -> T:
        """Do something that waits for the disk."""

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        deadline = _Deadline(timeout, self._user)
        try:
            return await self._run(lambda: self._handle(rpc, _sent(request), headers, deadline))  # type: ignore[no-any-return]
        except StatusError as error:
            raise self._error(error) from None
        finally:
            deadline.cut()

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply, None]:
        deadline = _Deadline(timeout, self._user)
        most = 1 if rpc is rpcs.EPISODIC_TAIL else _BATCH_REPLIES

        def batches() -> Iterator[tuple[list[Reply], bool]]:
            """Some replies, and whether they are the last."""
            batch, size = [], 0
            for reply in self._handle(rpc, _sent(request), headers, deadline):
                batch.append(reply)
                size += reply.ByteSize()
                if len(batch) == most or size >= _BATCH_BYTES:
                    yield batch, False
                    batch, size = [], 0
            yield batch, True

        take, is_last = batches().__next__, False
        try:
            while not is_last:
                batch, is_last = await self._run(take)
                for reply in batch:
                    yield reply
        except StatusError as error:
            raise self._error(error) from None
        finally:
            deadline.cut()
            del take  # It may hold an artifact's file open, and a traceback keeps this frame.

    def _handle(self, rpc: Rpc[Any, Any], request: Any, headers: Headers, by: _Deadline) -> Any:
        call = Call(rpc, dict(headers), by.remaining, lambda callback: None)
        if not (engine := self._user.engine):
            # A reader with a mistyped path gets an error, and not an empty file.
            ops = read_claims(call.headers[rpcs.TOKEN_HEADER]).get("ops", ())
            engine = self._user.open(self._path, create=not _WRITES.isdisjoint(ops))
        return engine.handle(call, request)

    def _error(self, error: StatusError) -> errors.HivedMemoryError:
        if self._user.is_closed:
            return errors.UsageError("the handle was closed during the call")
        if not isinstance(cause := error.__cause__, sqlite3.Error | OSError):
            return translate(error.status, error.message)
        kind: type[errors.HivedMemoryError] = NotSentError  # The transaction was rolled back.
        message = explain(self._path, cause)
        if isinstance(cause, FlushError):
            kind = errors.UnavailableError
            message += "; close every handle on it, and open it again"
        elif cause_of(cause) in ("CORRUPT", "NOTADB"):
            kind = errors.DataLossError
        return kind(message, status=error.status, path=str(self._path))


def _sent(request: Request) -> Request:
    """A copy for the chain to stamp, held to mindD's limit so that the Run can move there."""
    wire = request.SerializeToString()
    if len(wire) > rpcs.MAX_MESSAGE_BYTES:
        sizes = f"{len(wire)} vs. {rpcs.MAX_MESSAGE_BYTES}"
        raise StatusError("RESOURCE_EXHAUSTED", f"message larger than max ({sizes})")
    return request.FromString(wire)


class _Blocking(_Embedded):
    async def _run(self, work: Callable[[], T]) -> T:
        return work()

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncIterator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        async def advance() -> Request | None:
            try:
                return await anext(requests, None)
            except Exception as error:
                raise _BrokenUploadError(error) from None

        messages = map(_sent, iter(lambda: run_blocking(advance()), None))
        try:
            return self._handle(rpc, messages, headers, _Deadline(timeout, self._user))  # type: ignore[no-any-return]
        except StatusError as error:
            raise self._error(error) from None
        except _BrokenUploadError as broken:
            (source_error,) = broken.args
        raise source_error

    async def close(self) -> None:
        self._user.close()


class _Async(_Embedded):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Not the loop's own few threads: the agent's tools may be holding them all.
        self._threads = ThreadPoolExecutor(_THREADS, "hived-memory-file")

    async def _run(self, work: Callable[[], T]) -> T:
        return await self._start(work)

    def _start(self, work: Callable[[], T]) -> asyncio.Future[T]:
        if self._user.is_closed:
            raise errors.UsageError("the handle was closed during the call")
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncIterator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        pipe: SimpleQueue[Request | _BrokenUploadError | None] = SimpleQueue()
        room, loop = asyncio.Semaphore(2), asyncio.get_running_loop()

        def messages() -> Iterator[Request]:
            while (message := pipe.get()) is not None:
                if isinstance(message, _BrokenUploadError):
                    raise message
                loop.call_soon_threadsafe(room.release)
                yield _sent(message)

        deadline = _Deadline(timeout, self._user)
        reply = self._start(lambda: self._handle(rpc, messages(), headers, deadline))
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
            pipe.put(_BrokenUploadError())  # Read only if the end was never sent.

    async def close(self) -> None:
        closed = self._start(self._user.close)
        self._threads.shutdown(wait=False)
        await asyncio.shield(closed)
