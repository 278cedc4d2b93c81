"""What the five blocks have in common."""

import json
from collections.abc import Mapping, MutableMapping
from typing import Any, ClassVar, NamedTuple

from hived_memory.server.call import Clock, StatusError
from hived_memory.server.stub.database import Database
from hived_memory.server.stub.times import SECOND

TENANT_SEPARATOR = "\x1f"
IN_ANY_TENANT = "space >= :name AND space < :name || char(32)"
"""SQL for all the spaces of one namespace: the separator sorts just before character 32."""
MAX_INTEGER = 2**63 - 1


class DriverError(Exception):
    """Storage failed. The caller sees INTERNAL, with this text after the name of the step."""

    def __init__(self, text: str, *, step: str | None = None) -> None:
        super().__init__(text)
        self.step = step
        """What mindD calls the step, where that is not the RPC's name."""


class Namespace(NamedTuple):
    """What a store is told of its namespace. The defaults are those of a stub without a config."""

    block: str
    name: str
    backend: str = "stub"
    driver: str = "sqlite"
    dimensions: int = 0
    """The size of the semantic block's vectors. With 0, each scope has a size of its own."""
    options: Mapping[str, Any] = frozendict()
    """The backend's `options` in the config, for the quirks."""
    access: Any = None
    """The namespace's `access` section, likewise."""
    embedder: Any = None
    """And its `embedder` section."""


class Store:
    """One configured namespace of one block.

    A subclass has a method for each RPC, which takes the space to work in and the request.
    """

    table: ClassVar[str]

    def __init__(self, db: Database, clock: Clock, namespace: Namespace) -> None:
        self.db = db
        self.namespace = namespace
        self._clock = clock
        self.start()

    def start(self) -> None:
        """Set up whatever else this kind of store needs."""

    def admit(self, request: Any) -> None:
        """Raise if this storage cannot take the request, whichever RPC it is for."""

    def now(self) -> int:
        return round(self._clock() * SECOND)

    def space(self, tenant: str | None) -> str:
        """Where a tenant's data is. `None` stands for all of them, pooled."""
        name = self.namespace.name
        return name if tenant is None else f"{name}{TENANT_SEPARATOR}{tenant}"

    def count(self, space: str) -> int | None:
        """The number of items that Admin reports, if it reports one."""
        with self.db.lock:
            query = f"SELECT count(*) FROM {self.table} WHERE space = ?"
            return int(self.db.execute(query, (space,)).fetchone()[0])


def invalid(message: str) -> StatusError:
    return StatusError("INVALID_ARGUMENT", message)


def unmet(message: str) -> StatusError:
    return StatusError("FAILED_PRECONDITION", message)


def deadline_exceeded() -> StatusError:
    return StatusError("DEADLINE_EXCEEDED", "context deadline exceeded")


def copy_map(source: Mapping[str, str], target: MutableMapping[str, str]) -> None:
    for key in source:  # Protobuf's own `MergeFrom` takes half as long again.
        target[key] = source[key]


def has_all(metadata: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(metadata.get(key) == value for key, value in wanted.items())


def quoted(text: str) -> str:
    """A caller's text in a message, as Go's %q would put it, and short enough for a trailer."""
    return json.dumps(text[:256], ensure_ascii=False)
