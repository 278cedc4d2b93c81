"""How fast a Run may move bytes while other Runs are at work.

Turns alone would let one Run keep mindD busy all the time, so that every other call found a large
one ahead of it. A Run that has the server to itself is never slowed.
"""

import threading
import time
import zlib
from collections.abc import Hashable

BOARD_BYTES = 24
_COMPANY_SECONDS = 1.0
_BURST_SECONDS = 0.25


class Company:
    """Who has lately made a small call. A guard's workers keep it on one board that they share.

    It takes no lock: a race misjudges one call.
    """

    def __init__(self, board: memoryview) -> None:
        self._board = board.cast("d")

    @staticmethod
    def mark_of(run: Hashable) -> int:
        return zlib.crc32(ascii(run).encode())

    def note(self, mark: int) -> None:
        board = self._board
        if board[0] != mark:
            board[0], board[2] = mark, board[1]
        board[1] = time.monotonic()

    def has_others(self, mark: int) -> bool:
        latest, latest_at, other_at = self._board.tolist()
        return time.monotonic() - (other_at if latest == mark else latest_at) < _COMPANY_SECONDS


class Pace:
    """One Run's allowance."""

    def __init__(self, run: Hashable, company: Company, bytes_per_second: float) -> None:
        self.mark = Company.mark_of(run)
        self._company = company
        self._rate = bytes_per_second
        self._clear_at = 0.0
        self._line = threading.Lock()

    @property
    def has_company(self) -> bool:
        return self._company.has_others(self.mark)

    def charge(self, size: float) -> float:
        """Counts the bytes, and returns how long those before them have yet to take."""
        now = time.monotonic()
        clear_at = max(self._clear_at, now - _BURST_SECONDS) if self.has_company else 0
        self._clear_at = clear_at + size / self._rate
        return max(clear_at - now, 0)

    def charge_time(self, seconds: float) -> None:
        self.charge(seconds * self._rate)

    def spend(self, size: int) -> None:
        if wait := self.charge(size):
            time.sleep(wait)

    def spend_in_line(self, size: int, until: float) -> bool:
        """For a call that has not begun. One at a time, so that those under way are not stalled."""
        if not self._line.acquire(timeout=max(until - time.monotonic(), 0)):
            return False
        try:
            if self.has_company and self._clear_at > max(until, time.monotonic()):
                return False
            self.spend(size)
            return True
        finally:
            self._line.release()
