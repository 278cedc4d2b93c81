"""Choosing the transport for an endpoint. Each is imported only by those who use it."""

from pkgutil import resolve_name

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
    if endpoint.is_http:
        return (BlockingHttp if blocking else AsyncHttp)(endpoint, tls)
    return (BlockingGrpc if blocking else AsyncGrpc)(endpoint, tls)
