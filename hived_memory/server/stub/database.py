"""One process's connection to a data file, which other processes may be using too.

A signal handler can raise anywhere in the main thread. So a lock or a transaction is only ever
held by a plain `with` on an object written in C, which is why transactions take functions.
"""

import errno
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from hived_memory.clients.runtime import reentered
from hived_memory.errors import ConfigError
from hived_memory.server.stub import schema
from hived_memory.server.stub.blobs import Blobs, DiskBlobs, MemoryBlobs
from hived_memory.server.stub.disk import WalFlusher
from hived_memory.server.stub.pins import pin

BUSY_SECONDS = 5.0
"""How long to wait for another process's transaction."""

_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL; -- WalFlusher does the rest.
    PRAGMA fullfsync = ON; -- For macOS.
    PRAGMA wal_autocheckpoint = 1000; -- Pages.
    PRAGMA cache_size = -16384; -- KiB
    PRAGMA secure_delete = ON; -- Or what was purged would stay in the free pages.
"""


class Database:
    """For one thread at a time: a lone query holds `lock`, and all else is `read` or `write`.

    With `path=None` it keeps everything in memory.
    """

    def __init__(self, path: Path | None) -> None:
        self.lock = threading.RLock()
        self.blobs: Blobs = MemoryBlobs()
        self.at_close: set[str] = set()
        """Statements that tidy up, and cost too much to run at every write."""
        self._wal: WalFlusher | None = None
        self._cursors: list[sqlite3.Cursor] = []
        try:
            self._open(path and Path(os.path.realpath(path)))
        except (OSError, sqlite3.Error, ConfigError) as error:
            raise unusable(path, error) from None

    def _open(self, path: Path | None) -> None:
        if path:
            _prepare_file(path)
        with ExitStack() as opened:
            closed_last = opened.enter_context(ExitStack())
            self._connection = connection = sqlite3.connect(
                path or ":memory:",
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            opened.enter_context(closing(connection))
            self.execute = connection.execute
            self.execute_many = connection.executemany
            is_current = schema.format_of(connection) == schema.FORMAT
            _configure(connection)
            if not is_current:
                self.write(lambda: schema.migrate(connection))
            if path:
                # A read makes the log, and keeps it until we close.
                connection.execute("PRAGMA user_version").fetchall()
                self._wal = opened.enter_context(closing(WalFlusher(Path(f"{path}-wal"))))
                pin(path, locks=opened, descriptors=closed_last)
                self.blobs = DiskBlobs(Path(f"{path}-artifacts"))
            self._opened = opened.pop_all()

    def read[T](self, work: Callable[[], T]) -> T:
        """Run `work` on one snapshot."""
        with self.lock:
            return self._transaction("BEGIN", work)

    def write[T](self, work: Callable[[], T], *, flush: bool = True) -> T:
        """Run `work` as one transaction. Without `flush`, the next write takes it to the disk."""
        with self.lock:
            try:
                result = self._transaction("BEGIN IMMEDIATE", work)
            finally:  # An interrupt may come just after the commit.
                if flush and self._wal:
                    self._wal.owe()
        if flush:
            self.flush()
        return result

    def _transaction[T](self, begin: str, work: Callable[[], T]) -> T:
        if self._connection.in_transaction:
            raise reentered()
        with self._connection:
            try:
                self.execute(begin)
                return work()
            finally:
                while self._cursors:
                    self._cursors.pop().close()

    def rows(self, query: str, arguments: Sequence[Any] | Mapping[str, Any]) -> sqlite3.Cursor:
        """Rows to loop over in a transaction. Left open, they would pin its snapshot for good."""
        self._cursors.append(cursor := self._connection.cursor())
        return cursor.execute(query, arguments)

    def flush(self) -> None:
        """Wait for the writes of this process that are on their way to the disk."""
        if self._wal:
            self._wal.flush()

    def sweep(self) -> None:
        """Clear away what a killed process left: half an upload, or a blob just replaced."""

        def in_use() -> set[str]:
            # As a write, so that whatever dropped a blob is on the disk before the blob goes.
            query = "SELECT blob FROM artifacts"
            return self.write(lambda: {name for (name,) in self.rows(query, ())})

        with suppress(OSError, sqlite3.Error):  # The next start tries again.
            self.blobs.keep_only(in_use)

    def close(self) -> None:
        with self.lock:
            with suppress(OSError, sqlite3.Error):
                self.flush()
                while self.at_close:
                    self.execute(self.at_close.pop())
            self._opened.close()


def _prepare_file(path: Path) -> None:
    if not path.exists():
        _drop_stale_index(path)
    # An existing file is never opened here: closing it would drop this process's SQLite locks.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    if not path.is_file():
        raise ConfigError("it is a folder or a device; name a file")
    if not (os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)):
        raise PermissionError(errno.EACCES, "")  # SQLite would open it, and fail at a write.
    if not (found := path.stat()).st_size and found.st_mode & 0o077:
        path.chmod(0o600)  # SQLite gives its other files the same mode.


def _drop_stale_index(path: Path) -> None:
    """A deleted file's -shm would pass for the new file's, as long as an old handle is open."""
    if (index := Path(f"{path}-shm")).exists():
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Or we might drop a racing start's new one.
            if not path.exists():
                index.unlink(missing_ok=True)
        finally:
            os.close(folder)


def _configure(connection: sqlite3.Connection) -> None:
    """Of two processes that turn a new file to WAL at once, SQLite lets one fail without a wait."""
    give_up_at = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.executescript(_SETTINGS)
            return
        except sqlite3.OperationalError as error:
            if cause_of(error) != "BUSY" or time.monotonic() > give_up_at:
                raise
            time.sleep(0.005)


_FULL = "free some space, or raise the quota or file size limit, and try again"
_READ_ONLY = "it or its folder is read-only to this user; change that, or name another file"
_ADVICE = {
    "NOTADB": schema.FOREIGN,
    "CORRUPT": "it is damaged; restore it from a backup, or name a new file",
    "BUSY": "another program keeps it locked; let that one go on or stop it, and try again",
    "ENOENT": "its folder does not exist; create the folder, or name another file",
    "IOERR": f"the disk is full or failing; {_FULL}",
    **dict.fromkeys(("FULL", "ENOSPC", "EDQUOT", "EFBIG"), f"the disk is full; {_FULL}"),
    **dict.fromkeys(("READONLY", "EACCES", "EPERM", "EROFS"), _READ_ONLY),
}


def cause_of(error: BaseException) -> str:
    """SQLite's or the system's name for an error, such as BUSY or ENOSPC."""
    if name := getattr(error, "sqlite_errorname", None):
        return str(name.split("_")[1])
    return errno.errorcode.get(getattr(error, "errno", 0), "")


def explain(path: Path | None, error: BaseException) -> str:
    problem = _ADVICE.get(cause_of(error)) or getattr(error, "strerror", None) or error
    return f"cannot use the data file {path}: {problem}"


def unusable(path: Path | None, error: BaseException) -> ConfigError:
    return ConfigError(explain(path, error), path=str(path))
