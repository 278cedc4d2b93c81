"""artifact: ids cannot hold a slash, so they go by the prefixes' second spelling."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hived_memory._wire import artifact
from hived_memory.mapping import FILE_NAME, clashes_on_fs
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.confinement.common import check_readable, denied, stamp, writable_prefix

_FIRST_PAGE, _LARGEST_PAGE = 32, 1000


def put(backend: Handler, call: Call, messages: Iterator[artifact.PutRequest]) -> Any:
    first = next(messages)
    init, reach = first.init, call.capability.reach
    prefix = writable_prefix(reach.artifacts, init.id, "id")
    _check_id(init.id)
    if init.id == prefix:
        raise denied("id not in capability scope: a bare prefix could never be listed")
    if any(key.strip().lower().startswith("x-amz-") for key in init.metadata):
        raise denied("metadata not in capability scope: S3 may read an x-amz- key as its own")
    stamp(init.metadata, reach.stamps[prefix])
    return backend(call, chain([first], messages))


def read(backend: Handler, call: Call, request: artifact.GetRequest | artifact.StatRequest) -> Any:
    check_readable(call.capability.reach.artifacts, request.id, "id")
    _check_id(request.id)
    return backend(call, request)


def delete(backend: Handler, call: Call, request: artifact.DeleteRequest) -> Any:
    writable_prefix(call.capability.reach.artifacts, request.id, "id")
    _check_id(request.id)
    return backend(call, request)


def _check_id(id: str) -> None:
    if not FILE_NAME.fullmatch(id):
        raise StatusError("INVALID_ARGUMENT", f"artifact: id must match ^{FILE_NAME.pattern}$")
    if clashes_on_fs(id):
        raise denied("id not in capability scope: mindD keeps its own files under .json names")


def list_(
    backend: Handler, call: Call, request: artifact.ListRequest
) -> Iterator[artifact.ArtifactMeta]:
    # Filtered here, because mindD would walk on past the prefix in search of a match.
    wanted = dict(request.filter).items()
    matching = (
        meta
        for prefix in call.capability.reach.artifacts.readable
        for meta in _under(prefix, backend, call, request)
        if all(meta.metadata.get(key) == value for key, value in wanted)
    )
    yield from islice(matching, request.limit or None)


def _under(
    prefix: str, backend: Handler, call: Call, request: artifact.ListRequest
) -> Iterator[artifact.ArtifactMeta]:
    """List has no upper bound, and on S3 each entry costs a request.

    So pages start small, and each entry is passed on as it comes.
    """
    cursor, size = max(prefix, request.start_after), _FIRST_PAGE
    while cursor.startswith(prefix):
        size = min(size, request.limit or size)
        page = artifact.ListRequest(namespace=request.namespace, start_after=cursor, limit=size)
        count = 0
        for meta in backend(call, page):
            count += 1
            if meta.id <= cursor:
                continue
            if not meta.id.startswith(prefix):
                return
            yield meta
            cursor = meta.id
        if count < size or cursor == page.start_after:
            return
        size = min(size * 4, _LARGEST_PAGE)
