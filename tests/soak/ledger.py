"""What Drones asked and were told, in one append-only file per Cell process."""

import hashlib
import json
import os
import time

import msgspec

SETTLED = "settled"
"""The result that a Drone gives a call which it finds in doubt."""


def digest(value):
    text = json.dumps(value, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def fingerprint(type, role, payload):
    """An event, short enough to keep, and named so that a report can point to it."""
    return f"{payload['id']}:{digest([type, role, payload])}"


class Record(msgspec.Struct, tag=True):
    uid: str
    attempt: int
    time: float
    """On the monotonic clock, which the processes of one machine share."""


class Resumed(Record):
    asked_at: float
    last_write: str | None
    step: int
    state: str
    events: list[str]


class Sent(Record):
    """Recorded before the call, so a write that no ledger has was never made."""

    write: str
    after: str | None
    """The write that this Drone knew as the Run's latest."""
    step: int
    state: str | None
    """None for `transcript.append`."""
    events: list[str]


class Acknowledged(Record):
    write: str
    ref: str | None


class Ran(Record):
    """A call's function had its effect."""

    step: int
    key: str
    receipt: str
    """Different each time."""
    idempotency_key: str


class Returned(Record):
    step: int
    key: str
    receipt: str


class Said(Record):
    """A commit to the Session's journal was acknowledged."""

    line: str
    step: int


class Failed(Record):
    """An error that a Drone is meant to get over by resuming."""

    error: str
    message: str


class Snooped(Record):
    seen: dict[str, list[str]]
    """By probe that got an answer: the keys in it that are another Run's."""


class Ended(Record):
    how: str
    """One of "finished", "refused" (as stale or revoked) and "crashed"."""
    during: str
    message: str = ""


_decode = msgspec.json.Decoder(
    Resumed | Sent | Acknowledged | Ran | Returned | Said | Failed | Snooped | Ended
).decode


class LedgerWriter:
    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record(self, kind, run, *fields):
        # Unbuffered, so that SIGKILL takes nothing back.
        record = kind(run.uid, run.attempt, time.monotonic(), *fields)
        os.write(self._file, msgspec.json.encode(record) + b"\n")


class LedgerReader:
    def __init__(self, folder):
        self._folder = folder
        self._offsets = {}

    def news(self):
        """The records that were added since the last call."""
        for path in self._folder.glob("*.ledger"):
            offset = self._offsets.get(path, 0)
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    whole, newline, _ = file.read().rpartition(b"\n")
                self._offsets[path] = offset + len(whole + newline)
                yield from map(_decode, whole.splitlines())
