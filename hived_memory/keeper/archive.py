"""The file that `export` writes and `restore` reads. docs/format.md specifies it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec
from xxhash import xxh3_128

from hived_memory.errors import ConfigError, DataLossError, InvalidInputError
from hived_memory.journal.copying import Part
from hived_memory.journal.records import Count, Microseconds

FORMAT_VERSION = 1
_MAGIC = b"hived-memory export\n"
_HEADER = _MAGIC + bytes([FORMAT_VERSION])
_DIGEST_BYTES = 16
_LENGTH_BYTES = 4
_CHUNK_BYTES = 512 * 1024


class _Record(msgspec.Struct, array_like=True, frozen=True, gc=False, tag_field="kind"):
    def __repr__(self) -> str:  # Records hold payloads.
        return f"<{type(self).__name__}>"


class RunStart(_Record, frozen=True, tag="run"):
    uid: str
    agent: str
    closed: bool
    outcome: str


class Key(_Record, frozen=True, tag="key"):
    key: str
    """Like every name in the file, without the Run's prefix."""
    value: bytes
    metadata: dict[str, str]
    expires_at: Microseconds | None


class LogEvent(_Record, frozen=True, tag="log"):
    session: str
    type: str
    role: str
    payload: bytes
    metadata: dict[str, str]
    time: Microseconds


class Artifact(_Record, frozen=True, tag="artifact"):
    """Its bytes follow, as chunks."""

    id: str
    content_type: str
    metadata: dict[str, str]
    size: Count


class Chunk(_Record, frozen=True, tag="chunk"):
    data: bytes


type Record = RunStart | Part | Key | LogEvent | Artifact | Chunk

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


class ArchiveWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._digest = xxh3_128()
        self._write(_HEADER)

    def add(self, record: Record) -> None:
        encoded = _encode(record)
        self._write(len(encoded).to_bytes(_LENGTH_BYTES))
        self._write(encoded)

    def seal(self) -> None:
        self._file.write(self._digest.digest())
        self._file.flush()
        os.fsync(self._file.fileno())

    def _write(self, data: bytes) -> None:
        self._digest.update(data)
        self._file.write(data)


class ArchiveReader:
    """Checks the whole file first, so that nothing of a damaged one is ever stored."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path = file, path
        header = file.read(len(_HEADER))
        if len(header) < len(_HEADER) or not header.startswith(_MAGIC):
            raise InvalidInputError(
                f"{path} is not an export; make one with `hived-memory run export`", path=str(path)
            )
        if header != _HEADER:
            raise ConfigError(
                f"{path} is in export format {header[-1]}, and this version reads format "
                f"{FORMAT_VERSION}; upgrade hived-memory",
                path=str(path),
            )
        self._end = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
        digest = xxh3_128(header)
        while chunk := file.read(max(min(_CHUNK_BYTES, self._end - file.tell()), 0)):
            digest.update(chunk)
        if file.read() != digest.digest():
            raise self.damaged()
        self.id = digest.hexdigest()
        self.position = len(_HEADER)
        """Of the next record. Set it back to read records again."""

    def read(self) -> Record | None:
        if self.position >= self._end:
            return None
        self._file.seek(self.position)
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        self.position += _LENGTH_BYTES + length
        if self.position > self._end:
            raise self.damaged()
        try:
            record: Record = _decode(self._file.read(length))
        except msgspec.DecodeError, UnicodeDecodeError:
            raise self.damaged() from None
        return record

    def damaged(self) -> DataLossError:
        return DataLossError(
            f"{self._path} is damaged or cut short; copy it again, or export the Run again",
            path=str(self._path),
        )


@contextmanager
def writing(path: Path) -> Iterator[ArchiveWriter]:
    """The file appears whole or not at all, and only its owner can read it."""
    with _explained(path, "write"):
        if path.exists() and not _is_replaceable(path):
            message = f"{path} exists and is not an export; name another file"
            raise InvalidInputError(message, path=str(path))
        target = Path(os.path.realpath(path))  # A link stays a link.
        descriptor, partial = tempfile.mkstemp(".partial", ".export-", target.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield (writer := ArchiveWriter(file))
                writer.seal()
            Path(partial).replace(target)
        finally:
            Path(partial).unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    """An earlier export or an empty file is. A pipe or a device, such as /dev/null, is not."""
    if not path.is_file():
        return False
    with path.open("rb") as existing:
        return existing.read(len(_MAGIC)) in (b"", _MAGIC)


@contextmanager
def reading(path: Path) -> Iterator[ArchiveReader]:
    with _explained(path, "read"), path.open("rb") as file:
        yield ArchiveReader(file, path)


@contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"cannot {verb} {path}: {error.strerror or error}; check the path and its disk",
            path=str(path),
        ) from None
