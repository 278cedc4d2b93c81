"""What changed between two encoded states, as splices of bytes.

Working on bytes sees every change that the encoding does, in place or not and at any depth, and
does its comparing and searching in C. How well it matches decides the size, never the result.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import Literal

type Splice = tuple[int, int, bytes]
"""At this offset of the old bytes, remove this many and insert these. Offsets ascend."""

_SMALLEST_WORTH_COMPARING = 256
_FIRST_REACH = 16
_PIECE_BYTES = 32 * 1024


def diff(old: bytes, new: bytes) -> list[Splice] | None:
    """The splices that turn `old` into `new`, or None if `new` is cheaper to store whole."""
    if min(len(old), len(new)) < _SMALLEST_WORTH_COMPARING:
        return None
    pair = _Pair(old, new)
    i = j = pair.run_after(0, 0)
    pair.trim_common_end(i)
    splices: list[Splice] = []
    budget = len(new) // 2
    reach = _FIRST_REACH
    while i < pair.old_end or j < pair.new_end:
        count = len(splices)
        match = pair.nearest_match(i, j, reach)
        if match and count >= 4 and count & (count - 1) == 0:
            # So many edits may be one shifted list, whose items look alike. Look further, rarely.
            match = max([match, *pair.distant_matches(i, j)], key=lambda m: pair.gain(i, j, *m))
        a, b = match or (pair.old_end, pair.new_end)
        back = pair.run_before(a, b, min(a - i, b - j))
        if (budget := budget - (b - back - j) - 8) < 0:
            return None
        splices.append((i, a - back - i, new[j : b - back]))
        run = pair.run_after(a, b)
        i, j = a + run, b + run
        # Where edits are dense, take them in ever larger bites, which bounds the time.
        reach = _FIRST_REACH if count < 32 + j // 2048 else reach * 2
    return splices


class Replay:
    """A state in pieces, so that a splice moves the bytes of one piece and not all that follow."""

    def __init__(self, state: bytes) -> None:
        self._pieces: list[bytearray] = []
        self._ending: list[bytes | bytearray] = [state]
        """What follows the pieces. A state that only grows is never split."""
        self._size = len(state)

    def apply(self, splices: list[Splice]) -> None:
        """Raises ValueError for splices that do not fit."""
        if len(splices) == 1 and splices[0][:2] == (self._size, 0):
            self._ending.append(inserted := splices[0][2])
            self._size += len(inserted)
            return
        pieces = self._pieces
        if self._ending:
            pieces[-1:] = _split(b"".join([*pieces[-1:], *self._ending]))
            self._ending = []
        starts = [0, *accumulate(map(len, pieces))]
        limit = starts.pop()
        # Last first, so that the offsets of those still to come stay true.
        for offset, removed, inserted in reversed(splices):
            if not 0 <= offset <= offset + removed <= limit:
                raise ValueError("a splice is out of bounds")
            limit = offset
            self._size += len(inserted) - removed
            first = index = bisect_right(starts, offset) - 1
            at = offset - starts[first]
            removed -= len(pieces[first]) - at
            pieces[first][at : len(pieces[first]) + removed] = inserted
            while removed > 0:
                piece = pieces[index := index + 1]
                removed -= (length := len(piece))
                del piece[: length + removed]
            if len(pieces[first]) > 4 * _PIECE_BYTES:
                # Up to the splice it stays one piece, for the offsets still to come.
                pieces[first + 1 : first + 1] = _split(pieces[first][at:])
                del pieces[first][at:]

    def result(self) -> bytes:
        return b"".join([*self._pieces, *self._ending])


def _split(data: bytes | bytearray) -> list[bytearray]:
    view = memoryview(data)
    return [bytearray(view[at : at + _PIECE_BYTES]) for at in range(0, len(data) + 1, _PIECE_BYTES)]


class _Pair:
    """Two byte strings. `i` and `a` index the old one, `j` and `b` the new one."""

    def __init__(self, old: bytes, new: bytes) -> None:
        self.old, self.new = old, new
        self.old_end, self.new_end = len(old), len(new)
        self._view = memoryview(new)

    def trim_common_end(self, start: int) -> None:
        run = self.run_before(self.old_end, self.new_end, min(self.old_end, self.new_end) - start)
        self.old_end -= run
        self.new_end -= run

    def run_after(self, a: int, b: int) -> int:
        """How many bytes are equal from here on."""
        limit = min(self.old_end - a, self.new_end - b)
        starts, view = self.old.startswith, self._view
        run, window = 0, 128
        while window <= limit - run and starts(view[b + run : b + run + window], a + run):
            run += window
            window *= 8
        window = min(window, limit - run)
        while window > 128:
            half = window // 2
            if starts(view[b + run : b + run + half], a + run):
                run, window = run + half, window - half
            else:
                window = half
        return run + self._equal_bytes(a + run, b + run, window, "big")

    def run_before(self, a: int, b: int, limit: int) -> int:
        """How many bytes are equal going back from here, up to `limit`."""
        starts, view = self.old.startswith, self._view
        run, window = 0, 128
        while window <= limit - run and starts(view[b - run - window : b - run], a - run - window):
            run += window
            window *= 8
        window = min(window, limit - run)
        while window > 128:
            half = window // 2
            if starts(view[b - run - half : b - run], a - run - half):
                run, window = run + half, window - half
            else:
                window = half
        return run + self._equal_bytes(a - run - window, b - run - window, window, "little")

    def _equal_bytes(self, a: int, b: int, size: int, order: Literal["big", "little"]) -> int:
        """How many of `size` bytes are equal, from the front ("big") or from the back."""
        old, new = self.old[a : a + size], self.new[b : b + size]
        differing_bits = int.from_bytes(old, order) ^ int.from_bytes(new, order)
        return size - (differing_bits.bit_length() + 7) // 8

    def nearest_match(self, i: int, j: int, reach: int) -> tuple[int, int] | None:
        """Where the two agree again after an edit at (i, j), searching in widening windows."""
        old, new, old_end, new_end = self.old, self.new, self.old_end, self.new_end
        old_half, new_half = (old_end - i) // 2, (new_end - j) // 2
        while (size := min(max(reach, 32), 256, old_half, new_half)) >= 16:
            a, b = i + min(reach, old_half), j + min(reach, new_half)
            needle = old[a : a + size]
            if new.startswith(needle, j + a - i, new_end):  # Replaced with as many bytes.
                return a, j + a - i
            if (found := new.find(needle, j, min(j + 8 * reach + size, new_end))) >= 0:
                return a, found
            if (found := old.find(new[b : b + size], i, min(i + 8 * reach + size, old_end))) >= 0:
                return found, b
            if reach >= max(old_half, new_half):
                break
            reach *= 4
        return None

    def distant_matches(self, i: int, j: int) -> list[tuple[int, int]]:
        """Where the very bytes that differ at (i, j) turn up on the other side."""
        a = self.old.find(self.new[j : j + 64], i, self.old_end)
        b = self.new.find(self.old[i : i + 64], j, self.new_end)
        return [match for match in ((a, j), (i, b)) if min(match) >= 0]

    def gain(self, i: int, j: int, a: int, b: int) -> int:
        return self.run_after(a, b) - (a - i) - (b - j)
