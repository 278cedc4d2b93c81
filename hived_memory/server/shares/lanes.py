"""Capacities that Runs get in turn."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from hived_memory.server.call import StatusError


@dataclass(slots=True, eq=False)
class Turn:
    lane: Lane
    run: Hashable
    weight: int
    share: int
    """How much its Run may hold at once."""
    is_held: bool = False
    counts_in_all: bool = False
    bell: threading.Event | None = None
    """Only a turn that had to wait has one."""


class Lane:
    """Each Run has a queue of `most_waiting` turns, and the queues are served round-robin."""

    def __init__(self, what: str, per_run: int, in_all: int, most_waiting: int = 1_000_000) -> None:
        self.what = what
        self._per_run, self._in_all, self._most_waiting = per_run, in_all, most_waiting
        self._lock = threading.Lock()
        self._total = 0
        self._held: dict[Hashable, int] = {}
        self._queues: dict[Hashable, deque[Turn]] = {}

    def take(
        self,
        run: Hashable,
        until: float = 0,
        on_end: Callable[[Any], None] = lambda callback: None,
        *,
        weight: int = 1,
        share: int | None = None,
    ) -> Turn:
        """Raises `too_many` if the turn has not come by `until`, or by the end of the call."""
        turn = Turn(self, run, weight, share or self._per_run)
        with self._lock:
            if not self._queues and self._is_within_share(turn) and self._grant_if_room(turn):
                return turn
            if len(self._queues.get(run, ())) >= self._most_waiting:
                raise too_many(self.what)
            queue = self._queues.setdefault(run, deque())
            turn.bell = bell = threading.Event()
            queue.append(turn)
            self._serve()
        on_end(bell.set)
        bell.wait(until - time.monotonic())
        with self._lock:
            if turn.is_held:
                return turn
            queue.remove(turn)
            if not queue:
                del self._queues[run]
            self._serve()
        raise too_many(self.what)

    def give_back(self, turn: Turn, *, only_to_others: bool = False) -> None:
        """With `only_to_others`, the turn still counts against its own Run."""
        with self._lock:
            if turn.counts_in_all:
                turn.counts_in_all = False
                self._total -= turn.weight
            if turn.is_held and not only_to_others:
                turn.is_held = False
                if left := self._held.pop(turn.run) - turn.weight:
                    self._held[turn.run] = left
            if self._queues:
                self._serve()

    def _is_within_share(self, turn: Turn) -> bool:
        held = self._held.get(turn.run)
        return not held or held + turn.weight <= turn.share

    def _grant_if_room(self, turn: Turn) -> bool:
        if not self._total or self._total + turn.weight <= self._in_all:
            turn.is_held = turn.counts_in_all = True
            self._held[turn.run] = self._held.get(turn.run, 0) + turn.weight
            self._total += turn.weight
        return turn.is_held

    def _serve(self) -> None:
        while True:
            ready = (queue for queue in self._queues.values() if self._is_within_share(queue[0]))
            # Nobody overtakes a turn that lacks only room, or a heavy one would never get any.
            if not (queue := next(ready, None)) or not self._grant_if_room(queue[0]):
                return
            turn = queue.popleft()
            assert turn.bell
            turn.bell.set()
            del self._queues[turn.run]
            if queue:
                self._queues[turn.run] = queue


def too_many(what: str) -> StatusError:
    """Clients take this status to mean that nothing was done, and try again."""
    return StatusError(
        "RESOURCE_EXHAUSTED",
        f"too many {what}: this Run is past its share, or the server is full; "
        "try again, with fewer at once",
    )
