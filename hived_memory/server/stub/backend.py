"""The end of the stub's chain: finds each call's namespace, and has its store answer."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from grpc import StatusCode

from hived_memory import mapping, rpcs
from hived_memory._wire import admin
from hived_memory.server.call import Call, Clock, StatusError
from hived_memory.server.checks import check_request
from hived_memory.server.config import Backend, Config, Embedder, Namespace
from hived_memory.server.stub import quirks
from hived_memory.server.stub.artifact import Artifacts, Upload, chunks_of
from hived_memory.server.stub.database import Database
from hived_memory.server.stub.episodic import Episodic
from hived_memory.server.stub.kv import Kv
from hived_memory.server.stub.lease import Leases
from hived_memory.server.stub.semantic import Semantic
from hived_memory.server.stub.store import DriverError, Store, quoted

logger = logging.getLogger(__name__)

_PLAIN: dict[str, type[Store]] = {
    "kv": Kv,
    "episodic": Episodic,
    "semantic": Semantic,
    "artifact": Artifacts,
    "lease": Leases,
}
_METHODS = {rpc: rpc.name.lower() for rpc in rpcs.ALL} | {rpcs.KV_MULTI_GET: "multi_get"}
_WAITING = (rpcs.EPISODIC_TAIL, rpcs.LEASE_ACQUIRE)
_STORAGE_ERRORS = (DriverError, sqlite3.Error, OSError)

_DEFAULT_BACKEND = Backend.model_validate({"name": "stub", "driver": "memory"})
_DEFAULT_EMBEDDER = {"provider": "fake", "dimensions": 64}
_DEFAULT_NAMESPACES = tuple(
    Namespace.model_validate(
        {"block": block, "name": mapping.DEFAULT_NAMESPACE, "backend": _DEFAULT_BACKEND.name}
        | ({"embedder": _DEFAULT_EMBEDDER} if block == "semantic" else {})
    )
    for block in mapping.BLOCKS
)


class StubBackend:
    """A handler for every RPC. With `data=None` it keeps everything in memory."""

    def __init__(self, config: Config, *, data: Path | None, as_mindd: bool, clock: Clock) -> None:
        self._as_mindd = as_mindd
        self._tenants_apart = config.tenant_isolation or not as_mindd
        self._namespaces = config.namespaces
        self._backends = {backend.name: backend for backend in config.backends}
        if not self._namespaces and not as_mindd:
            self._namespaces = _DEFAULT_NAMESPACES
            self._backends = {_DEFAULT_BACKEND.name: _DEFAULT_BACKEND}
        self._stores: dict[tuple[str, str], Store] = {}
        with ExitStack() as databases:
            kept = forgotten = databases.enter_context(closing(Database(data)))
            if as_mindd and data:
                forgotten = databases.enter_context(closing(Database(None)))
            for namespace in self._namespaces:
                block, backend = namespace.block, self._backends[namespace.backend]
                if block not in _PLAIN:
                    continue
                kind = quirks.STORES[backend.driver, block] if as_mindd else _PLAIN[block]
                db = forgotten if backend.driver == quirks.FORGETFUL_DRIVER else kept
                self._stores[block, namespace.name] = kind(db, clock, namespace, backend)
                _warn_of_replaced_embedder(namespace)
                if db is not kept:
                    logger.warning(
                        "%s/%s: its driver is memory, so it stays out of the data file",
                        block,
                        namespace.name,
                    )
            self._databases = databases.pop_all()

    def close(self) -> None:
        self._databases.close()

    def __call__(self, call: Call, request: Any) -> Any:
        rpc = call.rpc
        if rpc.uploads:
            first: Any = next(request, None)
            check_request(call, first)
            name = first.init.namespace
            request = Upload(first.init, chunks_of(request))
        else:
            check_request(call, request)
            if rpc is rpcs.ADMIN_LIST_NAMESPACES:
                return self._list_namespaces(call)
            name = request.namespace
        store = self._stores.get((rpc.block, name))
        if store is None:
            raise StatusError(StatusCode.NOT_FOUND, f"namespace {quoted(name)} not configured")
        method = getattr(store, _METHODS[rpc])
        space = self._space(store, call)
        try:
            store.admit(request)
            reply = method(space, request, call) if rpc in _WAITING else method(space, request)
        except _STORAGE_ERRORS as error:
            raise _internal(call, error) from error
        return _stream(call, reply) if rpc.streams else reply

    def _space(self, store: Store, call: Call) -> str:
        return store.space(call.capability.tenant if self._tenants_apart else None)

    def _list_namespaces(self, call: Call) -> admin.ListNamespacesResponse:
        server = admin.ServerInfo(version=version("hived-memory"), commit="hived-memory-stub")
        reply = admin.ListNamespacesResponse(server=server)
        for namespace in sorted(self._namespaces, key=lambda each: (each.block, each.name)):
            store = self._stores.get((namespace.block, namespace.name))
            count = store.count(self._space(store, call)) if store else None
            reply.namespaces.add(
                block=namespace.block,
                name=namespace.name,
                backend=namespace.backend,
                driver=self._backends[namespace.backend].driver if self._as_mindd else "sqlite",
                item_count=count,
                has_count=count is not None,
                embedder=_describe(namespace.embedder),
            )
        return reply


def _stream(call: Call, replies: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from replies
    except _STORAGE_ERRORS as error:
        raise _internal(call, error) from error


def _internal(call: Call, error: Exception) -> StatusError:
    step = getattr(error, "step", None) or call.rpc.name.lower()
    # An OSError's full text would show the caller a path on the server.
    return StatusError(StatusCode.INTERNAL, f"{step}: {getattr(error, 'strerror', None) or error}")


def _describe(embedder: Embedder | None) -> admin.EmbedderInfo | None:
    if embedder is None:
        return None
    model = embedder.model if embedder.provider == "fake" else ""
    return admin.EmbedderInfo(provider="fake", model=model, dimensions=embedder.dimensions)


def _warn_of_replaced_embedder(namespace: Namespace) -> None:
    if namespace.embedder and namespace.embedder.provider != "fake":
        logger.warning(
            "semantic/%s: the stub embeds with 'fake' in place of %r, so dense search finds only "
            "equal texts; search by words, or send your own vectors",
            namespace.name,
            namespace.embedder.provider,
        )
