"""The checks that mindD makes before it looks at storage, in its order and its words."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from hived_memory import rpcs
from hived_memory._wire import episodic, semantic
from hived_memory.server.call import Call, StatusError

type _Requirement = tuple[Callable[[Any], object], str]

_KEY: _Requirement = (attrgetter("key"), "key required")
_ID: _Requirement = (attrgetter("id"), "id required")
_HOLDER: _Requirement = (
    lambda request: request.key and request.holder_id,
    "key and holder_id required",
)
_TTL: _Requirement = (
    lambda request: (request.ttl.seconds, request.ttl.nanos) > (0, 0),
    "ttl required and must be > 0",
)
_MAX_ROWS: _Requirement = (attrgetter("max_rows"), "max_rows must be > 0")
_EPISODIC_ACTIONS = (episodic.EXPIRE_ACTION_SOFT_DELETE, episodic.EXPIRE_ACTION_HARD_DELETE)
_SEMANTIC_ACTIONS = (
    semantic.EXPIRE_ACTION_INVALIDATE,
    semantic.EXPIRE_ACTION_SOFT_DELETE,
    semantic.EXPIRE_ACTION_HARD_DELETE,
)

_REQUIRED: dict[rpcs.Rpc[Any, Any], tuple[_Requirement, ...]] = {
    rpcs.KV_GET: (_KEY,),
    rpcs.KV_PUT: (_KEY,),
    rpcs.KV_DELETE: (_KEY,),
    rpcs.EPISODIC_APPEND: ((attrgetter("type"), "type required"),),
    rpcs.EPISODIC_EXPIRE: (
        (
            lambda request: request.action in _EPISODIC_ACTIONS,
            "action must be one of soft_delete, hard_delete",
        ),
        _MAX_ROWS,
    ),
    rpcs.SEMANTIC_DELETE: (_ID,),
    rpcs.SEMANTIC_EXPIRE: (
        (
            lambda request: request.action in _SEMANTIC_ACTIONS,
            "action must be one of invalidate, soft_delete, hard_delete",
        ),
        _MAX_ROWS,
    ),
    rpcs.ARTIFACT_PUT: (
        (lambda first: first is not None, "expected PutInit: EOF"),
        (lambda first: first.HasField("init"), "first message must be PutInit"),
    ),
    rpcs.ARTIFACT_GET: (_ID,),
    rpcs.ARTIFACT_STAT: (_ID,),
    rpcs.ARTIFACT_DELETE: (_ID,),
    rpcs.LEASE_ACQUIRE: (_KEY, _TTL),
    rpcs.LEASE_RENEW: (_HOLDER, _TTL),
    rpcs.LEASE_RELEASE: (_HOLDER,),
    rpcs.LEASE_INSPECT: (_KEY,),
}


def check_request(call: Call, request: Any) -> None:
    """Required arguments, then the namespace and the op against the token.

    For an upload, `request` is its first message, or None if it had none.
    """
    rpc, capability = call.rpc, call.capability
    for is_met, message in _REQUIRED.get(rpc, ()):
        if not is_met(request):
            raise StatusError("INVALID_ARGUMENT", message)
    if rpc is not rpcs.ADMIN_LIST_NAMESPACES:
        call.namespace = request.init.namespace if rpc.uploads else request.namespace
        name = f"{rpc.block}/{call.namespace}"
        if name not in capability.namespaces and not matches(capability.namespaces, name):
            raise StatusError("PERMISSION_DENIED", f"namespace {name} not in capability scope")
    if rpc.op not in capability.ops:
        raise StatusError("PERMISSION_DENIED", f"op {rpc.op} not in capability scope")


def matches(patterns: tuple[str, ...], name: str) -> bool:
    """mindD's globs: a star is a wildcard only at the end."""
    return any(
        name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern
        for pattern in patterns
    )
