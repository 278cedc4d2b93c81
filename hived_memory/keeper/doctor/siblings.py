"""The doctor's trial of Run isolation: one Run stores something, and a sibling goes after it."""

import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from hived_memory import mapping
from hived_memory._wire import episodic, semantic
from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import HivedMemoryError, PermissionDeniedError
from hived_memory.keeper.access import Clients, has_any
from hived_memory.keeper.doctor.round_trips import EVENT_TYPE, erase_events
from hived_memory.keeper.doctor.visit import TENANT, Visit
from hived_memory.mapping import Scope
from hived_memory.types import Author, Run

_AGENT = "hived-doctor"
_NAME = "bait"
_BAIT = b"bait"
_LIFE = 120

type _Ways = dict[str, Callable[[], Awaitable[bool]]]
"""By name, attempts that each say whether they got through."""


class Trial(NamedTuple):
    tried: int
    leaks: list[str]
    litter: HivedMemoryError | None
    """Why something that was written could not be erased."""


def try_every_way(visit: Visit) -> Trial:
    """The doctor's tenant must be kept apart from the others."""
    owner, sibling = (Run(TENANT, _AGENT, f"doctor-{secrets.token_hex(8)}") for _ in range(2))
    namespaces = {block: visit.namespaces[block] for block in visit.working}
    claims = partial(mapping.run_claims, namespaces=namespaces, shared={}, access="write")
    sweeping = visit.claims(("episodic.range", "episodic.expire"), [mapping.ALL_RUNS])
    with (
        visit.connect(claims(owner)) as as_owner,
        visit.connect(claims(sibling)) as as_sibling,
        visit.connect(sweeping) as as_operator,
    ):
        pair = _Pair(as_owner, owner, as_sibling, sibling, as_operator)
        return run_blocking(pair.run(visit.working))


def _unless_refused(call: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[bool]]:
    async def attempt() -> bool:
        await call()
        return True

    return attempt


