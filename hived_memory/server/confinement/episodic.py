"""episodic: an event belongs to the scope of its session id."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hived_memory import rpcs
from hived_memory._wire import episodic
from hived_memory.server.call import Call, Handler
from hived_memory.server.confinement.common import check_readable, denied, stamp, writable_prefix

_HIDDEN_PER_MILESTONE = 1000


def append(backend: Handler, call: Call, request: episodic.AppendRequest) -> Any:
    reach = call.capability.reach
    prefix = writable_prefix(reach.keys, request.session_id, "session_id")
    # Dedup keys span the namespace: a foreign one would read that event, or void its write.
    if request.dedup_key and not request.dedup_key.startswith(prefix):
        raise denied("dedup_key not in capability scope: start it with the session id")
    if request.supersedes:
        _check_same_session(backend, call, request)
    stamp(request.metadata, reach.stamps[prefix])
    reply = backend(call, request)
    # A client that bypassed confinement may have claimed the key for an event elsewhere.
    check_readable(reach.keys, reply.event.session_id, "the event that holds this dedup_key")
    return reply


def _check_same_session(backend: Handler, call: Call, request: episodic.AppendRequest) -> None:
    """mindD finds no event by id, so look for each of `supersedes` in the session itself."""
    rights = call.capability.only_for(rpcs.EPISODIC_RANGE)
    lookup = Call(rpcs.EPISODIC_RANGE, {}, call.time_remaining, call.on_end, rights)
    unseen = set(request.supersedes)
    # Live events first, so that a purge does not read again all that it has already buried.
    for include_deleted in (False, True):
        history = episodic.RangeRequest(
            namespace=request.namespace,
            session_id=request.session_id,
            include_deleted=include_deleted,
        )
        for event in backend(lookup, history):
            unseen.discard(event.id)
            if not unseen:
                return
    raise denied("supersedes not in capability scope: name only events of the same session")


def range_(backend: Handler, call: Call, request: episodic.RangeRequest) -> Any:
    reach = call.capability.reach
    if request.session_id:
        is_readable = request.session_id.startswith(reach.keys.readable)
        return backend(call, request) if is_readable else iter(())
    if reach.is_operator and not request.limit:
        return _with_milestones(backend(call, request), reach.keys.readable)
    return _clipped_range(backend, call, request)


def _with_milestones(
    events: Iterator[episodic.Event], readable: tuple[str, ...]
) -> Iterator[episodic.Event]:
    """Now and then an empty event in place of a hidden one, for a long read to go on from."""
    hidden = 0
    for event in events:
        if event.session_id.startswith(readable):
            yield event
        elif (hidden := hidden + 1) % _HIDDEN_PER_MILESTONE == 0:
            yield episodic.Event(cursor=event.cursor, timestamp=event.timestamp)


def _clipped_range(
    backend: Handler, call: Call, request: episodic.RangeRequest
) -> Iterator[episodic.Event]:
    limit, request.limit = request.limit, 0
    yield from islice(tail(backend, call, request), limit or None)


def tail(backend: Handler, call: Call, request: Any) -> Iterator[episodic.Event]:
    readable = call.capability.reach.keys.readable
    return (event for event in backend(call, request) if event.session_id.startswith(readable))
