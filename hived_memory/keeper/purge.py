"""Erasing one Run's memory, as far as mindD allows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from hived_memory import mapping
from hived_memory.errors import ConfigError, PermissionDeniedError
from hived_memory.journal import closing, erasing, packs
from hived_memory.journal.site import Site
from hived_memory.keeper import inventory
from hived_memory.keeper.access import Clients, Progress, is_missing_namespace
from hived_memory.mapping import Scope

OPS = (
    *("kv.get", "kv.scan", "kv.put", "kv.delete"),
    *("episodic.range", "episodic.append"),
    "semantic.expire",
    *("artifact.list", "artifact.delete"),
)

_AT_ONCE = 1000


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


class Purge:
    def __init__(self, clients: Clients, uid: str, progress: Progress) -> None:
        self._clients = clients
        self._uid = uid
        self._scope = Scope.of_run(uid)
        self._progress = progress
        self._counts = Counter[str]()

    async def run(self) -> Purged:
        # First, so that no attempt or reader meets a head whose history is half gone.
        await closing.mark_purged(
            Site(self._clients.kv, self._clients.episodic, self._scope), self._uid
        )
        erasers = {
            "kv": self._erase_keys,
            "semantic": self._erase_knowledge,
            "artifact": self._erase_artifacts,
            "episodic": self._tombstone_events,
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
                f"Run {self._uid!r} is purged except in {' and '.join(refusals)}; allow that in "
                "the server's policy, and purge again",
                status="PERMISSION_DENIED",
            )
        return Purged(**self._counts, absent_blocks=tuple(absent))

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

    async def _tombstone_events(self) -> None:
        live: defaultdict[str, dict[str, int]] = defaultdict(dict)
        async for event in inventory.events_of(self._clients, self._scope, self._progress):
            if not erasing.is_marker(event):
                self._counts["events_not_erased"] += (entries := packs.entries_in(event))
                if not event.HasField("deleted_at"):
                    live[event.session_id][event.id] = entries
        for session, events in live.items():
            await erasing.tombstone(self._clients.episodic, self._scope, session, [*events])
            self._count("events_tombstoned", sum(events.values()))
