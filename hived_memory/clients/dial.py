"""Choosing the transport for an endpoint. Each is imported only by those who use it."""

from importlib import import_module

from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import Runtime, Threads
from hived_memory.clients.transport import Transport

_FILE_TRANSPORT = "hived_memory.embedded.transport"
"""A plug-in: it holds a whole server, so it lives in a layer above this one."""


def dial(endpoint: Endpoint, tls: TLS | None, runtime: Runtime) -> Transport:
    blocking = isinstance(runtime, Threads)
    if endpoint.is_file:
        transport: Transport = import_module(_FILE_TRANSPORT).dial(endpoint, blocking=blocking)
        return transport
    if endpoint.is_http:
        from hived_memory.clients.http_transport import AsyncHttp, BlockingHttp

        return (BlockingHttp if blocking else AsyncHttp)(endpoint, tls)
    from hived_memory.clients.grpc_transport import AsyncGrpc, BlockingGrpc

    return (BlockingGrpc if blocking else AsyncGrpc)(endpoint, tls)
