"""lease: a holder id is all that Renew and Release ask for, so only its own Run may see it."""

from typing import Any

from hived_memory import mapping
from hived_memory._wire import lease
from hived_memory.server.call import Call, Handler
from hived_memory.server.confinement.common import check_readable


def inspect(backend: Handler, call: Call, request: lease.InspectRequest) -> Any:
    check_readable(call.capability.reach.keys, request.key, "key")
    reply = backend(call, request)
    if reply.HasField("handle"):
        _hide_foreign_holder(call, reply.handle)
    return reply


def list_(backend: Handler, call: Call, request: lease.ListRequest) -> lease.ListResponse:
    readable = call.capability.reach.keys.readable
    handles = [each for each in backend(call, request).leases if each.key.startswith(readable)]
    for handle in handles:
        _hide_foreign_holder(call, handle)
    return lease.ListResponse(leases=handles)


def _hide_foreign_holder(call: Call, handle: lease.LeaseHandle) -> None:
    author = call.capability.reach.author
    if author is None or mapping.author_of(handle.metadata) != author:
        handle.holder_id = ""
