"""Getting bytes onto the disk itself, where a power cut leaves them."""

import fcntl
import os
import sys
import threading
from pathlib import Path


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_folder(folder: Path) -> None:
    """A new file's name is part of its folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


class FlushError(OSError):
    """A write was committed, but may not be on the disk."""


class WalFlusher:
    """Flushes SQLite's write-ahead log, as `synchronous=FULL` would, but outside any transaction.

    So others write while the disk works, and one flush serves every commit made before it began.
    """

    def __init__(self, wal: Path) -> None:
        self._file = wal.open("r+b", buffering=0)  # SQLite has no lock on it for a close to drop.
        self._folder: Path | None = wal.parent
        """Until it is flushed too, which a reader need never wait for."""
        self._lock = threading.RLock()
        self._owed = self._flushed = 0
        self.failure: str | None = None
        """Final: after a failed flush the kernel may drop the pages, and report success later."""

    def owe(self) -> None:
        """Note a commit. Calls must not overlap."""
        self._owed += 1

    def flush(self) -> None:
        """Return once every commit noted so far is on the disk."""
        if (wanted := self._owed) <= self._flushed:
            return
        with self._lock:
            if wanted > self._flushed and not self.failure:
                reached = self._owed
                try:
                    sync(self._file.fileno())
                    if self._folder:
                        sync_folder(self._folder)
                        self._folder = None
                    if os.fstat(self._file.fileno()).st_nlink:
                        self._flushed = reached
                    else:
                        self.failure = "its -wal file was deleted while in use"
                except OSError as error:
                    self.failure = f"the disk did not take a write ({error.strerror})"
            if wanted > self._flushed:
                raise FlushError(self.failure)

    def close(self) -> None:
        with self._lock:
            self.failure = self.failure or "it was closed during a write"
            self._file.close()
