"""An artifact's bytes on their way up and down.

The digest is ours, and travels in metadata with the bytes that it describes: mindD's own is
missing on S3, and racing uploads can pair it with the wrong bytes.
"""

import hashlib
import io
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, ExitStack, aclosing
from pathlib import Path
from typing import IO, Any, NoReturn, Self
lazy import tempfile

from xxhash import xxh3_128

from hived_memory._wire import artifact as wire
from hived_memory.clients.artifact import size_of
from hived_memory.clients.connection import Connection
from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import (
    ConflictError,
    DataLossError,
    HivedMemoryError,
    InvalidInputError,
    UsageError,
)
from hived_memory.mapping import DIGEST_STAMP

# Each message has its price on a network. For a local file, fresh memory pages cost more.
_CHUNK_BYTES = 512 * 1024
_LOCAL_CHUNK_BYTES = 128 * 1024

type Progress = Callable[[int, int], object]
"""Called with the bytes done so far and the total."""


class Upload:
    """A source that is read once for its digest, since metadata goes first, and then to send."""

    def __init__(
        self, source: object, files: ExitStack, connection: Connection, progress: Progress | None
    ) -> None:
        self._file: IO[bytes]
        self._bytes = bytes(source) if isinstance(source, bytes | bytearray | memoryview) else None
        if self._bytes is not None:
            self._file = io.BytesIO(self._bytes)
        elif isinstance(source, os.PathLike):
            self._file = files.enter_context(Path(source).open("rb"))  # noqa: SIM115
        elif hasattr(source, "read"):
            self._file = source  # type: ignore[assignment]
        else:
            raise InvalidInputError(
                f"an artifact is bytes, a binary file or a Path, not {type(source).__name__}"
            )
        self._files = files
        self._runtime = connection.runtime
        self._chunk_bytes = _LOCAL_CHUNK_BYTES if connection.endpoint.is_file else _CHUNK_BYTES
        self._progress = progress
        self._start = self.size = 0
        self.digest = ""
        self._is_ours = True
        files.callback(self.let_go)

    def let_go(self) -> None:
        """The source is the caller's again, so an upload that has more to read breaks off."""
        self._is_ours = False

    async def measure(self) -> None:
        if self._bytes is not None:
            self.size, self.digest = len(self._bytes), xxh3_128(self._bytes).hexdigest()
            return
        source, spool = self._file, None
        if hasattr(source, "seekable") and source.seekable():
            self._start = source.tell()
        else:
            self._file = spool = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        digest = xxh3_128()

        def take_chunk() -> int:
            chunk = source.read(self._chunk_bytes)
            if not isinstance(chunk, bytes):
                raise InvalidInputError("an artifact's file must be blocking and binary ('rb')")
            digest.update(chunk)
            return spool.write(chunk) if spool else len(chunk)

        while size := await self._run(take_chunk):
            self.size += size
        self.digest = digest.hexdigest()

    async def chunks(self) -> AsyncGenerator[bytes]:
        self._check_ours()
        self._file.seek(self._start)
        sent, digest = 0, xxh3_128()
        while chunk := await self._run(lambda: self._file.read(self._chunk_bytes)):
            if self._bytes is None:  # Only a file can have changed since it was measured.
                digest.update(chunk)
            if (sent := sent + len(chunk)) > self.size:
                break
            yield chunk
            self._check_ours()
            if self._progress:
                self._progress(sent, self.size)
        if self._bytes is None and digest.hexdigest() != self.digest:
            raise ConflictError("the file changed during the upload, so nothing was stored")

    def _check_ours(self) -> None:
        if not self._is_ours:
            raise UsageError("the upload was cancelled")

    async def _run[T](self, read: Callable[[], T]) -> T:
        return read() if self._bytes is not None else await self._runtime.offload(read)


async def checked(
    meta: wire.ArtifactMeta,
    pieces: AsyncGenerator[bytes],
    offset: int,
    length: int | None,
    progress: Progress | None,
) -> AsyncGenerator[bytes]:
    """The pieces of a download. The last is held back until all are known to be right.

    Only then comes an empty piece, which marks the true end.
    """
    size = size_of(meta)
    total = max(size - offset, 0) if length is None else min(max(size - offset, 0), length)
    ours = meta.metadata.get(DIGEST_STAMP)
    expected = (ours or meta.sha256) if total == size and not offset and length != 0 else ""
    digest = xxh3_128() if ours else hashlib.sha256()
    received, held = 0, b""
    async with aclosing(pieces):
        if length == 0:
            yield b""
            return
        async for piece in pieces:
            if held:
                yield held
            held = piece
            received += len(piece)
            if expected:
                digest.update(piece)
            if progress:
                progress(received, total)
    if (received != total and (ours or size)) or (expected and digest.hexdigest() != expected):
        raise DataLossError(
            "the artifact does not match its digest: it is damaged, or was replaced during the "
            "read. Read it once more, and put it again if that fails too"
        )
    if held:
        yield held
    yield b""


class Download:
    """Checked pieces. A generator that has failed just ends, which must never pass for the end."""

    def __init__(self, pieces: AsyncGenerator[bytes], about: AbstractContextManager[None]) -> None:
        self._pieces = pieces
        self._about = about
        self._is_whole = False
        self._failure: HivedMemoryError | None = None

    async def next_piece(self) -> bytes:
        """Empty at the end."""
        if self._is_whole:
            return b""
        with self._about:
            try:
                piece = await anext(self._pieces, None)
            except HivedMemoryError as error:
                self._failure = error
                raise
        if piece is None:
            self.refuse()
        self._is_whole = not piece
        return piece

    def refuse(self) -> NoReturn:
        with self._about:
            raise self._failure or UsageError(
                "an earlier read was broken off, or the artifact was closed; open it again, with "
                "offset= to go on from where you were"
            )

    async def close(self) -> None:
        await self._pieces.aclose()


class AsyncArtifactReader:
    """An artifact as it arrives: `await read(n)`, or `async for` over its pieces."""

    def __init__(self, download: Download) -> None:
        self._next_piece = download.next_piece
        self._buffer = bytearray()

    async def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes, fewer only at the end. By default, all that are left."""
        while (size < 0 or len(self._buffer) < size) and (piece := await self._next_piece()):
            self._buffer += piece
        size = len(self._buffer) if size < 0 else size
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if piece := await self.read(len(self._buffer)) or await self._next_piece():
            return piece
        raise StopAsyncIteration


class RawArtifactReader(io.RawIOBase):
    def __init__(self, download: Download) -> None:
        self._download = download
        self._rest = memoryview(b"")
        self._is_reading = False
        """Stays set after a read that raised, since that drops bytes wherever it strikes."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._start_reading()
        self._rest = self._rest or memoryview(self._next_piece())
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        self._is_reading = False
        return size

    def readall(self) -> bytes:
        self._start_reading()
        whole = b"".join([self._rest, *iter(self._next_piece, b"")])
        self._rest = memoryview(b"")
        self._is_reading = False
        return whole

    def close(self) -> None:
        run_blocking(self._download.close())
        super().close()

    def _start_reading(self) -> None:
        if self._is_reading:
            self._download.refuse()
        self._is_reading = True

    def _next_piece(self) -> bytes:
        return run_blocking(self._download.next_piece())
