"""What a call costs mindD, counted in the bytes that it could move in the same time."""

from typing import Any

from hived_memory import rpcs

_PER_REPLY = 2 * 1024
_PER_LISTED_ARTIFACT = 64 * 1024  # On S3, each is a request of its own.
_PER_EMBEDDED_RECORD = 16 * 1024
_COLONY_WIDE = (rpcs.EPISODIC_EXPIRE, rpcs.SEMANTIC_EXPIRE, rpcs.LEASE_LIST)


def of_request(rpc: rpcs.Rpc[Any, Any], request: Any) -> int:
    size: int = request.ByteSize()
    return (
        size + len(request.records) * _PER_EMBEDDED_RECORD if rpc is rpcs.SEMANTIC_UPSERT else size
    )


def of_streamed(rpc: rpcs.Rpc[Any, Any], size: int) -> int:
    return size + (_PER_LISTED_ARTIFACT if rpc is rpcs.ARTIFACT_LIST else _PER_REPLY)


def walks_the_colony(rpc: rpcs.Rpc[Any, Any], request: Any) -> bool:
    """Whether mindD's work follows what the Colony holds, however small request and reply are.

    An Append with `supersedes` even does so under the lock that the Colony's other Appends need.
    """
    if rpc is rpcs.EPISODIC_APPEND:
        return bool(request.supersedes)
    return not request.session_id if rpc is rpcs.EPISODIC_RANGE else rpc in _COLONY_WIDE
