"""The end of the stub's chain: finds each call's namespace, and has its store answer."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any
lazy from importlib.metadata import version

from hived_memory import rpcs
from hived_memory._wire import admin
from hived_memory.server.call import Call, StatusError
from hived_memory.server.checks import check_request
from hived_memory.server.stub.artifact import Artifacts, Upload, chunks_of
from hived_memory.server.stub.episodic import Episodic
from hived_memory.server.stub.kv import Kv
from hived_memory.server.stub.lease import Leases
from hived_memory.server.stub.semantic import Semantic
from hived_memory.server.stub.store import DriverError, Namespace, Store, quoted

PLAIN_STORES: dict[str, type[Store]] = {
    "kv": Kv,
    "episodic": Episodic,
    "semantic": Semantic,
    "artifact": Artifacts,
    "lease": Leases,
}
_METHODS = {rpc: rpc.name.lower() for rpc in rpcs.ALL} | {rpcs.KV_MULTI_GET: "multi_get"}
_WAITING = (rpcs.EPISODIC_TAIL, rpcs.LEASE_ACQUIRE)
_STORAGE_ERRORS = (DriverError, sqlite3.Error, OSError)


class StubBackend:
    """A handler for every RPC. `storeless` namespaces are listed, but of a block we lack."""

    def __init__(
        self,
        stores: Iterable[Store],
        *,
        tenants_apart: bool = True,
        storeless: Iterable[Namespace] = (),
    ) -> None:
        self._stores = {(each.namespace.block, each.namespace.name): each for each in stores}
        self._tenants_apart = tenants_apart
        self._storeless = tuple(storeless)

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
        try:
            store = self._stores.get((rpc.block, name)) or self._undeclared(rpc.block, name)
            method = getattr(store, _METHODS[rpc])
            space = self._space(store, call)
            store.admit(request)
            reply = method(space, request, call) if rpc in _WAITING else method(space, request)
        except _STORAGE_ERRORS as error:
            raise _internal(call, error) from error
        return _stream(call, reply) if rpc.streams else reply

    def _undeclared(self, block: str, name: str) -> Store:
        raise StatusError("NOT_FOUND", f"namespace {quoted(name)} not configured")

    def _space(self, store: Store, call: Call) -> str:
        return store.space(call.capability.tenant if self._tenants_apart else None)

    def _list_namespaces(self, call: Call) -> admin.ListNamespacesResponse:
        server = admin.ServerInfo(version=version("hived-memory"), commit="hived-memory-stub")
        reply = admin.ListNamespacesResponse(server=server)
        namespaces = [*self._storeless, *(each.namespace for each in self._stores.copy().values())]
        for namespace in sorted(namespaces, key=lambda each: (each.block, each.name)):
            store = self._stores.get((namespace.block, namespace.name))
            count = store.count(self._space(store, call)) if store else None
            reply.namespaces.add(
                block=namespace.block,
                name=namespace.name,
                backend=namespace.backend,
                driver=namespace.driver,
                item_count=count,
                has_count=count is not None,
                embedder=_embedder(namespace),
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
    return StatusError("INTERNAL", f"{step}: {getattr(error, 'strerror', None) or error}")


def _embedder(namespace: Namespace) -> admin.EmbedderInfo | None:
    if namespace.block != "semantic":
        return None
    embedder = namespace.embedder
    provider, model = (embedder.provider, embedder.model) if embedder else ("none", "")
    return admin.EmbedderInfo(provider=provider, model=model, dimensions=namespace.dimensions)
