"""Erasing one Run's memory, as far as mindD allows."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from hived_memory import mapping
from hived_memory.clients.runtime import Job
from hived_memory.errors import ConfigError, PermissionDeniedError
from hived_memory.fence import Fence
from hived_memory.journal import closing, erasing, packs
from hived_memory.keeper import fencing, sessions
from hived_memory.keeper.access import Clients, Progress, is_missing_namespace
from hived_memory.keeper.inventory import RunInfo
from hived_memory.mapping import Scope

OPS = (
    *("kv.get", "kv.scan", "kv.put", "kv.delete"),
    *("episodic.range", "episodic.append"),
    "semantic.expire",
    *("artifact.list", "artifact.delete"),
)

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
    is_fenced: bool = field(default=True, compare=False)
    """False without a guard, where a Cell that is still alive can write again."""


class Purge:
    def __init__(self, clients: Clients, run: RunInfo, progress: Progress) -> None:
        self._clients = clients
        self._run = run
        self._scope = Scope.of_run(run.uid)
        self._progress = progress
        self._counts = Counter[str]()

    async def run(self, thorough: bool) -> Purged:
        own = self._clients.site(self._scope)
        is_all_noted = not thorough and await sessions.are_all_noted(self._clients, self._scope)
        wait = await self._close_fence()
        # Before any erasing, so that no attempt or reader meets a head whose history is half gone.
        await closing.mark_purged(own, self._run.uid)
        await self._clients.connection.runtime.sleep(wait or 0)
        erasers: dict[str, Job[None]] = {
            "episodic": partial(self._tombstone_events, is_all_noted),  # It reads notes in kv.
            "kv": self._erase_keys,
            "semantic": self._erase_knowledge,
            "artifact": self._erase_artifacts,
        }
        absent, refusals = [], []
        for block, erase in erasers.items():
            try:
                await erase()
            except PermissionDeniedError as error:
                refusals.append(f"{block} ({error})")
            except ConfigError as error:
                if not is_missing_namespace(error):
                    raise
                absent.append(block)
        if refusals:
            raise PermissionDeniedError(
                f"Run {self._run.uid!r} is purged except in {' and '.join(refusals)}; allow that "
                "in the server's policy, and purge again",
                status="PERMISSION_DENIED",
            )
        await closing.mark_erased(own)
        return Purged(**self._counts, absent_blocks=tuple(absent), is_fenced=wait is not None)

    async def _close_fence(self) -> float | None:
        """The seconds until every guard refuses the Run's writes; None if there are no guards."""
        kv, run = self._clients.kv, self._run
        is_old = run.updated_at and run.updated_at < datetime.now(UTC) - _LONG_AGO
        if is_old and run.is_settled and (await fencing.read(kv, self._scope)).closed:
            return 0
        return await fencing.raise_to(kv, self._scope, Fence(closed=True))

    def _count(self, what: str, more: int) -> None:
        self._counts[what] += more
        self._progress(what.replace("_", " "), self._counts[what])

    async def _erase_keys(self) -> None:
        kv, scope = self._clients.kv, self._scope
        heads = scope.head_prefix, scope.named_head_prefix
        for key in [item.key async for item in kv.walk(scope.prefix, values=False)]:
            if key.startswith(scope.prefix) and not key.startswith(heads):
                await kv.delete(key)
                self._count("kv_keys" if key.startswith(scope.kv_prefix) else "journal_records", 1)

    async def _erase_knowledge(self) -> None:
        stamped = {mapping.SCOPE_STAMP: self._scope.mark}
        while erased := await self._clients.semantic.expire(stamped, max_rows=_AT_ONCE):
            self._count("knowledge_records", erased)

    async def _erase_artifacts(self) -> None:
        artifacts = self._clients.artifact
        async for meta in artifacts.list(self._scope.artifact_prefix):
            await artifacts.delete(meta.id)
            self._count("artifacts", 1)

    async def _tombstone_events(self, is_all_noted: bool) -> None:
        clients, scope = self._clients, self._scope
        for session in await sessions.of(clients, scope, self._progress, is_all_noted):
            live: dict[str, int] = {}
            left = 0
            async for event in clients.episodic.range(session, include_deleted=True):
                if not erasing.is_marker(event):
                    left += (entries := packs.entries_in(event))
                    if not event.HasField("deleted_at"):
                        live[event.id] = entries
            await erasing.tombstone(clients.episodic, scope, session, [*live])
            self._counts["events_not_erased"] += left
            self._count("events_tombstoned", sum(live.values()))
            if not left:  # Retention has erased it, so its name can go too.
                await clients.kv.delete(scope.session_note(session, by_guard=True))
