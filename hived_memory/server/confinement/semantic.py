"""semantic: nothing filters on id, so Search and Expire go by the scope stamp."""

from typing import Any

from hived_memory._wire import semantic
from hived_memory.mapping import SCOPE_STAMP, Scope
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.confinement.common import denied, stamp, writable_prefix

MAX_HITS = 10_000
"""On Postgres, mindD reserves memory for `top_k` hits before it searches."""


def upsert(backend: Handler, call: Call, request: semantic.UpsertRequest) -> Any:
    reach = call.capability.reach
    for index, record in enumerate(request.records):
        prefix = writable_prefix(reach.keys, record.id, f"records[{index}].id")
        for superseded in record.supersedes:
            writable_prefix(reach.keys, superseded, f"records[{index}].supersedes")
        stamp(record.metadata, reach.stamps[prefix])
    return backend(call, request)


def search(backend: Handler, call: Call, request: semantic.SearchRequest) -> Any:
    for field in ("top_k", "rerank_candidate_k"):
        if (asked := getattr(request, field)) > MAX_HITS:
            message = f"{field} {asked} exceeds cap {MAX_HITS}; ask for fewer"
            raise StatusError("INVALID_ARGUMENT", message)
    readable = call.capability.reach.keys.readable
    if not readable:
        raise denied("search not in capability scope: the token has only artifact prefixes")
    # Narrowed before the cut, or foreign records would use up top_k and show in the ranks.
    if not _filtered_scope(request).startswith(readable):
        marks = [Scope(prefix).mark for prefix in readable]
        request.predicates.add(key=SCOPE_STAMP, op=semantic.PREDICATE_OP_IN, values=marks)
    reply = backend(call, request)
    hits = [hit for hit in reply.hits if hit.record.id.startswith(readable)]
    return reply if len(hits) == len(reply.hits) else semantic.SearchResponse(hits=hits)


def delete(backend: Handler, call: Call, request: semantic.DeleteRequest) -> Any:
    writable_prefix(call.capability.reach.keys, request.id, "id")
    return backend(call, request)


def expire(backend: Handler, call: Call, request: semantic.ExpireRequest) -> Any:
    writable_prefix(call.capability.reach.keys, _filtered_scope(request), f"filter {SCOPE_STAMP}")
    return backend(call, request)


def _filtered_scope(request: semantic.SearchRequest | semantic.ExpireRequest) -> str:
    """The prefix of the one scope that the request's filter names, or nothing."""
    return f"{request.filter[SCOPE_STAMP]}/" if request.filter.get(SCOPE_STAMP) else ""
