"""What one worker has to share out, and how much of it one Run may take."""

from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any

from hived_memory import rpcs
from hived_memory.server import config
from hived_memory.server.shares.lanes import Lane
from hived_memory.server.shares.pace import Pace

MIB = 1024 * 1024
THREADS = 8192
"""Each open call holds one. They are started on demand."""
CALLS_PER_RUN = 2048
IDLE_CALLS = 4096
"""Of all Runs together. The other threads stay free for calls that finish."""
IDLE_CALLS_PER_RUN: dict[rpcs.Rpc[Any, Any], int] = {
    rpcs.EPISODIC_TAIL: 256,
    rpcs.LEASE_ACQUIRE: 256,
    rpcs.EPISODIC_RANGE: 1500,  # Held ones, which cost mindD nothing.
}
SMALL_CALLS_IN_COMPANY = 3
LARGE_BYTES_PER_RUN = 4 * MIB


class BlockLanes:
    """Each block has its own, as it has its own database connections in mindD."""

    def __init__(self) -> None:
        self.small = Lane("calls", 16, 64)
        self.unknown = Lane("calls", 2, 6)
        """For calls whose size cannot be foreseen."""
        # Only so many may wait, because gRPC buffers the start of each request.
        self.large = Lane("bytes in flight", LARGE_BYTES_PER_RUN, 12 * MIB, most_waiting=128)
        self.walks = Lane("calls that walk the whole Colony", 1, 4)
        self.streams = Lane("streams", 4, 12)


class Account:
    """What is known of one Run's latest calls. Forgetting it frees none of its turns."""

    def __init__(self, board: memoryview, run: Hashable) -> None:
        self.pace = Pace(run, board)
        self.flood_pace = Pace((run,), board)
        """For small calls that had to queue. A commit must not wait for what large calls owe."""
        self.expected: dict[rpcs.Rpc[Any, Any], int] = {}
        """What its next call of each RPC is likely to cost."""


class Limits:
    def __init__(self, settings: config.Shares, board: memoryview) -> None:
        # A seat is one of the server's threads. A call that finds none is refused at once.
        self.seats = Lane("calls", CALLS_PER_RUN, THREADS, most_waiting=0)
        self.idle_seats = Lane("calls that wait", 0, IDLE_CALLS, most_waiting=0)
        self.tokenless_seats = Lane("health and reflection streams", 256, 256, most_waiting=0)
        self.uploads = Lane("uploads", settings.uploads_per_run, settings.uploads)
        self.parked = Lane("stalled readers", 16 * MIB, 64 * MIB, most_waiting=0)
        self.blocks = {rpc.block: BlockLanes() for rpc in rpcs.ALL}
        self.bytes_per_second = settings.mib_per_second * MIB
        self.account = lru_cache(8192)(partial(Account, board))
