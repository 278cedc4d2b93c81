"""Choosing the transport for an endpoint. Each is imported only by those who use it."""

from pkgutil import resolve_name

from hived_memory.clients import aside
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import Runtime, Threads
from hived_memory.clients.transport import Transport
lazy from hived_memory.clients.grpc_transport import AsyncGrpc, BlockingGrpc
lazy from hived_memory.clients.http_transport import AsyncHttp, BlockingHttp

_BLOCKING_FILE = "hived_memory.embedded.transport:BlockingFile"
_ASYNC_FILE = "hived_memory.embedded.async_transport:AsyncFile"
"""Plug-ins: they hold a whole server, so they live in a layer above this one."""


def dial(endpoint: Endpoint, tls: TLS | None, runtime: Runtime) -> Transport:
    blocking = isinstance(runtime, Threads)
    if endpoint.is_file:
        transport: Transport = resolve_name(_BLOCKING_FILE if blocking else _ASYNC_FILE)(endpoint)
        return transport
    if not blocking:
        return (AsyncHttp if endpoint.is_http else AsyncGrpc)(endpoint, tls)
    # Imported aside: an interrupt in the import of grpc or asyncio leaves it broken for good.
    return aside.call(lambda: BlockingHttp if endpoint.is_http else BlockingGrpc)(endpoint, tls)
