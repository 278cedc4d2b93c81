"""The stub's SQLite file: its schema, and who may open it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hived_memory.errors import ConfigError
from hived_memory.server.stub.blobs import Blobs, DiskBlobs, MemoryBlobs

_APPLICATION_ID = int.from_bytes(b"hivM")
_FORMAT_VERSION = 1

# A `space` is a namespace, with its tenant where tenants are apart. Times are microseconds since
# 1970. Whatever no query looks at is stored as mindD's own message, ready to send. Large columns
# come last, so that reading the others does not walk through them.
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT_VERSION};

CREATE TABLE kv (
    space TEXT NOT NULL, key TEXT NOT NULL, expires_at INTEGER,
    item BLOB NOT NULL, -- KVItem, without its value
    value BLOB NOT NULL,
    UNIQUE (space, key)
);
CREATE INDEX kv_by_expiry ON kv (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE events (
    space TEXT NOT NULL, cursor INTEGER NOT NULL, id TEXT NOT NULL, session_id TEXT NOT NULL,
    role TEXT NOT NULL, type TEXT NOT NULL, dedup_key TEXT, time INTEGER NOT NULL,
    deleted_at INTEGER,
    event BLOB NOT NULL -- Event, as it was appended
);
CREATE UNIQUE INDEX events_by_cursor ON events (space, cursor);
CREATE INDEX events_by_session ON events (space, session_id, cursor);
CREATE UNIQUE INDEX events_by_dedup_key ON events (space, dedup_key) WHERE dedup_key IS NOT NULL;
CREATE INDEX events_by_id ON events (id);
CREATE TABLE spent_cursors (space TEXT PRIMARY KEY, cursor INTEGER NOT NULL);

CREATE TABLE records (
    space TEXT NOT NULL, id TEXT NOT NULL, scope TEXT, version INTEGER NOT NULL,
    created_at INTEGER NOT NULL, valid_from INTEGER NOT NULL, valid_to INTEGER, deleted_at INTEGER,
    metadata TEXT NOT NULL, -- JSON
    direction BLOB NOT NULL, -- the vector at unit length, in little-endian float32
    words TEXT NOT NULL, -- the content's words, with a space on both sides of each
    record BLOB NOT NULL, -- Record, as it was sent
    UNIQUE (space, id)
);
CREATE INDEX records_by_scope ON records (space, scope);

CREATE TABLE artifacts (
    space TEXT NOT NULL, id TEXT NOT NULL, scope TEXT,
    blob TEXT NOT NULL, -- the name of the file that holds the bytes
    meta BLOB NOT NULL, -- ArtifactMeta
    UNIQUE (space, id)
);
CREATE INDEX artifacts_by_scope ON artifacts (space, scope, id);

CREATE TABLE leases (
    space TEXT NOT NULL, key TEXT NOT NULL, expires_at INTEGER NOT NULL,
    handle BLOB NOT NULL, -- LeaseHandle
    UNIQUE (space, key)
);
COMMIT;
"""


class Database:
    """One connection, for one thread at a time: hold `lock` to use it, and never while waiting.

    Outside `transaction`, each statement commits as it returns.
    """

    def __init__(self, path: Path | None) -> None:
        self.lock = threading.RLock()
        self._connection = _connect(path)
        self.execute = self._connection.execute
        self.execute_many = self._connection.executemany
        self.blobs: Blobs = MemoryBlobs()
        if path:
            path = path.resolve()
            self.blobs = DiskBlobs(path.with_name(f"{path.name}-artifacts"))
            self.blobs.keep_only({name for (name,) in self.execute("SELECT blob FROM artifacts")})

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock, self._connection:
            self.execute("BEGIN")
            yield

    def close(self) -> None:
        with self.lock:
            self._connection.close()


def _connect(path: Path | None) -> sqlite3.Connection:
    connection = None
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(
            path.absolute() if path else ":memory:",
            timeout=0.5,  # Long enough for a stub that was just killed to let go.
            isolation_level=None,
            check_same_thread=False,
        )
        _prepare(connection)
    except (OSError, sqlite3.Error, ConfigError) as error:
        if connection:
            connection.close()
        raise ConfigError(f"cannot use the data file {path}: {_explain(error)}") from None
    return connection


_FOREIGN = "it is not a hived-memory stub's; name a new file, or one that a stub made"


def _prepare(connection: sqlite3.Connection) -> None:
    # Ours alone until we exit: cursors are cached, and stray uploads are cleared at the start.
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    is_new = not (application or version or tables)
    if not is_new and application != _APPLICATION_ID:
        raise ConfigError(_FOREIGN)
    if not is_new and version != _FORMAT_VERSION:
        raise ConfigError(
            f"it has format {version}, and this stub reads format {_FORMAT_VERSION}; "
            "upgrade hived-memory, or name a new file"
        )
    connection.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        PRAGMA wal_autocheckpoint = 8192; -- Pages. Each checkpoint waits for the disk.
        PRAGMA cache_size = -16384; -- KiB
        PRAGMA secure_delete = OFF; -- Some builds would write each freed page once more.
    """)
    if is_new:
        connection.executescript(_SCHEMA)


def _explain(error: Exception) -> str:
    match getattr(error, "sqlite_errorname", None):
        case "SQLITE_NOTADB":
            return _FOREIGN
        case "SQLITE_BUSY":
            return "another stub or program has it open; stop that one, or name another file"
    if isinstance(error, ConfigError):
        return str(error)
    return f"{error}; name a sound file in a folder that you can write to"
