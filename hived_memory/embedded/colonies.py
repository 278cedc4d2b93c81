"""Which Colonies a data file holds. No RPC says so, since a token is for one of them."""

import sqlite3
from pathlib import Path

from hived_memory.clients.probe import PROBE_TENANTS
from hived_memory.embedded import engine
from hived_memory.server.stub.database import unusable
from hived_memory.server.stub.store import TENANT_SEPARATOR

_SPACES = " UNION ".join(
    f"SELECT DISTINCT space FROM {table}" for table in ("kv", "events", "records", "artifacts")
)


def colonies_in(path: Path) -> list[str]:
    if not path.exists():
        return []
    user = engine.User()
    try:
        db = user.open(path, create=False).db
        spaces = db.read(lambda: db.execute(_SPACES).fetchall())
    except (sqlite3.Error, OSError) as error:
        raise unusable(path, error) from None
    finally:
        user.close()
    tenants = {space.partition(TENANT_SEPARATOR)[2] for (space,) in spaces}
    return sorted(tenants - {"", *PROBE_TENANTS})
