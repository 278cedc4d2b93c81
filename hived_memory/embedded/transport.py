"""Calls to a data file, and the transport that makes them on the caller's own stack."""

import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from hived_memory import errors, mapping, rpcs
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.runtime import run_blocking
from hived_memory.clients.status import NotSentError, translate
from hived_memory.clients.transport import Headers
from hived_memory.embedded.engine import User
from hived_memory.grant import read_claims
from hived_memory.rpcs import Reply, Request, Rpc
from hived_memory.server.call import Call, Ending, StatusError
from hived_memory.server.stub.database import cause_of, explain
from hived_memory.server.stub.disk import FlushError

_WRITES = frozenset(op for ops in mapping.WRITE_OPS.values() for op in ops)
_LOCAL_TWICE = (
    "Each local() starts a new attempt: to work side by side, share one handle, use another run=, "
    "or pass access='read'"
)
_BATCH_REPLIES = 256
_BATCH_BYTES = 1024 * 1024


class Deadline:
    """Handlers that wait look at it, so it also ends them when nobody wants their answer."""

    def __init__(self, timeout: float, user: User) -> None:
        self._at = time.monotonic() + timeout
        self._user = user
        self.on_end: Callable[[Callable[[], None]], None] = lambda callback: None

    def remaining(self) -> float:
        return 0 if self._user.is_closed else max(self._at - time.monotonic(), 0)

    def cut(self) -> None:
        self._at = 0


class BrokenUploadError(Exception):
    """Carries the source's own error past the backend, which might take it for the disk's."""


class FileTransport(ABC):
    def __init__(self, endpoint: Endpoint) -> None:
        self._path = Path(endpoint.address)
        self._user = User()
        self._streams: set[Ending] = set()

    @abstractmethod
    async def _run[T](self, work: Callable[[], T], *, may_idle: bool) -> T:
        """Do something that waits for the disk or, if it `may_idle`, for somebody else."""

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply:
        deadline = Deadline(timeout, self._user)
        try:
            return await self._run(  # type: ignore[no-any-return]
                lambda: self._handle(rpc, as_sent(request), headers, deadline),
                may_idle=rpc is rpcs.LEASE_ACQUIRE,
            )
        except StatusError as error:
            raise self._error(error) from None
        finally:
            deadline.cut()

    async def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply]:
        deadline, ending = Deadline(timeout, self._user), Ending()
        deadline.on_end = ending.add
        may_idle = rpc is rpcs.EPISODIC_TAIL or rpcs.WAIT_HEADER in dict(headers)
        most = 1 if rpc is rpcs.EPISODIC_TAIL else _BATCH_REPLIES

        def batches() -> Iterator[tuple[list[Reply], bool]]:
            """Some replies, and whether they are the last."""
            batch, size = [], 0
            for reply in self._handle(rpc, as_sent(request), headers, deadline):
                batch.append(reply)
                size += reply.ByteSize()
                if len(batch) == most or size >= _BATCH_BYTES:
                    yield batch, False
                    batch, size = [], 0
            yield batch, True

        take, is_last = batches().__next__, False
        try:
            self._streams.add(ending)
            while not is_last:
                batch, is_last = await self._run(take, may_idle=may_idle)
                for reply in batch:
                    yield reply
        except StatusError as error:
            raise self._error(error) from None
        finally:
            deadline.cut()
            ending.end()
            self._streams.discard(ending)
            del take  # It may hold an artifact's file open, and a traceback keeps this frame.

    def _close(self) -> None:
        self._user.close()
        for ending in self._streams.copy():
            ending.end()

    def _handle(self, rpc: Rpc[Any, Any], request: Any, headers: Headers, by: Deadline) -> Any:
        call = Call(rpc, dict(headers), by.remaining, by.on_end)
        if not (engine := self._user.engine):
            # A reader with a mistyped path gets an error, and not an empty file.
            ops = read_claims(call.headers[rpcs.TOKEN_HEADER]).get("ops", ())
            engine = self._user.open(self._path, create=not _WRITES.isdisjoint(ops))
        return engine.handle(call, request)

    def _error(self, error: StatusError) -> errors.HivedMemoryError:
        if self._user.is_closed:
            return errors.UsageError("the handle was closed during the call")
        if not isinstance(cause := error.__cause__, sqlite3.Error | OSError):
            if error.message.startswith(rpcs.REPLACED):
                return translate(error.status, f"{error.message}. {_LOCAL_TWICE}")
            return translate(error.status, error.message)
        kind: type[errors.HivedMemoryError] = NotSentError  # The transaction was rolled back.
        message = explain(self._path, cause)
        if isinstance(cause, FlushError):
            kind = errors.UnavailableError
            message += "; close every handle on it, and open it again"
        elif cause_of(cause) in ("CORRUPT", "NOTADB"):
            kind = errors.DataLossError
        return kind(message, status=error.status, path=str(self._path))


def as_sent(request: Request) -> Request:
    """A copy for the chain to stamp, held to mindD's limit so that the Run can move there."""
    wire = request.SerializeToString()
    if len(wire) > rpcs.MAX_MESSAGE_BYTES:
        sizes = f"{len(wire)} vs. {rpcs.MAX_MESSAGE_BYTES}"
        raise StatusError("RESOURCE_EXHAUSTED", f"message larger than max ({sizes})")
    return request.FromString(wire)


class BlockingFile(FileTransport):
    async def _run[T](self, work: Callable[[], T], *, may_idle: bool) -> T:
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
                raise BrokenUploadError(error) from None

        messages = map(as_sent, iter(lambda: run_blocking(advance()), None))
        try:
            return self._handle(rpc, messages, headers, Deadline(timeout, self._user))  # type: ignore[no-any-return]
        except StatusError as error:
            raise self._error(error) from None
        except BrokenUploadError as broken:
            (source_error,) = broken.args
        raise source_error

    async def close(self) -> None:
        self._close()
