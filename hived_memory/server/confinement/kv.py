"""kv: reads by key, and a Scan that is clipped to the token's prefixes."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from hived_memory import rpcs
from hived_memory._wire import kv
from hived_memory.mapping import ALL_FENCES
from hived_memory.server.call import Call, Handler
from hived_memory.server.confinement.common import check_readable, writable_prefix


def reaches_fence(call: Call, request: Any) -> bool:
    """Whether an operator's call is for a Run's fence. Its token must reach that Run."""
    if call.rpc not in (rpcs.KV_PUT, rpcs.KV_DELETE, rpcs.KV_SCAN):
        return False
    key: str = request.key_prefix if call.rpc.streams else request.key
    if is_fence := key.startswith(ALL_FENCES):
        writable_prefix(call.capability.reach.keys, key.removeprefix(ALL_FENCES), "key")
    return is_fence


def get(backend: Handler, call: Call, request: kv.GetRequest) -> Any:
    check_readable(call.capability.reach.keys, request.key, "key")
    return backend(call, request)


def multi_get(backend: Handler, call: Call, request: kv.MultiGetRequest) -> Any:
    for key in request.keys:
        check_readable(call.capability.reach.keys, key, "one of keys")
    return backend(call, request)


def scan(backend: Handler, call: Call, request: kv.ScanRequest) -> Iterator[kv.KVItem]:
    readable = call.capability.reach.keys.readable
    if request.key_prefix.startswith(readable):
        prefixes = [request.key_prefix]  # One call, and so one snapshot: the journal needs that.
    else:
        prefixes = [prefix for prefix in readable if prefix.startswith(request.key_prefix)]
    sent = 0
    for prefix in prefixes:
        part = copy(request)
        part.key_prefix = prefix
        part.limit = request.limit and request.limit - sent
        for item in backend(call, part):
            if item.key.startswith(readable):
                sent += 1
                yield item
        if 0 < request.limit <= sent:
            return
