"""The data file's tables, and the steps from each format to the next."""

import sqlite3

from hived_memory.errors import ConfigError

_APPLICATION_ID = int.from_bytes(b"hivM")
FOREIGN = "it is not a hived-memory data file; name a new file, or one that hived-memory made"

# A `space` is a namespace, with its tenant where tenants are apart. Times are microseconds since
# 1970. Whatever no query looks at is stored as mindD's own message, ready to send. Large columns
# come last, so that reading the others does not walk through them.
_FIRST_TABLES = """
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
"""


def _to_format_1(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    for statement in _FIRST_TABLES.split(";"):  # `executescript` would end the transaction.
        connection.execute(statement)


def _to_format_2(connection: sqlite3.Connection) -> None:
    connection.execute("""CREATE TABLE attempts (
    colony TEXT NOT NULL, run TEXT NOT NULL,
    attempt INTEGER NOT NULL, -- the last that `local()` gave out
    PRIMARY KEY (colony, run)
) WITHOUT ROWID""")


_STEPS = (_to_format_1, _to_format_2)
"""A new file takes them all, so it equals a migrated one. A released step never changes."""
FORMAT = len(_STEPS)


def format_of(connection: sqlite3.Connection) -> int:
    """0 for an empty file. Raises for one that is not ours to change."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application or version or tables) and application != _APPLICATION_ID:
        raise ConfigError(FOREIGN)
    if version > FORMAT:
        raise ConfigError(
            f"it has format {version}, and this release reads formats up to {FORMAT}; "
            "upgrade hived-memory, or name a new file"
        )
    return int(version)


def migrate(connection: sqlite3.Connection) -> None:
    """Call it inside a write transaction: another process may be migrating too."""
    for step in _STEPS[format_of(connection) :]:
        step(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT}")
