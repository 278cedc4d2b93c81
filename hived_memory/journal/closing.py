"""Ending a Run's journals from outside: closing them, and marking them purged."""

from contextlib import suppress

from msgspec.structs import replace

from hived_memory import mapping
from hived_memory.errors import DataLossError
from hived_memory.journal import head as heads
from hived_memory.journal import records
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head
from hived_memory.journal.shipper import Shipper
from hived_memory.journal.site import Site, listing
from hived_memory.journal.store import Store


async def close(own: Site, uid: str, outcome: str | None) -> None:
    """Fence every attempt, past and future, and ship each outbox. Can be repeated."""

    async def closed(found: Found) -> Head | None:
        found.check_complete()
        head = replace(found.head, closed=True, run=uid, outcome=outcome or found.head.outcome)
        return None if head == found.head and head.is_settled else head

    # The Run's own head first: from then on, no attempt can open a name that is not listed here.
    fenced = [await heads.take_over(await heads.find_or_create(own), closed)]
    for listed in await listing(own.kv, own.scope):
        if not listed.is_settled:
            found = await heads.find_or_create(own._replace(name=listed.name))
            fenced.append(await heads.take_over(found, closed))
    for found in fenced:
        if not found.head.is_settled:
            await _ship(found)


async def mark_purged(own: Site, uid: str) -> None:
    """Close the Run's journals and drop what they hold. Each head stays, to go on fencing.

    It names the generations that are still to be erased, until `mark_erased`.
    """

    async def emptied(found: Found) -> Head:
        old = found.head
        return Head(
            attempt=old.attempt,
            agent=old.agent,
            run=uid,
            closed=True,
            purged=True,
            outcome=old.outcome,
            generation=old.generation,
            erasing=tuple({*old.erasing, found.store.keys.generation}),
            unpacked=min(old.unpacked, 1),
        )

    async def mark(site: Site) -> None:
        try:
            found = await heads.find_or_create(site)
        except DataLossError:
            await _replace_damaged_head(site, uid)
            found = await heads.find_or_create(site)
        await heads.take_over(found, emptied)

    await mark(own)
    for listed in await listing(own.kv, own.scope):
        await mark(own._replace(name=listed.name))


async def mark_erased(own: Site) -> None:
    """Record that a purge has got to its end."""

    async def erased(found: Found) -> Head:
        return replace(found.head, erasing=())

    await heads.take_over(await heads.find_or_create(own), erased)


async def _ship(found: Found) -> None:
    shipper = Shipper(found)
    try:
        await shipper.drain()
    finally:
        shipper.stop()
    # If this loses, another operator is closing the Run too, and has the same to record.
    await heads.swap(found.store, found.version, shipper.trim(found.head)).run()


async def _replace_damaged_head(site: Site, uid: str) -> None:
    """Leave one head that can be read, in place of a corrupt one or of several."""
    items = await site.kv.scan(site.scope.head_prefix_of(site.name), values=True)
    for item in items:
        with suppress(DataLossError):  # A newer format is no damage, and still raises.
            records.open_head(item.value)
    if not items:
        return
    kept = max(items, key=lambda item: item.version > 1)
    head_id, author = kept.key.rpartition("/")[2], mapping.author_of(kept.metadata)
    agent = author.agent if author else ""
    # Nothing tells any more which format it began in, or what is left of it.
    fence = Head(agent=agent, run=uid, closed=True, purged=True, unpacked=1, erasing=(head_id,))
    # Whoever wins this swap has left a sound head, which the caller then takes over.
    await heads.swap(Store.of(site, head_id, fence), kept.version, fence).run()
    for rival in items:
        if rival is not kept:
            await site.kv.delete(rival.key)
