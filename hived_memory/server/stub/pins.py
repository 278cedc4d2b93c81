"""Tells other processes that a data file is in use, whatever else this process does with it.

SQLite says so with POSIX locks, and a process loses those when it closes any descriptor of the
file, as an agent does that reads or copies its working folder. The next process to leave would
then delete the log from under us. Linux's open file description locks have no such flaw.
"""

import fcntl
import struct
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

_IN_USE = {"": (0x4000_0002, 510), "-shm": (128, 1)}
"""By suffix, the start and length of what each open connection locks: part of SQLite's format."""


def pin(path: Path, *, locks: ExitStack, descriptors: ExitStack) -> None:
    """Close `locks` before the connection, so that it can tidy up, and `descriptors` after it."""
    if sys.platform == "linux":
        for suffix, (start, length) in _IN_USE.items():
            pinned = Path(f"{path}{suffix}")
            file = descriptors.enter_context(pinned.open("rb", buffering=0))
            lock, unlock = (
                struct.pack("hhqqi4x", kind, 0, start, length, 0)
                for kind in (fcntl.F_RDLCK, fcntl.F_UNLCK)
            )
            with suppress(OSError):  # Some sandboxes lack them, and SQLite's own locks remain.
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)
                locks.callback(fcntl.fcntl, file, fcntl.F_OFD_SETLK, unlock)
