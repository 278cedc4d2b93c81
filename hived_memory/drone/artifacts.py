"""Files of any size, streamed both ways and checked against a digest of our own."""

import builtins
import io
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import IO

from hived_memory import errors, mapping
from hived_memory._wire import artifact as wire
from hived_memory.clients.artifact import ArtifactClient, size_of
from hived_memory.clients.runtime import run_blocking
from hived_memory.drone import transfer
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context
from hived_memory.drone.transfer import AsyncArtifactReader, Progress, RawArtifactReader
from hived_memory.types import Author

MAX_NAME_BYTES = 1024
# S3 takes 2 KB of metadata in all. That includes a prefix on each key, and mindD's own three
# entries, one of which repeats the content type.
_MAX_METADATA_BYTES = 2048
_KEY_PREFIX_BYTES = len("x-amz-meta-mindd-user-")
_MINDDS_OWN_BYTES = 109
_STAMPS_TO_COME = {mapping.DIGEST_STAMP: "0" * 32, mapping.SIZE_STAMP: "0" * 13}


@dataclass(frozen=True, slots=True)
class ArtifactInfo:
    name: str
    size: int
    content_type: str
    digest: str | None
    """XXH3-128 in hex, as `xxh128sum` prints it. None if another mindD client stored it."""
    created_at: datetime
    author: Author | None


