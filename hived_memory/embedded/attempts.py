"""`local()`: the part of a Keeper that counts a Run's attempts, for a data file."""

import os
import sqlite3
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from hived_memory import mapping
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.embedded import engine
from hived_memory.grant import Grant, claims_to_grant, unsigned_token, with_lifetime
from hived_memory.journal import head as heads
from hived_memory.server.stub.database import Database, unusable
from hived_memory.types import Access, Run

_NAMESPACES = dict.fromkeys(mapping.BLOCKS, (mapping.DEFAULT_NAMESPACE,))
_FOREVER = 1000 * 365 * 86_400


def local(
    path: str | os.PathLike[str],
    *,
    run: str,
    colony: str = "local",
    agent: str = "agent",
    session: str | None = None,
    shared: Mapping[str, Access] | None = None,
    blocks: Collection[str] | None = None,
    access: Access = "write",
) -> Grant:
    """A grant for the next attempt of a Run, in a file that is made if need be. It never expires.

    `access="read"` starts no attempt and makes no file. The last three are as in `Issuer.grant`.
    """
    endpoint = Endpoint.of_file(path)

    def grant(attempt: int, blocks: Collection[str] | None) -> Grant:
        granted = Run(colony, agent, run, attempt, session=session)
        claims = claims_to_grant(granted, _NAMESPACES, shared, blocks, access)
        claims = with_lifetime(claims, issuer=mapping.ISSUERS["run"], now=time.time(), ttl=_FOREVER)
        return Grant(str(endpoint), unsigned_token(claims))

    grant(1, blocks)  # Bad arguments are refused before there is a file.
    file = Path(endpoint.address)
    user = engine.User()
    try:
        db = user.open(file, create=access == "write").db
        resumed = run_blocking(_attempt_in_head(grant(1, ["kv"])))
        if access == "read":
            return grant(max(db.read(lambda: _last(db, colony, run)), resumed, 1), blocks)
        db.sweep()
        return grant(db.write(lambda: _allocate(db, colony, run, above=resumed)), blocks)
    except (sqlite3.Error, OSError) as error:
        raise unusable(file, error) from None
    finally:
        user.close()


async def _attempt_in_head(grant: Grant) -> int:
    """An Issuer's grants are not counted here, but the journal knows how far they have got."""
    connection = Connection(grant.endpoint, Minted(lambda: grant.token), Threads(), retry_for=0)
    try:
        kv = KVClient(connection, mapping.DEFAULT_NAMESPACE)
        return await heads.attempt_of(kv, mapping.Scope.of_run(grant.run.uid))
    finally:
        await connection.close()


def _last(db: Database, colony: str, run: str) -> int:
    query = "SELECT attempt FROM attempts WHERE colony = ? AND run = ?"
    row = db.execute(query, (colony, run)).fetchone()
    return row[0] if row else 0


def _allocate(db: Database, colony: str, run: str, *, above: int) -> int:
    attempt = max(_last(db, colony, run), above) + 1
    db.execute("REPLACE INTO attempts VALUES (?, ?, ?)", (colony, run, attempt))
    return attempt
