"""Protobuf's times as whole microseconds, in a range that SQLite's integers can add."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

SECOND = 1_000_000
_LONGEST = 2**63 // 1000  # Go's durations stop here, at about 292 years.
_FURTHEST = 2**62


def span(duration: Duration) -> int:
    """Rounded up, so that a positive duration stays positive. Negative ones are 0."""
    return max(0, min(duration.seconds * SECOND - (-duration.nanos // 1000), _LONGEST))


def instant(timestamp: Timestamp) -> int:
    return max(-_FURTHEST, min(timestamp.seconds * SECOND + timestamp.nanos // 1000, _FURTHEST))


def set_instant(timestamp: Timestamp, micros: int) -> None:
    timestamp.seconds = micros // SECOND
    timestamp.nanos = micros % SECOND * 1000
