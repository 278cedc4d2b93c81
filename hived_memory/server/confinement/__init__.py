"""Holds each call to its token's prefixes. The stub and the guard run the same code.

A keyed call outside them is refused, a listing is clipped to them, and a write is stamped. What is
left meets the fence, as the last thing before the backend.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

from hived_memory import rpcs
from hived_memory.server.call import Call, Handler
from hived_memory.server.checks import check_request
from hived_memory.server.confinement import artifact, common, episodic, kv, lease, semantic
from hived_memory.server.fence import Gate

_RULES: dict[rpcs.Rpc[Any, Any], Callable[[Handler, Call, Any], Any]] = {
    rpcs.KV_GET: kv.get,
    rpcs.KV_MULTI_GET: kv.multi_get,
    rpcs.KV_PUT: common.stamped_write,
    rpcs.KV_DELETE: common.keyed_write,
    rpcs.KV_SCAN: kv.scan,
    rpcs.EPISODIC_APPEND: episodic.append,
    rpcs.EPISODIC_RANGE: episodic.range_,
    rpcs.EPISODIC_TAIL: episodic.tail,
    rpcs.EPISODIC_EXPIRE: common.operators_only,
    rpcs.SEMANTIC_UPSERT: semantic.upsert,
    rpcs.SEMANTIC_SEARCH: semantic.search,
    rpcs.SEMANTIC_DELETE: semantic.delete,
    rpcs.SEMANTIC_EXPIRE: semantic.expire,
    rpcs.ARTIFACT_PUT: artifact.put,
    rpcs.ARTIFACT_GET: artifact.read,
    rpcs.ARTIFACT_STAT: artifact.read,
    rpcs.ARTIFACT_DELETE: artifact.delete,
    rpcs.ARTIFACT_LIST: artifact.list_,
    rpcs.LEASE_ACQUIRE: common.stamped_write,
    rpcs.LEASE_RENEW: common.keyed_write,
    rpcs.LEASE_RELEASE: common.keyed_write,
    rpcs.LEASE_INSPECT: lease.inspect,
    rpcs.LEASE_LIST: lease.list_,
    rpcs.ADMIN_LIST_NAMESPACES: common.operators_only,
}


def confine(gate: Gate) -> Handler:
    def confined(call: Call, request: Any) -> Any:
        first: Any = next(request, None) if call.rpc.uploads else request
        check_request(call, first)
        # A field that only a later mindD knows could reach anywhere.
        first.DiscardUnknownFields()
        if call.rpc.uploads:
            request = chain([first], request)
        elif call.capability.reach.is_operator and kv.reaches_fence(call, request):
            return gate.manage(call, request)
        return _RULES[call.rpc](gate, call, request)

    return confined
