"""Ending a Run's journal from outside: closing it, and erasing its history."""

from contextlib import suppress

from msgspec.structs import replace

from hived_memory import mapping
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.swap import Swap
from hived_memory.errors import DataLossError, StaleAttemptError
from hived_memory.journal import head as heads
from hived_memory.journal import records
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head
from hived_memory.journal.shipper import Shipper
from hived_memory.mapping import Scope
from hived_memory.types import Author


async def close(kv: KVClient, episodic: EpisodicClient, uid: str) -> Found:
    """Fence every attempt, past and future, and ship the outbox. Can be repeated."""
    # Closed from the first write on, so that no attempt can slip in while the outbox ships.
    found = await heads.take_over(
        kv, Scope.of_run(uid), lambda found: replace(found.head, closed=True, run=uid)
    )
    shipper = Shipper(episodic, found)
    try:
        await shipper.drain()
    finally:
        shipper.stop()
    emptied = shipper.trim(found.head)
    try:
        return await heads.swap(found, emptied)
    except StaleAttemptError:  # Another operator is closing it too, and has the same to record.
        return found._replace(head=emptied)


async def mark_purged(kv: KVClient, uid: str) -> Found:
    """Close the Run and drop its outbox and history. The head stays, to go on fencing."""

    def emptied(found: Found) -> Head:
        old = found.head
        return Head(attempt=old.attempt, agent=old.agent, run=uid, closed=True, purged=True)

    try:
        return await heads.take_over(kv, Scope.of_run(uid), emptied)
    except DataLossError:
        await _replace_damaged_head(kv, uid)
        return await heads.take_over(kv, Scope.of_run(uid), emptied)


async def _replace_damaged_head(kv: KVClient, uid: str) -> None:
    """Leave one head that can be read, in place of a corrupt one or of several."""
    scope = Scope.of_run(uid)
    items = await kv.scan(scope.head_prefix, values=True)
    for item in items:
        with suppress(DataLossError):  # A newer format is no damage, and still raises.
            records.HEAD.unseal(item.value)
    if not items:
        return
    kept = max(items, key=lambda item: item.version > 1)
    author = mapping.author_of(kept.metadata)
    fence = Head(agent=author.agent if author else "", run=uid, closed=True, purged=True)
    stamps = mapping.stamps(Author(fence.agent, uid), scope)
    # Whoever wins this swap has left a sound head, which the caller then takes over.
    await Swap(kv, kept.key, records.seal(fence), stamps, if_version=kept.version).run()
    for rival in items:
        if rival is not kept:
            await kv.delete(rival.key)
