"""How much of mindD's time a Run's large calls may take while other Runs are at work.

Turns alone would let one Run keep mindD busy all the time, so that every other call found a large
one ahead of it. A Run that has the server to itself is never slowed.

A guard's workers keep these few numbers on one board of shared memory. It takes no lock, because a
race misjudges one call at most.
"""

import threading
import time
import zlib
from collections.abc import Hashable

_LATEST_RUN, _LATEST_AT, _OTHER_AT, _FIRST_RUN_SLOT = range(4)
"""Who made the latest small call and when, and when another Run last made one."""
_RUN_SLOTS = 65_536
"""For each Run, by its hash, the time until which its calls have used up its share."""
BOARD_BYTES = 8 * (_FIRST_RUN_SLOT + _RUN_SLOTS)

_COMPANY_SECONDS = 1.0
_BURST_SECONDS = 0.25


class Pace:
    """One Run's allowance: a second for each second that passes."""

    def __init__(self, run: Hashable, board: memoryview) -> None:
        self._board = board.cast("d")
        self._mark = zlib.crc32(ascii(run).encode())
        self._slot = _FIRST_RUN_SLOT + self._mark % _RUN_SLOTS
        self._line = threading.Lock()

    def note_small_call(self) -> None:
        board = self._board
        if board[_LATEST_RUN] != self._mark:
            board[_LATEST_RUN], board[_OTHER_AT] = self._mark, board[_LATEST_AT]
        board[_LATEST_AT] = time.monotonic()

    @property
    def has_company(self) -> bool:
        seen_at = self._board[_OTHER_AT if self._board[_LATEST_RUN] == self._mark else _LATEST_AT]
        return time.monotonic() - seen_at < _COMPANY_SECONDS

    def charge(self, seconds: float) -> float:
        """Returns how long the Run was already behind."""
        now = time.monotonic()
        clear_at = max(self._board[self._slot], now - _BURST_SECONDS) if self.has_company else 0
        self._board[self._slot] = clear_at + seconds
        return max(clear_at - now, 0)

    def spend(self, seconds: float) -> None:
        if behind := self.charge(seconds):
            time.sleep(behind)

    def spend_in_line(self, seconds: float, until: float) -> bool:
        """For a call that has not begun; False if it could not begin by `until`.

        Such calls pay one at a time, or their debt would hold up the calls that are under way.
        """
        if not self._line.acquire(timeout=max(until - time.monotonic(), 0)):
            return False
        try:
            if is_in_time := self.charge(0) <= max(until - time.monotonic(), 0):
                self.spend(seconds)
            return is_in_time
        finally:
            self._line.release()