class AsyncArtifacts:
    """Named files, in one scope."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scope = context.scope
        self._runtime = context.connection.runtime
        self._about = context.connection.about
        with self._about():
            self._client = ArtifactClient(context.connection, context.namespace("artifact"))

    async def put(
        self,
        name: str,
        source: bytes | IO[bytes] | os.PathLike[str],
        *,
        content_type: str = "application/octet-stream",
        progress: Progress | None = None,
    ) -> ArtifactInfo:
        """Store bytes, a binary file from its position on, or the file at a `Path`.

        An upload that fails, or whose file changes meanwhile, leaves the old artifact as it was.
        A cancelled one is broken off, unless all of it has been sent.
        """
        with self._about(name), ExitStack() as files:
            self._context.check_writable()
            id = self._scope.artifact_id(name)
            stamps = self._stamps(name, id, content_type)
            upload = transfer.Upload(source, files, self._context.connection, progress)
            await upload.measure()
            stamps |= {mapping.DIGEST_STAMP: upload.digest, mapping.SIZE_STAMP: str(upload.size)}

            async def send() -> wire.ArtifactRef:
                try:
                    return await self._client.put(
                        id, upload.chunks, stamps, size=upload.size, content_type=content_type
                    )
                finally:
                    upload.let_go()

            ref = await self._runtime.finish(send, id)
        created_at = ref.created_at.ToDatetime(UTC)
        return ArtifactInfo(
            name, upload.size, content_type, upload.digest, created_at, self._context.author
        )

    async def get(
        self,
        name: str,
        *,
        offset: int = 0,
        length: int | None = None,
        progress: Progress | None = None,
    ) -> bytes:
        """The artifact's bytes, or a range of them. Only a whole one can be checked."""
        with self._about(name):
            pieces = await self._download(name, offset, length, progress)
            async with aclosing(pieces):
                return b"".join([piece async for piece in pieces])

    @asynccontextmanager
    async def open(
        self,
        name: str,
        *,
        offset: int = 0,
        length: int | None = None,
        progress: Progress | None = None,
    ) -> AsyncIterator[AsyncArtifactReader]:
        """Stream what `get` would return. Damage raises DataLossError before the last bytes."""
        async with aclosing(await self._download(name, offset, length, progress)) as pieces:
            yield AsyncArtifactReader(transfer.Download(pieces, self._about(name)))

    async def stat(self, name: str) -> ArtifactInfo | None:
        with self._about(name):
            id = self._scope.artifact_id(name)
            meta = await self._client.stat(id) or await self._foreign(name)
            return self._info(meta) if meta else None

    async def list(self, prefix: str = "") -> builtins.list[ArtifactInfo]:
        """Every artifact whose name starts with `prefix`, by name."""
        with self._about():
            infos = [
                self._info(meta) async for meta in self._client.list(self._scope.artifact_prefix)
            ]
        return sorted(
            (each for each in infos if each.name.startswith(prefix)), key=lambda i: i.name
        )

    async def delete(self, name: str) -> bool:
        """Whether the artifact existed."""

        async def delete(id: str) -> bool:
            existed = await self._client.delete(id)
            if foreign := await self._foreign(name):
                await self._client.delete(foreign.id)
            return existed or foreign is not None

        with self._about(name):
            self._context.check_writable()
            id = self._scope.artifact_id(name)
            return await self._runtime.finish(partial(delete, id), id)

    async def _foreign(self, name: str) -> wire.ArtifactMeta | None:
        """An artifact that another mindD client stored as the scope's prefix and this name."""
        id = self._scope.foreign_artifact_id(name)
        meta = await self._client.stat(id) if id else None
        return meta if meta and mapping.NAME_STAMP not in meta.metadata else None

    async def _download(
        self, name: str, offset: int, length: int | None, progress: Progress | None
    ) -> AsyncGenerator[bytes]:
        with self._about(name):
            if not all(
                type(value) is int and 0 <= value < 2**62 for value in (offset, length or 0)
            ):
                raise errors.InvalidInputError("offset and length must be integers from 0 up")
            # To mindD a length of 0 means all of it.
            get = partial(
                self._client.get, offset=offset, length=0 if length is None else length or 1
            )
            try:
                meta, pieces = await get(self._scope.artifact_id(name))
            except errors.NotFoundError:
                if not (foreign := await self._foreign(name)):
                    message = f"there is no artifact {name[:200]!r}"
                    raise errors.NotFoundError(message, status="NOT_FOUND") from None
                meta, pieces = await get(foreign.id)
            return transfer.checked(meta, pieces, offset, length, progress)

    def _stamps(self, name: str, id: str, content_type: str) -> dict[str, str]:
        if not (isinstance(content_type, str) and content_type.isascii()) or not (
            content_type.isprintable() and len(content_type) < 256
        ):
            raise errors.InvalidInputError(
                "content_type must be a short MIME type, like text/plain"
            )
        stamps = {
            **self._context.stamps,
            **mapping.name_stamp(name, id, self._scope.artifact_prefix),
        }
        sent = (stamps | _STAMPS_TO_COME).items()
        size = sum(_KEY_PREFIX_BYTES + len(key) + len(value) for key, value in sent)
        size += _MINDDS_OWN_BYTES + len(content_type)
        if len(name.encode()) > MAX_NAME_BYTES or size > _MAX_METADATA_BYTES:
            raise errors.LimitError(
                f"an artifact's name can take {MAX_NAME_BYTES:,} bytes at most, and less beside a "
                "very long Agent name or content type, because S3 keeps them all in "
                "2 KB of headers; shorten it"
            )
        return stamps

    def _info(self, meta: wire.ArtifactMeta) -> ArtifactInfo:
        return ArtifactInfo(
            mapping.name_of(meta.id, self._scope.artifact_prefix, meta.metadata),
            size_of(meta),
            meta.content_type,
            meta.metadata.get(mapping.DIGEST_STAMP),
            meta.created_at.ToDatetime(UTC),
            mapping.author_of(meta.metadata),
        )


class Artifacts(Blocking[AsyncArtifacts]):
    __doc__ = AsyncArtifacts.__doc__

    put = blocking(AsyncArtifacts.put)
    get = blocking(AsyncArtifacts.get)
    stat = blocking(AsyncArtifacts.stat)
    list = blocking(AsyncArtifacts.list)
    delete = blocking(AsyncArtifacts.delete)

    def open(
        self,
        name: str,
        *,
        offset: int = 0,
        length: int | None = None,
        progress: Progress | None = None,
    ) -> io.BufferedReader:
        """Stream what `get` would return. Damage raises DataLossError before the last bytes."""
        pieces = run_blocking(self._core._download(name, offset, length, progress))
        download = transfer.Download(pieces, self._core._about(name))
        return io.BufferedReader(RawArtifactReader(download))
