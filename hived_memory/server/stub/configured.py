"""The stores that a config declares."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from hived_memory import mapping
from hived_memory.server.call import Clock
from hived_memory.server.config import Config
from hived_memory.server.stub import quirks
from hived_memory.server.stub.backend import PLAIN_STORES, StubBackend
from hived_memory.server.stub.database import Database, unusable
from hived_memory.server.stub.store import Namespace

logger = logging.getLogger(__name__)


def open_backend(
    config: Config, databases: ExitStack, *, data: Path | None, as_mindd: bool, clock: Clock
) -> StubBackend:
    """With `data=None` it keeps everything in memory. Closing `databases` closes it."""
    if data:
        try:
            data.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unusable(data, error) from None
    kept = forgotten = databases.enter_context(closing(Database(data)))
    kept.sweep()
    if as_mindd and data:
        forgotten = databases.enter_context(closing(Database(None)))
    stores, storeless = [], []
    for namespace in _namespaces(config, as_mindd):
        block = namespace.block
        if block not in PLAIN_STORES:
            storeless.append(namespace)
            continue
        kind = quirks.STORES[namespace.driver, block] if as_mindd else PLAIN_STORES[block]
        db = forgotten if namespace.driver == quirks.FORGETFUL_DRIVER else kept
        stores.append(kind(db, clock, namespace))
        if db is not kept:
            logger.warning(
                "%s/%s: its driver is memory, so it stays out of the data file",
                block,
                namespace.name,
            )
    tenants_apart = config.tenant_isolation or not as_mindd
    return StubBackend(stores, tenants_apart=tenants_apart, storeless=storeless)


def _namespaces(config: Config, as_mindd: bool) -> list[Namespace]:
    if not config.namespaces and not as_mindd:
        return [Namespace(block, mapping.DEFAULT_NAMESPACE) for block in mapping.BLOCKS]
    backends = {backend.name: backend for backend in config.backends}
    namespaces = []
    for declared in config.namespaces:
        backend = backends[declared.backend]
        namespace = Namespace(declared.block, declared.name, backend.name)
        if as_mindd:
            namespace = namespace._replace(
                driver=backend.driver,
                options=backend.options,
                access=declared.access,
                embedder=declared.embedder,
            )
        if embedder := declared.embedder:
            namespace = namespace._replace(dimensions=embedder.dimensions)
        if as_mindd and embedder and embedder.provider != "fake":
            logger.warning(
                "semantic/%s: the stub embeds with 'fake' in place of %r, so dense search finds "
                "only equal texts; search by words, or send your own vectors",
                declared.name,
                embedder.provider,
            )
        namespaces.append(namespace)
    return namespaces
