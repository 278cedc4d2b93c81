"""Refuses the attempts of a Run that was replaced, closed or revoked. Servers keep no state for it.

Each Run has one record in mindD, which only rises, and a server trusts what it read for a moment:

1. Guard A reads the record, and lets attempt 1 write.
2. Attempt 2 writes through guard B, which raises the record first.
3. A's copy is at most `TRUST` old, so it soon reads again, and refuses attempt 1.

An operator who raises the record is told how long that takes, and a purge waits for it.
"""

from hived_memory.server.fence.gate import LOCAL_TRUST, TRUST, Gate

__all__ = ["LOCAL_TRUST", "TRUST", "Gate"]
