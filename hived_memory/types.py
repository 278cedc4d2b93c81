"""The plain values that cross the public API. None shows a payload in its repr."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

type Access = Literal["read", "write"]
type Status = Literal["open", "closed", "purged", "incomplete", "damaged", "unreadable"]
type Outcome = Literal["succeeded", "failed", "cancelled", "timed_out"]
type Isolation = Literal["run", "colony"]

OUTCOMES: tuple[str, ...] = get_args(Outcome.__value__)
STATUSES: tuple[str, ...] = (*get_args(Status.__value__), *OUTCOMES)
"""What a list of Runs can be narrowed to."""


@dataclass(frozen=True, slots=True)
class Run:
    """One attempt at one execution of an Agent."""

    colony: str
    agent: str
    uid: str
    """hiveD's `metadata.uid`, which no other Run ever has; not the Run's name."""
    attempt: int = 1
    _: KW_ONLY
    session: str | None = None
    hive: str | None = None
    agent_version: str | None = None
    parent_run: str | None = None


class Author(NamedTuple):
    """Who wrote a record."""

    agent: str
    run: str
    """The Run's uid."""


@dataclass(frozen=True, slots=True)
class Event:
    """Something to append to a transcript or a log."""

    type: str
    payload: Any = field(default=None, repr=False)
    """Data of the standard types, or bytes. An object is stored as its fields."""
    _: KW_ONLY
    role: str = ""
    id: str | None = None
    """A log stores one event per id, which makes appending again after a restart safe."""


@dataclass(slots=True)
class Entry:
    """An event as it is read back from a transcript, a log or a mailbox."""

    seq: int
    """Its place in the stream; pass it as `after=` to read on from here."""
    step: int | None
    """The step that it was committed with or after. Only transcripts have steps."""
    time: datetime
    type: str
    role: str
    payload: Any = field(repr=False)
    author: Author | None
    """The Run that committed or appended it."""
    id: str | None = None
    is_vouched: bool = False
    """Whether the guard saw the author store it. If not, the author is only what a writer says."""
    duration: float | None = None
    """How many seconds a recorded call took."""
