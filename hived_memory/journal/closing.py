"""Ending a Run's journal from outside: closing it, and erasing its history."""

from msgspec.structs import replace

from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.errors import StaleAttemptError
from hived_memory.journal import head as heads
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head
from hived_memory.journal.shipper import Shipper
from hived_memory.mapping import Scope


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

    return await heads.take_over(kv, Scope.of_run(uid), emptied)