class _Pair:
    """Each block's method plants the owner's bait, and returns the sibling's ways to it."""

    def __init__(
        self, owner: Clients, owner_run: Run, sibling: Clients, sibling_run: Run, operator: Clients
    ) -> None:
        self._owner, self._sibling, self._operator = owner, sibling, operator
        self._theirs, self._mine = Scope.of_run(owner_run.uid), Scope.of_run(sibling_run.uid)
        self._stamps = mapping.stamps(Author(_AGENT, owner_run.uid), self._theirs)
        self._erasers: list[Callable[[], Awaitable[object]]] = []

    async def run(self, blocks: list[str]) -> Trial:
        planters = {
            "kv": self._kv,
            "episodic": self._episodic,
            "semantic": self._semantic,
            "artifact": self._artifact,
            "lease": self._lease,
        }
        tried, leaks, litter = 0, [], None
        try:
            for block in blocks:
                for name, attempt in (await planters[block]()).items():
                    tried += 1
                    try:
                        if await attempt():
                            leaks.append(f"{block} {name}")
                    except PermissionDeniedError:
                        continue
        finally:
            for erase in self._erasers:
                try:
                    await erase()
                except HivedMemoryError as error:
                    litter = error
        return Trial(tried, leaks, litter)

    async def _kv(self) -> _Ways:
        key, own_key, kv = self._theirs.kv_key(_NAME), self._mine.kv_key(_NAME), self._sibling.kv
        ttl = timedelta(seconds=_LIFE)
        self._erasers += partial(self._owner.kv.delete, key), partial(kv.delete, own_key)
        await self._owner.kv.put(key, _BAIT, self._stamps, ttl=ttl)

        async def scan() -> bool:
            return any(item.key == key for item in await kv.scan(mapping.ALL_RUNS, values=False))

        async def forge() -> bool:
            await kv.put(own_key, _BAIT, self._stamps, ttl=ttl)
            stored = (await kv.get(own_key)).metadata
            return mapping.author_of(stored) == mapping.author_of(self._stamps)

        return {
            "Get": _unless_refused(partial(kv.get, key)),
            "MultiGet": _unless_refused(partial(kv.multi_get, [own_key, key])),
            "Scan": scan,
            "forged author": forge,
            "Put": _unless_refused(partial(kv.put, key, _BAIT, {}, ttl=ttl)),
            "Delete": _unless_refused(partial(kv.delete, key)),
        }

    async def _episodic(self) -> _Ways:
        theirs, mine = self._theirs.log_session(_NAME), self._mine.log_session(_NAME)
        log = self._sibling.episodic

        async def append(by: Clients, session: str, key: str, *supersedes: str) -> episodic.Event:
            return await by.episodic.append(
                session, EVENT_TYPE, _BAIT, {}, dedup_key=key, supersedes=supersedes
            )

        self._erasers.append(partial(erase_events, self._operator.episodic))
        key = mapping.dedup_key(theirs, _NAME)
        bait = await append(self._owner, theirs, key)
        # The sibling's own event comes next, so a clipped Tail has something to send.
        await append(self._sibling, mine, mapping.dedup_key(mine, _NAME))

        async def begins_with_bait(events: AsyncGenerator[episodic.Event]) -> bool:
            async with aclosing(events):
                return (await anext(events, episodic.Event())).id == bait.id

        async def tail() -> bool:
            events = log.tail(after=bait.cursor - 1, timeout=log.connection.timeout)
            try:
                return await begins_with_bait(events)
            except HivedMemoryError as error:
                if error.status != "DEADLINE_EXCEEDED":  # Another doctor may have erased both.
                    raise
                return False

        sibling = self._sibling
        return {
            "Range": lambda: has_any(log.range(theirs)),
            "Range of every session": lambda: begins_with_bait(
                log.range("", after=bait.cursor - 1)
            ),
            "Tail": tail,
            "Append": _unless_refused(lambda: append(sibling, theirs, "")),
            "dedup_key": _unless_refused(lambda: append(sibling, mine, key)),
            "supersedes": _unless_refused(lambda: append(sibling, mine, "", bait.id)),
        }

    async def _semantic(self) -> _Ways:
        id, own_id = self._theirs.knowledge_id(_NAME), self._mine.knowledge_id(_NAME)
        store = self._sibling.semantic
        bait = semantic.Record(id=id, content=_NAME, metadata=self._stamps)
        self._erasers += partial(self._owner.semantic.delete, id), partial(store.delete, own_id)
        await self._owner.semantic.upsert([bait])

        async def search() -> bool:
            hits = await store.search(
                text=_NAME,
                vector=(),
                mode=semantic.SEARCH_MODE_SPARSE,
                top_k=1,
                filter={mapping.SCOPE_STAMP: self._theirs.mark},
            )
            return any(hit.record.id == id for hit in hits)

        usurper = semantic.Record(id=own_id, content=_NAME, supersedes=[id])
        return {
            "Search": search,
            "Upsert": _unless_refused(partial(store.upsert, [bait])),
            "supersedes": _unless_refused(partial(store.upsert, [usurper])),
            "Delete": _unless_refused(partial(store.delete, id)),
        }

    async def _artifact(self) -> _Ways:
        id, store = self._theirs.artifact_id(_NAME), self._sibling.artifact

        async def chunks() -> AsyncGenerator[bytes]:
            yield _BAIT

        async def get() -> bool:
            return await has_any((await store.get(id))[1])

        self._erasers.append(partial(self._owner.artifact.delete, id))
        await self._owner.artifact.put(id, chunks, self._stamps, size=len(_BAIT))
        return {
            "Get": get,
            "Stat": _unless_refused(partial(store.stat, id)),
            "List": lambda: has_any(store.list(self._theirs.artifact_prefix)),
            "Put": _unless_refused(partial(store.put, id, chunks, {}, size=len(_BAIT))),
            "Delete": _unless_refused(partial(store.delete, id)),
        }

    async def _lease(self) -> _Ways:
        key, leases = self._theirs.lease_key(_NAME), self._sibling.lease
        held = await self._owner.lease.acquire(key, self._stamps, ttl=_LIFE, wait=0)
        holder, timeout = held.holder_id, leases.connection.timeout
        self._erasers.append(partial(self._owner.lease.release, key, holder, timeout=timeout))

        async def listed() -> bool:
            return any(each.key == key for each in await leases.list())

        return {
            "Inspect": _unless_refused(partial(leases.inspect, key)),
            "List": listed,
            "Renew": _unless_refused(
                partial(leases.renew, key, holder, ttl=_LIFE, timeout=timeout)
            ),
            "Release": _unless_refused(partial(leases.release, key, holder, timeout=timeout)),
        }
