"""One call's way through its seat, its Run's pace and its turn."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from hived_memory import rpcs
from hived_memory.server import config
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.news import is_held
from hived_memory.server.shares import costs
from hived_memory.server.shares.pace import Pace
from hived_memory.server.shares.seats import Seats, too_many
from hived_memory.server.shares.turns import Lane, Turn, Turns

MIB = 1024 * 1024
LARGE = 128 * 1024
STALL_SECONDS = 1.0
_LONGEST_WAIT = 60.0
_LARGE_TIME_SHARE, _WALK_TIME_SHARE, _FLOOD_TIME_SHARE = 1 / 4, 1 / 2, 3 / 2
"""How many such calls one Run may have under way on average, while other Runs are at work."""

_SMALL = Lane("calls", 16, 64)
_SMALL_IN_COMPANY = 3
_FIRST = Lane("calls", 2, 6)
"""For calls whose size cannot be foreseen."""
_BYTES = Lane("bytes in flight", 4 * MIB, 12 * MIB, most_waiting=128)
_WALKS = Lane("calls that walk the whole Colony", 1, 4)
STREAMS = Lane("streams", 4, 12)


class _Run(NamedTuple):
    pace: Pace
    small_pace: Pace
    """For small calls that had to queue. A commit must not wait for what large calls owe."""
    expected: dict[rpcs.Rpc[Any, Any], int]
    """What its latest calls of each RPC cost."""


class Commons:
    """What the calls of one server share."""

    def __init__(
        self,
        settings: config.Shares,
        board: memoryview,
        on_refusal: Callable[[Call, StatusError], None],
    ) -> None:
        self.seats = Seats()
        self.uploads = Lane("uploads", settings.uploads_per_run, settings.uploads)
        self.on_refusal = on_refusal
        self.passages: set[Passage] = set()
        self.bytes_per_second = settings.mib_per_second * MIB
        self.run = lru_cache(8192)(lambda name: _Run(Pace(name, board), Pace((name,), board), {}))
        self._turns: dict[tuple[Lane, str], Turns] = {}

    def turns(self, lane: Lane, block: str) -> Turns:
        """Each block has its own, as it has its own database connections in mindD."""
        return self._turns.get((lane, block)) or self._turns.setdefault((lane, block), Turns(lane))


class Passage:
    """For a call with one request and one reply."""

    def __init__(self, commons: Commons, call: Call) -> None:
        self._commons, self._call, self._rpc, self._on_end = commons, call, call.rpc, call.on_end
        self._name: Hashable = call.capability.tenant, call.capability.reach.author
        self._pace, self._small_pace, self._expected = commons.run(self._name)
        self._idles = call.rpc in (rpcs.EPISODIC_TAIL, rpcs.LEASE_ACQUIRE) or is_held(call)
        self._seat = self._name, call.rpc if self._idles else None
        self._turn: Turn | None = None
        self._cost = self._paid = 0
        """In bytes: what the call has cost so far, and how much of that its pace was charged."""
        self._walks = False
        self._is_in_flood = False
        """Whether it had to queue while other Runs were at work."""
        self._began_at = self._waited = 0.0
        """When it went down the chain, and how long it has since spent on other things."""
        self._caller_since: float | None = None
        """Since when the call has been waiting for its caller, if it is."""
        self._checking = threading.Lock()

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
                self._on_end(self._leave)
            else:
                self._leave()

    def check(self) -> None:
        """Called a few times a second from another thread, to find a caller that has stalled."""
        with self._checking:
            if (since := self._caller_since) and time.monotonic() - since > self._patience():
                self._on_stall()

    def _patience(self) -> float:
        return STALL_SECONDS

    def _on_stall(self) -> None:
        """A caller that is slow holds up its own Run at most."""
        if turn := self._turn:
            turn.turns.discount(turn)

    def _sit_down(self) -> None:
        try:
            self._commons.seats.take(self._seat)
        except StatusError as error:
            self._commons.on_refusal(self._call, error)
            raise
        self._commons.passages.add(self)

    def _leave(self) -> None:
        self._commons.passages.discard(self)
        self._give_back()
        self._commons.seats.release(self._seat)

    def _read(self, read: Callable[[], Any]) -> Any:
        until = self._deadline()
        self._wait_for_turn(until)
        self._caller_since = time.monotonic()
        request = read()
        self._caller_since = None
        self._cost = costs.of_request(self._rpc, request)
        self._walks = walks = costs.walks_the_colony(self._rpc, request)
        if (self._idles or walks) and self._cost < LARGE:
            self._give_back()
        if is_held(self._call):  # There are many, and they have nothing to stall on.
            self._commons.passages.discard(self)
        if walks:
            self._keep_pace(0, until)
            self._take(_WALKS, until)
        self._began_at = time.monotonic()
        return request

    def _wait_for_turn(self, until: float) -> None:
        expected = 0 if self._idles else self._expected.get(self._rpc)
        is_stream = self._rpc.streams and not self._idles
        if expected and expected > LARGE:
            was_paced, size = self._pace.has_company, min(expected, _BYTES.per_run)
            self._keep_pace(size, until)
            lane, weight = (STREAMS, 2) if is_stream else (_BYTES, max(size, MIB // 2))
            self._take(lane, until, weight)
            if not was_paced and self._pace.has_company:  # Or a whole backlog would go unpaced.
                self._give_back()
                self._wait_for_turn(until)
            return
        self._take(STREAMS if is_stream else _FIRST if expected is None else _SMALL, until)
        learned = self._expected.get(self._rpc)
        if learned and not self._idles and (learned > LARGE or expected is None):
            self._give_back()  # While it waited, others showed where it belongs.
            self._wait_for_turn(until)

    def _keep_pace(self, size: int, until: float) -> None:
        if not self._pace.spend_in_line(size / self._commons.bytes_per_second, until):
            raise self._refusal(_BYTES)
        self._paid = max(self._paid, size)

    def _take(self, lane: Lane, until: float, weight: int = 1) -> None:
        share = _SMALL_IN_COMPANY if lane is _SMALL and self._pace.has_company else lane.per_run
        turn = Turn(self._commons.turns(lane, self._rpc.block), self._name, weight, share)
        if not turn.turns.take(turn, until, self._on_end):
            raise self._refusal(lane)
        self._give_back()
        self._turn = turn
        self._is_in_flood = lane in (_SMALL, STREAMS) and bool(turn.bell) and self._pace.has_company
        if self._is_in_flood and not self._small_pace.spend_in_line(0, until):
            raise self._refusal(lane)

    def _give_back(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            turn.turns.give_back(turn)

    def _settle(self) -> None:
        """Learns what the call cost, and charges what it has not paid yet."""
        if self._idles or not self._began_at:
            return
        before = min(self._expected.get(self._rpc, 0), _BYTES.per_run)
        self._expected[self._rpc] = max(cost := self._cost, 1, before // 2)
        worked = time.monotonic() - self._began_at - self._waited
        if self._rpc.block == "semantic":  # It waited for the embedder, which holds up nobody.
            worked = 0
        if not (self._walks or self._paid or cost > LARGE):
            self._pace.note_small_call()
            if self._is_in_flood:
                self._small_pace.charge(min(worked, STALL_SECONDS) / _FLOOD_TIME_SHARE)
            return
        by_time = worked / (_WALK_TIME_SHARE if self._walks else _LARGE_TIME_SHARE)
        rate = self._commons.bytes_per_second
        self._pace.charge(max(by_time, cost / rate) - self._paid / rate)

    def _deadline(self) -> float:
        """Some of the caller's time is left for the call itself, or it might end in doubt."""
        left = self._call.time_remaining()
        return time.monotonic() + (_LONGEST_WAIT if left is None else left * 0.7)

    def _refusal(self, lane: Lane) -> StatusError:
        error = too_many(f"{lane.what}: this Run is past its share, or the server is full")
        self._commons.on_refusal(self._call, error)
        return error
