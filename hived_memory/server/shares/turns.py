"""A capacity that Runs get in turn."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Lane(NamedTuple):
    what: str
    per_run: int
    in_all: int
    most_waiting: int = 1_000_000
    """Of one Run. gRPC buffers the start of each request."""


@dataclass(slots=True, eq=False)
class Turn:
    turns: "Turns"
    run: Hashable
    weight: int
    share: int
    """How much its Run may hold at once."""
    is_held: bool = False
    counts_in_all: bool = False
    bell: threading.Event | None = None


class Turns:
    """Each Run has a queue, and the queues are served round-robin."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._lock = threading.Lock()
        self._total = 0
        self._held: Counter[Hashable] = Counter()
        self._queues: dict[Hashable, deque[Turn]] = {}

    def take(self, turn: Turn, until: float, on_end: Callable[[Any], None]) -> bool:
        """False if the turn has not come by `until`, or by the end of the call."""
        with self._lock:
            if not self._queues and self._is_within_share(turn) and self._has_room(turn):
                self._grant(turn)
                return True
            if len(self._queues.get(turn.run, ())) >= self._lane.most_waiting:
                return False
            queue = self._queues.setdefault(turn.run, deque())
            turn.bell = bell = threading.Event()
            queue.append(turn)
            self._serve()
        on_end(bell.set)
        bell.wait(until - time.monotonic())
        with self._lock:
            if not turn.is_held:
                queue.remove(turn)
                if not queue:
                    del self._queues[turn.run]
                self._serve()
            return turn.is_held

    def give_back(self, turn: Turn) -> None:
        with self._lock:
            if turn.is_held:
                turn.is_held = False
                if left := self._held.pop(turn.run) - turn.weight:
                    self._held[turn.run] = left
            self._discount(turn)

    def discount(self, turn: Turn) -> None:
        """From now on the turn holds up only its own Run."""
        with self._lock:
            self._discount(turn)

    def _discount(self, turn: Turn) -> None:
        if turn.counts_in_all:
            turn.counts_in_all = False
            self._total -= turn.weight
        self._serve()

    def _is_within_share(self, turn: Turn) -> bool:
        held = self._held[turn.run]
        return not held or held + turn.weight <= turn.share

    def _has_room(self, turn: Turn) -> bool:
        return not self._total or self._total + turn.weight <= self._lane.in_all

    def _grant(self, turn: Turn) -> None:
        turn.is_held = turn.counts_in_all = True
        self._held[turn.run] += turn.weight
        self._total += turn.weight
        if turn.bell:
            turn.bell.set()

    def _serve(self) -> None:
        while self._queues:
            ready = (queue for queue in self._queues.values() if self._is_within_share(queue[0]))
            # Nobody overtakes a turn that lacks only room, or a heavy one would never get any.
            if not (queue := next(ready, None)) or not self._has_room(queue[0]):
                return
            self._grant(turn := queue.popleft())
            del self._queues[turn.run]
            if queue:
                self._queues[turn.run] = queue
