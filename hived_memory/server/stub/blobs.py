"""Where artifacts' bytes live. A blob never changes, and stays readable while it is open."""

import io
import secrets
from collections.abc import Container, Iterable
from pathlib import Path
from typing import BinaryIO, Protocol

_NAME_BYTES = 16


class Blobs(Protocol):
    def write(self, chunks: Iterable[bytes]) -> str:
        """Store a new blob and return its name. If `chunks` raises, nothing is kept."""

    def open(self, name: str) -> BinaryIO: ...

    def remove(self, name: str) -> None: ...


class MemoryBlobs:
    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}

    def write(self, chunks: Iterable[bytes]) -> str:
        name = secrets.token_hex(_NAME_BYTES)
        buffer = io.BytesIO()
        buffer.writelines(chunks)
        self._blobs[name] = buffer.getvalue()
        return name

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self._blobs[name])

    def remove(self, name: str) -> None:
        del self._blobs[name]


class DiskBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, chunks: Iterable[bytes]) -> str:
        name = secrets.token_hex(_NAME_BYTES)
        self._folder.mkdir(0o700, exist_ok=True)
        try:
            with (self._folder / name).open("xb") as file:
                file.writelines(chunks)
        except BaseException:
            self.remove(name)
            raise
        return name

    def open(self, name: str) -> BinaryIO:
        return (self._folder / name).open("rb")

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def keep_only(self, names: Container[str]) -> None:
        """Clear away what a killed stub left: half an upload, or a blob just replaced."""
        for path in self._folder.glob("[0-9a-f]" * 2 * _NAME_BYTES):
            if path.name not in names:
                path.unlink()
