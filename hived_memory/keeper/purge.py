"""Erasing one Run's memory, as far as mindD allows."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from hived_memory import mapping
from hived_memory.errors import ConfigError, PermissionDeniedError
from hived_memory.fence import Fence
from hived_memory.journal import closing, erasing, packs
from hived_memory.keeper import fencing, sessions
from hived_memory.keeper.access import is_missing_namespace
from hived_memory.keeper.inventory import RunInfo
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope

WRITES = ("kv.put", "kv.delete", "episodic.append", "semantic.expire", "artifact.delete")
_AT_ONCE = 1000
_LONG_AGO = timedelta(minutes=10)
"""Far more than clocks can differ by while their tokens still work."""


@dataclass(frozen=True, slots=True)
class Purged:
    """What one purge did, and what is left."""

    journal_records: int = 0
    kv_keys: int = 0
    knowledge_records: int = 0
    artifacts: int = 0
    events_tombstoned: int = 0
    events_not_erased: int = 0
    """All of the Run's tombstones. mindD keeps their payloads until retention reaches them."""
    absent_blocks: tuple[str, ...] = ()
    """The blocks whose namespace the server does not have."""
    is_fenced: bool = True
    """False without a guard, where a Cell that is still alive can write again."""


async def purge(operation: Operation, run: RunInfo, *, thorough: bool) -> Purged:
    scope = Scope.of_run(run.uid)
    is_all_noted = not thorough and await sessions.are_all_noted(operation, scope)
    wait = await _close_fence(operation, scope, run)
    # Before any erasing, so that no attempt or reader meets a head whose history is half gone.
    await closing.mark_purged(operation.site(scope), run.uid)
    await operation.connection.runtime.sleep(wait or 0)
    erasers: dict[str, Callable[[Operation, Scope], Awaitable[None]]] = {
        "episodic": partial(_tombstone_events, is_all_noted=is_all_noted),  # It reads notes in kv.
        "kv": _erase_keys,
        "semantic": _erase_knowledge,
        "artifact": _erase_artifacts,
    }
    absent, refusals = [], []
    for block, erase in erasers.items():
        try:
            await erase(operation, scope)
        except PermissionDeniedError as error:
            refusals.append(f"{block} ({error})")
        except ConfigError as error:
            if not is_missing_namespace(error):
                raise
            absent.append(block)
    if refusals:
        raise PermissionDeniedError(
            f"Run {run.uid!r} is purged except in {' and '.join(refusals)}; allow that in the "
            "server's policy, and purge again",
            status="PERMISSION_DENIED",
        )
    await closing.mark_erased(operation.site(scope))
    counts = operation.counts_for(Purged)
    return Purged(**counts, absent_blocks=tuple(absent), is_fenced=wait is not None)


async def _close_fence(operation: Operation, scope: Scope, run: RunInfo) -> float | None:
    """The seconds until every guard refuses the Run's writes; None if there are no guards."""
    is_old = run.updated_at and run.updated_at < datetime.now(UTC) - _LONG_AGO
    if is_old and run.is_settled and (await fencing.read(operation.kv, scope)).closed:
        return 0
    return await fencing.raise_to(operation.kv, scope, Fence(closed=True))


async def _erase_keys(operation: Operation, scope: Scope) -> None:
    heads = scope.head_prefix, scope.named_head_prefix
    for key in [item.key async for item in operation.kv.walk(scope.prefix, values=False)]:
        if key.startswith(scope.prefix) and not key.startswith(heads):
            await operation.kv.delete(key)
            operation.count("kv_keys" if key.startswith(scope.kv_prefix) else "journal_records")


async def _erase_knowledge(operation: Operation, scope: Scope) -> None:
    stamped = {mapping.SCOPE_STAMP: scope.mark}
    while erased := await operation.semantic.expire(stamped, max_rows=_AT_ONCE):
        operation.count("knowledge_records", erased)


async def _erase_artifacts(operation: Operation, scope: Scope) -> None:
    async for meta in operation.artifact.list(scope.artifact_prefix):
        await operation.artifact.delete(meta.id)
        operation.count("artifacts")


async def _tombstone_events(operation: Operation, scope: Scope, *, is_all_noted: bool) -> None:
    for session in await sessions.of(operation, scope, is_all_noted):
        live: dict[str, int] = {}
        left = 0
        async for event in operation.episodic.range(session, include_deleted=True):
            if not erasing.is_marker(event):
                left += (entries := packs.entries_in(event))
                if not event.HasField("deleted_at"):
                    live[event.id] = entries
        await erasing.tombstone(operation.episodic, scope, session, [*live])
        operation.counts["events_not_erased"] += left
        operation.count("events_tombstoned", sum(live.values()))
        if not left:  # Retention has erased it, so its name can go too.
            await operation.kv.delete(scope.session_note(session, by_guard=True))
