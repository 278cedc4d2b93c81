"""Finding a journal's head, taking it over, and swapping in the next one."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from hived_memory import errors, mapping
from hived_memory._wire import kv as wire
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.journal import notice, records
from hived_memory.journal.records import Head
from hived_memory.journal.site import DELETED, SETTLED, Site
from hived_memory.journal.store import Store
from hived_memory.mapping import Scope
from hived_memory.types import Author

_REF = re.compile(r"([0-9a-f]{16})\.([0-9]{1,19})")
_TAKEOVER_SECONDS = 30


class Found(NamedTuple):
    """A head, as it was stored at one version."""

    store: Store
    version: int
    head: Head
    signer: Author | None
    """Whom that record is stamped with."""

    def ref(self, step: int) -> str:
        return f"{self.store.keys.generation}.{step}" if step else ""

    def step_of(self, ref: str) -> int | None:
        """The step that a reference names, if it is to this journal."""
        match = _REF.fullmatch(ref.strip())
        return int(match[2]) if match and match[1] == self.store.keys.generation else None

    def step_at(self, at: str | int | None) -> int:
        """The step that a user means by a ref or a number; by None, the latest."""
        step = self.head.step if at is None else self.step_of(at) if type(at) is str else at
        if not self.head.step or step == 0:
            raise errors.NotFoundError(
                f"{self.store.site} has no checkpoint{' at step 0' * (at == 0)}"
            )
        if type(step) is not int:
            raise errors.NotFoundError(
                f"{at!r:.80} is neither a step nor a ref of {self.store.site}"
            )
        return step

    def check_complete(self) -> None:
        if self.head.importing:
            raise errors.DataLossError(
                f"Run {self.head.run!r:.80} is incomplete: a restore or a fork into it has not "
                "finished. Wait for that, or run the same command again"
            )

    def has_erased(self, earlier: Found) -> bool:
        """Whether the journal was purged or deleted between an earlier head and this one."""
        keys, before = self.store.keys, earlier.store.keys
        is_erased = keys.generation != before.generation or self.head.purged > earlier.head.purged
        return is_erased and keys.head_id == before.head_id

    def require(self, ref: str) -> None:
        """Refuse to pass for a journal that is known to have reached `ref`."""
        if not ref:
            return
        # A reference in somebody else's format can only say that there was a checkpoint.
        step = self.step_of(ref) if _REF.fullmatch(ref.strip()) else 1
        if step is None or step > self.head.step:
            raise errors.DataLossError(
                f"{self.store.site} reached checkpoint {ref[:80]!r}, but memory holds "
                f"{f'only {self.ref(self.head.step)!r}' if self.head.step else 'none'}. Check the "
                "endpoint and namespace, and that mindD's driver keeps its data across restarts"
            )


type Claim = Callable[[Found], Awaitable[Head | None]]
"""Makes the next head from the current one; or None, to leave that as it is."""


def now() -> int:
    return time.time_ns() // 1000


async def find(site: Site) -> Found | None:
    """The journal's head, if it has one yet. Never writes."""
    return _choose(site, await _scan(site))


async def attempt_of(kv: KVClient, scope: Scope) -> int:
    """The highest attempt that has resumed any journal of this Run; or 0."""
    found = await find(Site(kv, EpisodicClient(kv.connection, ""), scope))
    return found.head.attempt if found else 0


async def reread(found: Found) -> Found | None:
    """The same head as it is now: quicker than finding it."""
    site, keys, _ = found.store
    record = await site.kv.get(keys.head) if found.version > 1 else None
    if record and record.found:
        return _read(site, keys.head_id, record)
    return await find(site)


async def find_or_create(site: Site) -> Found:
    """Two create-only writes to one key can both succeed on Postgres, so each racer uses its own.

    A blank becomes the head only through a writer that saw it alone, and only while it is still
    at version 1. Of two blanks that both exist, the later one was never alone.
    """

    async def attempt() -> Found:
        for _ in range(20):
            items = await _scan(site)
            if found := _choose(site, items):
                return found
            if not items:
                key = site.scope.head_prefix_of(site.name) + secrets.token_hex(8)
                stamps = {mapping.SCOPE_STAMP: site.scope.mark}
                stamps |= mapping.journal_name_stamp(site.name)
                await site.kv.create_once(key, records.seal(Head()), stamps)
            for item in items[1:]:
                with suppress(errors.ConflictError):  # It is gone already, or has become the head.
                    await site.kv.delete(item.key, if_version=1)
        raise errors.DataLossError(f"mindD does not keep the head of {site}; check its kv driver")

    return await site.kv.connection.retrying(attempt)


async def take_over(found: Found, claim: Claim) -> Found:
    """Swap in what `claim` makes of the current head, under a fresh writer id."""
    site = found.store.site
    give_up_at = time.monotonic() + _TAKEOVER_SECONDS
    taker = notice.Taker()
    # No pause between tries: an old Cell that is still committing is the one to outrun.
    while time.monotonic() < give_up_at:
        if (claimed := await claim(found)) is None:
            return found
        await taker.before_try(found.store, found.head.writer)
        head = replace(claimed, writer=secrets.token_hex(8), time=now())
        store = Store.of(site, found.store.keys.head_id, head)
        outcome = await swap(store, found.version, head).run()
        if not isinstance(outcome, Mismatch):
            return Found(store, outcome, head, Author(head.agent, head.run))
        found = winner(found, outcome) or await find_or_create(site)
    raise errors.UnavailableError(
        f"another writer keeps committing to {site}; stop its Cell and try again"
    )


def swap(store: Store, version: int, head: Head) -> Swap:
    """The write that replaces the head at `version`."""
    stamps = store.stamps
    if name := store.site.name:
        status = [DELETED] * (head.deleted or head.purged) + [SETTLED] * head.is_settled
        stamps = {**stamps, **mapping.journal_name_stamp(name), mapping.TIME_STAMP: str(head.time)}
        if status:
            stamps[mapping.STATUS_STAMP] = " ".join(status)
    kv = store.site.kv
    return Swap(kv, kv.put_request(store.keys.head, records.seal(head), stamps, if_version=version))


def winner(found: Found, mismatch: Mismatch) -> Found | None:
    """The head that a swap from `found` lost to, unless it is gone."""
    site, keys, _ = found.store
    return _read(site, keys.head_id, mismatch.found) if mismatch.found.found else None


async def _scan(site: Site) -> list[wire.KVItem]:
    return await site.kv.scan(site.scope.head_prefix_of(site.name), values=True)


def _choose(site: Site, items: list[wire.KVItem]) -> Found | None:
    heads = [item for item in items if item.version > 1] if len(items) > 1 else items
    if len(heads) > 1:
        raise errors.DataLossError(f"{site} has two heads; was a backup restored over live data?")
    return _read(site, heads[0].key.rpartition("/")[2], heads[0]) if heads else None


def _read(site: Site, head_id: str, record: wire.KVItem | wire.GetResponse) -> Found:
    head = records.open_head(record.value)
    signer = mapping.author_of(record.metadata)
    return Found(Store.of(site, head_id, head), record.version, head, signer)
