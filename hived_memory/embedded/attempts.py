"""`local()`: the part of a Keeper that counts a Run's attempts, for a data file."""

import os
import sqlite3
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hived_memory import mapping
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.embedded import engine
from hived_memory.errors import PermissionDeniedError
from hived_memory.fence import EVERY_ATTEMPT, Fence
from hived_memory.grant import Grant, claims_to_grant, unsigned_token, with_lifetime
from hived_memory.journal import head as heads
from hived_memory.keeper import fencing
from hived_memory.server.stub.database import Database, unusable
from hived_memory.types import Access, Run

_NAMESPACES = dict.fromkeys(mapping.BLOCKS, (mapping.DEFAULT_NAMESPACE,))
_FOREVER = 1000 * 365 * 86_400


def local(
    path: str | os.PathLike[str],
    *,
    run: str,
    colony: str = mapping.LOCAL_COLONY,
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
        return Grant(str(endpoint), _token(claims))

    grant(1, blocks)  # Bad arguments are refused before there is a file.
    file = Path(endpoint.address)
    user = engine.User()
    try:
        db = user.open(file, create=access == "write").db
        resumed, fence = run_blocking(_reached(str(endpoint), colony, run))
        if fence.revoked == EVERY_ATTEMPT:
            raise PermissionDeniedError(
                f"every attempt of Run {run!r:.80} is revoked; to go on with its work, "
                "`hived-memory run fork` it",
                run=run,
            )
        reached = max(resumed, fence.attempt)
        if access == "read":
            last = db.read(lambda: _last(db, colony, run))
            return grant(max(last, reached, fence.revoked + 1), blocks)
        db.sweep()
        above = max(reached, fence.revoked)
        return grant(db.write(lambda: _allocate(db, colony, run, above=above)), blocks)
    except (sqlite3.Error, OSError) as error:
        raise unusable(file, error) from None
    finally:
        user.close()


def _token(claims: Mapping[str, Any]) -> str:
    issuer = mapping.ISSUERS["run"]
    return unsigned_token(with_lifetime(claims, issuer=issuer, now=time.time(), ttl=_FOREVER))


async def _reached(endpoint: str, colony: str, uid: str) -> tuple[int, Fence]:
    """An Issuer's grants are not counted here, but the head and the fence know of them."""
    scope = mapping.Scope.of_run(uid)
    claims = mapping.operator_claims(
        colony, namespaces=_NAMESPACES, ops=["kv.scan"], prefixes=[scope.prefix]
    )
    connection = Connection(endpoint, Minted(lambda: _token(claims)), Threads(), retry_for=0)
    try:
        kv = KVClient(connection, mapping.DEFAULT_NAMESPACE)
        return await heads.attempt_of(kv, scope), await fencing.read(kv, scope)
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
