"""mindD's Artifact service."""

import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import artifact
from hived_memory.clients.connection import Connection, TokenReplacedError
from hived_memory.errors import ConflictError, DataLossError, UnavailableError
from hived_memory.mapping import SIZE_STAMP

_FIRST_PAGE, _LARGEST_PAGE = 16, 1000
_SLOWEST_UPLOAD = 256 * 1024  # bytes per second; sets an upload's deadline
_Replies = AsyncGenerator[artifact.GetResponse]


def size_of(meta: artifact.ArtifactMeta) -> int:
    """mindD's own figure is 0 until just after an upload, and sometimes for good."""
    stamped = meta.metadata.get(SIZE_STAMP, "")
    return int(stamped) if stamped.isdecimal() else meta.size


class ArtifactClient(NamedTuple):
    connection: Connection
    namespace: str

    async def put(
        self,
        id: str,
        chunks: Callable[[], AsyncGenerator[bytes]],
        metadata: Mapping[str, str],
        *,
        size: int,
        content_type: str = "",
    ) -> artifact.ArtifactRef:
        """Upload what `chunks` yields, calling it afresh for each attempt."""
        init = artifact.PutInit(
            namespace=self.namespace, id=id, content_type=content_type, metadata=metadata
        )
        timeout = self.connection.timeout + size / _SLOWEST_UPLOAD

        async def requests() -> AsyncGenerator[artifact.PutRequest]:
            yield artifact.PutRequest(init=init)
            async with aclosing(chunks()) as pieces:
                async for piece in pieces:
                    request = artifact.PutRequest()
                    request.chunk.data = piece  # Through the constructor it would be copied twice.
                    yield request

        async def attempt() -> artifact.PutResponse:
            async with aclosing(requests()) as messages:
                return await self.connection.upload_once(rpcs.ARTIFACT_PUT, messages, timeout)

        return (await self.connection.retrying(attempt)).ref

    async def get(
        self, id: str, *, offset: int = 0, length: int = 0
    ) -> tuple[artifact.ArtifactMeta, AsyncGenerator[bytes]]:
        """The artifact's header and its bytes. A broken download goes on from where it stopped."""

        async def start(at: int) -> tuple[artifact.ArtifactMeta, bytes, _Replies]:
            rest = length and offset + length - at
            request = artifact.GetRequest(namespace=self.namespace, id=id, offset=at, length=rest)
            replies = self.connection.stream_once(rpcs.ARTIFACT_GET, request)
            meta = (await anext(replies, artifact.GetResponse())).header.meta
            # Waiting for the first bytes here lets the retry budget bound a download that stalls.
            try:
                return meta, (await anext(replies, artifact.GetResponse())).chunk.data, replies
            except UnavailableError as error:
                if at >= meta.size and str(error).startswith("read: "):  # S3, past the end
                    return meta, b"", replies
                raise

        header, first, stream = await self.connection.retrying(lambda: start(offset))
        end = min(offset + length, header.size) if length else header.size

        async def pieces(piece: bytes, replies: _Replies) -> AsyncGenerator[bytes]:
            at = offset
            while True:
                async with aclosing(replies):
                    at += len(piece)
                    yield piece
                    with suppress(UnavailableError, TokenReplacedError):
                        async for reply in replies:
                            piece = reply.chunk.data
                            at += len(piece)
                            yield piece
                        if at < end:
                            raise DataLossError("the artifact ended early; upload it again")
                        return
                if at >= end:
                    return
                meta, piece, replies = await self.connection.retrying(lambda: start(at))  # noqa: B023
                if (meta.size, meta.created_at) != (header.size, header.created_at):
                    await replies.aclose()
                    raise ConflictError("the artifact was replaced during the read; read it again")

        return header, pieces(first, stream)

    async def stat(self, id: str) -> artifact.ArtifactMeta | None:
        request = artifact.StatRequest(namespace=self.namespace, id=id)
        reply = await self.connection.call(rpcs.ARTIFACT_STAT, request)
        return reply.meta if reply.found else None

    async def delete(self, id: str) -> bool:
        request = artifact.DeleteRequest(namespace=self.namespace, id=id)
        return (await self.connection.call(rpcs.ARTIFACT_DELETE, request)).existed

    async def list(self, prefix: str) -> AsyncGenerator[artifact.ArtifactMeta]:
        """The artifacts whose ids start with the prefix. mindD knows no prefix, only a cursor.

        On S3 each entry costs mindD a request, so a page is sized to a quarter of the deadline.
        """
        after, limit, most = prefix, _FIRST_PAGE, _LARGEST_PAGE
        while True:
            request = artifact.ListRequest(namespace=self.namespace, start_after=after, limit=limit)
            started = time.perf_counter()
            metas = await self.connection.page(rpcs.ARTIFACT_LIST, request)
            fitting = len(metas) * self.connection.timeout / 4 / (time.perf_counter() - started)
            for meta in metas:
                if not meta.id.startswith(prefix):
                    return
                yield meta
            if len(metas) < request.limit:
                return
            most = request.limit if request.limit < limit else most
            after, limit = metas[-1].id, max(min(limit * 8, most, int(fitting)), 1)
