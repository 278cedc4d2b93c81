"""Where artifacts' bytes live. A blob never changes, and stays readable while it is open."""

import fcntl
import io
import os
import secrets
import sys
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hived_memory.server.stub.disk import sync, sync_folder

_NAME_BYTES = 16
_BATCH_BYTES = 4 * 1024 * 1024


class MemoryBlobs:
    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}

    def write(self, chunks: Iterable[bytes], record: Callable[[str], None]) -> None:
        name = secrets.token_hex(_NAME_BYTES)
        buffer = io.BytesIO()
        buffer.writelines(chunks)
        self._blobs[name] = buffer.getvalue()
        record(name)

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self._blobs[name])

    def remove(self, name: str) -> None:
        del self._blobs[name]

    def keep_only(self, in_use: Callable[[], Container[str]]) -> None:
        """Nothing here outlives a kill."""


class DiskBlobs:
    """Uploads share a lock on the folder, which a sweep takes alone. A kill releases it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_on_disk = False

    def write(self, chunks: Iterable[bytes], record: Callable[[str], None]) -> None:
        """Store a new blob, and have `record` note its name. If `chunks` raises, none is kept."""
        name = secrets.token_hex(_NAME_BYTES)
        if not self._is_on_disk:
            self._folder.mkdir(0o700, exist_ok=True)
            sync_folder(self._folder.parent)
            self._is_on_disk = True
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_SH)
            try:
                with open(self._folder / name, "xb", opener=partial(os.open, mode=0o600)) as file:
                    _fill(file, chunks)
                sync(folder)
            except BaseException:
                self.remove(name)
                raise
            record(name)
        finally:
            os.close(folder)

    def open(self, name: str) -> BinaryIO:
        return (self._folder / name).open("rb")

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def keep_only(self, in_use: Callable[[], Container[str]]) -> None:
        """Remove every other blob, unless one is being written."""
        with suppress(FileNotFoundError, BlockingIOError):
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                names = in_use()
                for path in self._folder.glob("[0-9a-f]" * 2 * _NAME_BYTES):
                    if path.name not in names:
                        self.remove(path.name)
            finally:
                os.close(folder)


type Blobs = MemoryBlobs | DiskBlobs


def _fill(file: BinaryIO, chunks: Iterable[bytes]) -> None:
    handed_over = 0
    for chunk in chunks:
        file.write(chunk)
        if sys.platform == "linux" and file.tell() - handed_over >= _BATCH_BYTES:
            # This starts the disk on what has come so far, which leaves little for the flush.
            os.posix_fadvise(file.fileno(), handed_over, 0, os.POSIX_FADV_DONTNEED)
            handed_over = file.tell()
    file.flush()
    sync(file.fileno())
