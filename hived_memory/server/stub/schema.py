"""The data file's tables, and the steps from each format to the next."""

import sqlite3
from typing import Any

from hived_memory._wire import semantic
from hived_memory.errors import ConfigError
from hived_memory.server.stub.terms import indexed_terms, tagged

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

_SECOND_TABLES = """
CREATE TABLE attempts (
    colony TEXT NOT NULL, run TEXT NOT NULL,
    attempt INTEGER NOT NULL, -- the last that `local()` gave out
    PRIMARY KEY (colony, run)
) WITHOUT ROWID;

DROP INDEX records_by_scope;
ALTER TABLE records RENAME TO old_records;
CREATE TABLE records (
    number INTEGER PRIMARY KEY, -- its rowid in record_terms
    space TEXT NOT NULL, id TEXT NOT NULL, scope TEXT, version INTEGER NOT NULL,
    created_at INTEGER NOT NULL, valid_from INTEGER NOT NULL, valid_to INTEGER, deleted_at INTEGER,
    dimensions INTEGER, -- of the vector that was sent with it, if one was
    metadata TEXT NOT NULL, -- JSON
    direction BLOB NOT NULL, -- the vector at unit length, in little-endian float32
    terms TEXT NOT NULL, -- the content's terms, each after a space
    record BLOB NOT NULL, -- Record, as it was sent
    UNIQUE (space, id)
);
CREATE INDEX records_by_scope ON records (space, scope, dimensions);
CREATE VIRTUAL TABLE record_terms USING fts5 (terms, content = '', tokenize = 'porter ascii');
"""


def _run(connection: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would end the transaction.
        connection.execute(statement)


def _to_format_1(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    _run(connection, _FIRST_TABLES)


def _to_format_2(connection: sqlite3.Connection) -> None:
    def converted(row: tuple[Any, ...]) -> tuple[Any, ...]:
        *head, metadata, direction, _, stored = row
        record = semantic.Record.FromString(stored)
        terms = indexed_terms(record.content)
        return *head, len(record.vector) or None, metadata, direction, terms, stored

    _run(connection, _SECOND_TABLES)
    old = connection.execute("SELECT rowid, * FROM old_records")
    connection.executemany(f"INSERT INTO records VALUES (?{', ?' * 13})", map(converted, old))
    connection.execute("DROP TABLE old_records")
    new = connection.execute("SELECT number, space, scope, terms FROM records")
    connection.executemany(
        "INSERT INTO record_terms (rowid, terms) VALUES (?, ?)",
        ((number, tagged(*rest)) for number, *rest in new),
    )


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
