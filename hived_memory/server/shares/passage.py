"""One call's way through its seat, its Run's pace and its turn."""

import time
from collections.abc import Callable
from typing import Any

from hived_memory.server.call import Call, Handler
from hived_memory.server.shares import costs
from hived_memory.server.shares.lanes import Lane, Turn, too_many
from hived_memory.server.shares.limits import (
    IDLE_CALLS_PER_RUN,
    LARGE_BYTES_PER_RUN,
    MIB,
    SMALL_CALLS_IN_COMPANY,
    Limits,
)
from hived_memory.server.sweeper import Sweeper

LARGE = 128 * 1024
STALL_SECONDS = 1.0
_LONGEST_WAIT = 60.0
_PATIENCE = 0.7
"""The part of its deadline that a call may wait. With no time left, it might end in doubt."""
_LARGE_TIME_SHARE, _WALK_TIME_SHARE, _FLOOD_TIME_SHARE = 1 / 4, 1 / 2, 3 / 2
"""How many such calls one Run may have under way on average, while other Runs are at work."""


class Passage:
    """For a call with one request and one reply."""

    _turn: Turn | None = None
    _cost = _paid = 0
    """In bytes: what the call has cost so far, and how much of that its pace was charged."""
    _walks = False
    _is_in_flood = False
    """Whether it had to queue while other Runs were at work."""
    _began_at = _waited = 0.0
    """When it went down the chain, and how long it has since spent on other things."""
    _caller_since: float | None = None
    """Since when the call has been waiting for its caller, if it is."""

    def __init__(self, limits: Limits, sweeper: Sweeper[Passage], call: Call) -> None:
        self._limits, self._sweeper, self._call, self._rpc = limits, sweeper, call, call.rpc
        self._lanes = limits.blocks[call.rpc.block]
        self._run = call.capability.tenant, call.capability.reach.author
        self._account = limits.account(self._run)
        self._idles = call.may_idle

    def answer(self, read: Callable[[], Any], chain: Handler) -> Any:
        self._sit_down()
        size = 0
        try:
            reply = chain(self._call, self._read(read))
            self._cost += (size := reply.ByteSize())
            return reply
        finally:
            self._settle()
            if size > LARGE:  # It stays in memory until the caller has taken it.
                self._caller_since = time.monotonic()
                self._call.on_callers_end(self._leave)
            else:
                self._leave()

    def look_for_stall(self) -> None:
        """From the sweeper's thread. A caller that is slow holds up its own Run at most."""
        if self._has_stalled_for(STALL_SECONDS) and (turn := self._turn):
            turn.lane.give_back(turn, only_to_others=True)

    def _has_stalled_for(self, seconds: float) -> bool:
        return (since := self._caller_since) is not None and time.monotonic() - since > seconds

    def _sit_down(self) -> None:
        if self._idles:
            share = IDLE_CALLS_PER_RUN[self._rpc]
            self._seat = self._limits.idle_seats.take((self._run, self._rpc), share=share)
        else:
            self._seat = self._limits.seats.take(self._run)
        self._sweeper.add(self)

    def _leave(self) -> None:
        self._sweeper.items.discard(self)
        self._hold(None)
        self._seat.lane.give_back(self._seat)

    def _read(self, read: Callable[[], Any]) -> Any:
        until = self._deadline()
        self._wait_for_turn(until)
        self._caller_since = time.monotonic()
        request = read()
        self._caller_since = None
        self._cost = costs.of_request(self._rpc, request)
        self._walks = costs.walks_the_colony(self._rpc, request)
        if (self._idles or self._walks) and self._cost < LARGE:
            self._hold(None)
        if self._walks:
            self._keep_pace(0, until)
            self._take(self._lanes.walks, until)
        self._began_at = time.monotonic()
        return request

    def _wait_for_turn(self, until: float) -> None:
        lanes, account = self._lanes, self._account
        expected = 0 if self._idles else account.expected.get(self._rpc)
        is_stream = self._rpc.streams and not self._idles
        if expected and expected > LARGE:
            was_paced, size = account.pace.has_company, min(expected, LARGE_BYTES_PER_RUN)
            self._keep_pace(size, until)
            lane, weight = (lanes.streams, 2) if is_stream else (lanes.large, max(size, MIB // 2))
            self._take(lane, until, weight)
            # Or a whole backlog would go unpaced.
            must_queue_again = not was_paced and account.pace.has_company
        else:
            lane = (
                lanes.streams if is_stream else lanes.unknown if expected is None else lanes.small
            )
            self._take(lane, until)
            # While it waited, others may have shown where it belongs.
            learned = 0 if self._idles else account.expected.get(self._rpc, 0)
            must_queue_again = learned > LARGE or (learned > 0 and expected is None)
        if must_queue_again:
            self._hold(None)
            self._wait_for_turn(until)

    def _keep_pace(self, size: int, until: float) -> None:
        if not self._account.pace.spend_in_line(size / self._limits.bytes_per_second, until):
            raise too_many(self._lanes.large.what)
        self._paid = max(self._paid, size)

    def _take(self, lane: Lane, until: float, weight: int = 1) -> None:
        lanes, pace = self._lanes, self._account.pace
        share = SMALL_CALLS_IN_COMPANY if lane is lanes.small and pace.has_company else None
        self._hold(
            turn := lane.take(self._run, until, self._call.on_end, weight=weight, share=share)
        )
        has_queued = turn.bell is not None and lane in (lanes.small, lanes.streams)
        self._is_in_flood = has_queued and pace.has_company
        if self._is_in_flood and not self._account.flood_pace.spend_in_line(0, until):
            raise too_many(lane.what)

    def _hold(self, turn: Turn | None) -> None:
        """In place of the turn that it had."""
        former, self._turn = self._turn, turn
        if former:
            former.lane.give_back(former)

    def _settle(self) -> None:
        """Learns what the call cost, and charges what it has not paid yet."""
        if self._idles or not self._began_at:
            return
        account, cost = self._account, self._cost
        before = min(account.expected.get(self._rpc, 0), LARGE_BYTES_PER_RUN)
        account.expected[self._rpc] = max(cost, 1, before // 2)
        worked = time.monotonic() - self._began_at - self._waited
        if self._rpc.block == "semantic":  # It waited for the embedder, which holds up nobody.
            worked = 0
        if self._walks or self._paid or cost > LARGE:
            by_time = worked / (_WALK_TIME_SHARE if self._walks else _LARGE_TIME_SHARE)
            rate = self._limits.bytes_per_second
            account.pace.charge(max(by_time, cost / rate) - self._paid / rate)
        else:
            account.pace.note_small_call()
            if self._is_in_flood:
                account.flood_pace.charge(min(worked, STALL_SECONDS) / _FLOOD_TIME_SHARE)

    def _deadline(self) -> float:
        left = self._call.time_remaining()
        return time.monotonic() + (_LONGEST_WAIT if left is None else left * _PATIENCE)
