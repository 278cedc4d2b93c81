"""The tests and the stamp that every block's rules are made of."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from hived_memory import mapping
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.reach import Prefixes

_STAMPS = frozenset([mapping.AGENT_STAMP, mapping.RUN_STAMP, mapping.SCOPE_STAMP])


def denied(reason: str) -> StatusError:
    return StatusError("PERMISSION_DENIED", reason)


def check_readable(prefixes: Prefixes, key: str, field: str) -> None:
    if not key.startswith(prefixes.readable):
        raise denied(f"{field} not in capability scope: it is outside the token's key prefixes")


def writable_prefix(prefixes: Prefixes, key: str, field: str) -> str:
    for prefix in prefixes.writable:
        if key.startswith(prefix):
            return prefix
    check_readable(prefixes, key, field)
    raise denied(f"{field} not in capability scope: the token may only read there")


def stamp(metadata: MutableMapping[str, str], stamps: Mapping[str, str]) -> None:
    # S3 folds the case of a key, so another spelling could stand in for a stamp.
    for key in list(metadata):
        if key not in _STAMPS and key.strip().lower() in _STAMPS:
            del metadata[key]
    for key, value in stamps.items():
        metadata[key] = value


def keyed_write(backend: Handler, call: Call, request: Any) -> Any:
    writable_prefix(call.capability.reach.keys, request.key, "key")
    return backend(call, request)


def stamped_write(backend: Handler, call: Call, request: Any) -> Any:
    reach = call.capability.reach
    stamp(request.metadata, reach.stamps[writable_prefix(reach.keys, request.key, "key")])
    return backend(call, request)


def operators_only(backend: Handler, call: Call, request: Any) -> Any:
    if not call.capability.reach.is_operator:
        raise denied(f"{call.rpc.op} reaches past any prefix, so it needs an operator's token")
    return backend(call, request)
