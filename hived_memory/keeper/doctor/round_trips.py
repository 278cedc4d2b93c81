"""Writing to each block, reading that back, and erasing it. Some faults show only on a write."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any

from hived_memory import mapping
from hived_memory._wire import semantic
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.errors import DataLossError, PermissionDeniedError
from hived_memory.keeper.access import Clients
from hived_memory.mapping import Scope

EVENT_TYPE = "hived-doctor"
DENSE_RECORDS = 48
"""More than the 40 that pgvector's index picks unless it may scan on."""
_NAME = "sample"
_BYTES = b"sample"
_LIFE = 120


def _expect(is_right: bool) -> None:
    if not is_right:
        raise DataLossError("it took a write, but did not give it back")


async def _kv(to: Clients, scope: Scope) -> None:
    key = scope.kv_key(_NAME)
    await to.kv.put(key, _BYTES, {}, ttl=timedelta(seconds=_LIFE))
    _expect((await to.kv.get(key)).value == _BYTES)
    await to.kv.delete(key)


async def _episodic(to: Clients, scope: Scope) -> None:
    session = scope.log_session(_NAME)
    key = mapping.dedup_key(session, _NAME)
    await to.episodic.append(session, EVENT_TYPE, _BYTES, {}, dedup_key=key)
    try:
        _expect([event.payload async for event in to.episodic.range(session)] == [_BYTES])
    finally:
        with suppress(PermissionDeniedError):  # The trial of Run isolation reports what is left.
            await erase_events(to.episodic)


async def erase_events(log: EpisodicClient) -> None:
    """Expire knows no session, so it is aimed only at events just seen to be a doctor's."""
    through, count = 0, 0
    async with aclosing(log.range("", include_deleted=True)) as events:
        async for event in events:
            if event.type != EVENT_TYPE:
                raise PermissionDeniedError("it holds other events, which Expire would erase")
            through, count = event.cursor, count + 1
    if count:
        await log.expire(before_cursor=through + 1, max_rows=count)


async def _semantic(to: Clients, scope: Scope) -> None:
    _expect(await _count_hits(to, scope, 1, semantic.SEARCH_MODE_SPARSE) == 1)


async def count_dense_hits(to: Clients, scope: Scope) -> int:
    return await _count_hits(to, scope, DENSE_RECORDS, semantic.SEARCH_MODE_DENSE)


async def _count_hits(to: Clients, scope: Scope, records: int, mode: semantic.SearchMode) -> int:
    mark = {mapping.SCOPE_STAMP: scope.mark}
    texts = [f"{_NAME} {n}" for n in range(records)]
    await to.semantic.upsert(
        [semantic.Record(id=scope.knowledge_id(t), content=t, metadata=mark) for t in texts]
    )
    try:
        hits = await to.semantic.search(
            text=_NAME, vector=(), mode=mode, top_k=records, filter=mark
        )
        return len(hits)
    finally:
        await to.semantic.expire(mark, max_rows=records)


async def _artifact(to: Clients, scope: Scope) -> None:
    async def chunks() -> AsyncGenerator[bytes]:
        yield _BYTES

    id = scope.artifact_id(_NAME)
    await to.artifact.put(id, chunks, {mapping.SCOPE_STAMP: scope.mark}, size=len(_BYTES))
    try:
        _, pieces = await to.artifact.get(id)
        _expect(b"".join([piece async for piece in pieces]) == _BYTES)
        _expect([meta.id async for meta in to.artifact.list(scope.artifact_prefix)] == [id])
    finally:
        await to.artifact.delete(id)


async def _lease(to: Clients, scope: Scope) -> None:
    key = scope.lease_key(_NAME)
    held = await to.lease.acquire(key, {}, ttl=_LIFE, wait=0)
    try:
        _expect(bool(await to.lease.inspect(key)))
    finally:
        await to.lease.release(key, held.holder_id, timeout=to.connection.timeout)


BY_BLOCK: dict[str, Callable[[Clients, Scope], Coroutine[Any, Any, None]]] = {
    "kv": _kv,
    "episodic": _episodic,
    "semantic": _semantic,
    "artifact": _artifact,
    "lease": _lease,
}
