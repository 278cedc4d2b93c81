"""The clients that the Keeper's own work goes through."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import Any, Self

from hived_memory.clients.artifact import ArtifactClient
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.lease import LeaseClient
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.clients.semantic import SemanticClient
from hived_memory.drone.context import Context
from hived_memory.errors import ConfigError, HivedMemoryError
from hived_memory.journal.site import Site
from hived_memory.mapping import Scope


class Clients:
    """A blocking client for each block, all under one token. Leaving its `with` hangs up."""

    def __init__(
        self,
        endpoint: str,
        mint: Callable[[], str],
        namespaces: Mapping[str, tuple[str, ...]],
        *,
        is_guarded: bool = False,
        **options: Any,
    ) -> None:
        self.is_guarded = is_guarded
        self.connection = connection = Connection(endpoint, Minted(mint), Threads(), **options)
        self.namespaces = {block: names[0] for block, names in namespaces.items()}
        self.kv = KVClient(connection, namespaces["kv"][0])
        self.episodic = EpisodicClient(connection, namespaces["episodic"][0])
        self.semantic = SemanticClient(connection, namespaces["semantic"][0])
        self.artifact = ArtifactClient(connection, namespaces["artifact"][0])
        self.lease = LeaseClient(connection, namespaces["lease"][0])

    def site(self, scope: Scope, name: str = "") -> Site:
        return Site(self.kv, self.episodic, scope, name, self.is_guarded)

    def context(self, scope: Scope) -> Context:
        return Context(self.connection, scope, self.namespaces, is_guarded=self.is_guarded)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        run_blocking(self.connection.close())


def is_missing_namespace(error: HivedMemoryError) -> bool:
    return isinstance(error, ConfigError) and error.status == "NOT_FOUND"


@contextmanager
def if_configured() -> Iterator[None]:
    """Skip the rest of the block if the server has no such namespace."""
    try:
        yield
    except ConfigError as error:
        if not is_missing_namespace(error):
            raise


async def has_any(items: AsyncGenerator[object]) -> bool:
    async with aclosing(items):
        return await anext(items, None) is not None
