"""Erasing a Colony's old events.

mindD's Expire has no session filter: it erases everything in the namespace before a cursor. So
the events are read first, and the cut ends at the first one that nobody asked to lose.

The guard hides the events of other mindD clients, but cursors leave no gaps, so a gap is such an
event or one that was erased. Each cut is noted in the namespace, to tell the two apart later.
"""

import secrets
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from hived_memory import mapping
from hived_memory._wire import episodic
from hived_memory.journal import head as heads
from hived_memory.journal import packs
from hived_memory.journal.head import Found
from hived_memory.journal.shipment import Shipment
from hived_memory.journal.site import Listed
from hived_memory.keeper import inventory
from hived_memory.keeper.inventory import RunInfo
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope

WRITES = ("kv.put", "episodic.append", "episodic.expire")
PREFIXES = (mapping.ALL_RUNS, *mapping.ALL_SHARED)

_NOTES = Scope.of_run("hived-retention").log_session("cuts")
_NOTE_TYPE = "hived.retention.v1"
_AT_ONCE = 5000


class Hold(NamedTuple):
    """Something with old events that retention will not cut into."""

    kind: Literal[
        "open", "unshipped", "incomplete", "damaged", "unreadable", "shared", "journal", "foreign"
    ]
    """The status of a Run; a closed one's outbox; a shared scope; a shared journal's events
    since its last state; or another mindD client."""
    name: str
    """The Run's uid, or the shared log, mailbox or transcript."""


_FOREIGN = Hold("foreign", "")


@dataclass(frozen=True, slots=True)
class Retained:
    erased: int
    """How many events were erased or, in a dry run, would be."""
    held_back: int
    """Events that are old enough, but lie at or behind a hold."""
    holds: tuple[Hold, ...]
    """Oldest first."""


class _Owners:
    """Says what, if anything, holds an event."""

    def __init__(
        self, operation: Operation, runs: Mapping[Scope, RunInfo], *, shared: bool, foreign: bool
    ) -> None:
        self._operation = operation
        self.journals: dict[str, Found | None] = {}
        """By the session of a shared transcript, unless its journal was deleted."""
        self._shared, self.foreign = shared, None if foreign else _FOREIGN
        self._holds = {scope: _hold_of(run) for scope, run in runs.items()}

    async def hold_on(self, event: episodic.Event) -> Hold | None:
        session, author = event.session_id, mapping.author_of(event.metadata)
        if session == _NOTES:
            return None
        writer = Scope.of_run(author.run) if author and author.run else None
        if owner := mapping.run_of(session):
            if owner in self._holds:
                return self._holds[owner]
            if author and owner == writer:
                return self._hold_by(owner, author.run)
        elif place_of_head := mapping.head_prefix_of_transcript(session):
            if not self._shared:
                return Hold("shared", session)
            return await self._hold_by_journal(event, *place_of_head)
        elif author and writer and session.startswith(mapping.ALL_SHARED):
            if not self._shared:
                return Hold("shared", session)
            # An open Run may not have read its mail, and needs its event ids to append again.
            hold = self._hold_by(writer, author.run)
            if not hold and (recipient := mapping.recipient_of(session)):
                return self._hold_by(recipient, mapping.uid_of(recipient))
            return hold
        return self.foreign

    async def _hold_by_journal(
        self, event: episodic.Event, scope: Scope, head_prefix: str
    ) -> Hold | None:
        session = event.session_id
        if session not in self.journals:
            self.journals[session] = None
            for item in (await self._operation.kv.scan(head_prefix, values=False))[:1]:
                site = self._operation.site(scope, Listed.of(item).name)
                if (head := await heads.find(site)) and head.store.keys.session == session:
                    self.journals[session] = head
        if not (found := self.journals[session]) or mapping.SEQ_STAMP not in event.metadata:
            return None
        # resume() needs the events since the last state, and a shipper the unshipped ones' keys.
        is_needed = Shipment.of(event).last > min(found.head.events_at_step, found.head.shipped)
        return Hold("journal", session) if is_needed else None

    def _hold_by(self, run: Scope, uid: str) -> Hold | None:
        # Closing leaves a head, so a Run without one is open, however little it has stored.
        return self._holds.get(run, Hold("open", uid))


def _hold_of(run: RunInfo) -> Hold | None:
    if run.status == "closed" or run.status == "purged":
        return None if run.is_settled else Hold("unshipped", run.uid)
    return Hold(run.status, run.uid)


async def retain(
    operation: Operation,
    since: datetime,
    *,
    shared: bool,
    foreign: bool,
    dry_run: bool,
) -> Retained:
    # Heads first: a Run that is settled now stays so, and any other is held.
    owners = _Owners(operation, await inventory.runs(operation), shared=shared, foreign=foreign)
    noted = [
        note.metadata.get(mapping.THROUGH_STAMP, "")
        async for note in operation.episodic.range(_NOTES)
    ]
    accounted_for = max(map(int, filter(str.isdecimal, noted)), default=0)

    holds: dict[Hold, None] = {}
    floors: dict[str, int] = {}
    through = erasable = held_back = 0
    async with aclosing(operation.episodic.range("", include_deleted=True)) as events:
        async for event in events:
            if event.timestamp.ToDatetime(UTC) >= since:
                break
            if event.cursor > accounted_for + 1 and owners.foreign:
                holds[owners.foreign] = None
            accounted_for = max(accounted_for, event.cursor)
            if hold := await owners.hold_on(event):
                holds[hold] = None
            if event.session_id == _NOTES:
                continue
            if holds:
                held_back += packs.entries_in(event)
            else:
                through, erasable = event.cursor, erasable + packs.entries_in(event)
                if owners.journals.get(event.session_id) and mapping.SEQ_STAMP in event.metadata:
                    floors[event.session_id] = Shipment.of(event).last
            operation.progress("old events read", erasable + held_back)

    if erasable and not dry_run:
        for session, floor in floors.items():
            if found := owners.journals[session]:
                await found.store.raise_floor(floor)
        await _cut(operation, through)
    return Retained(erasable, held_back, tuple(holds) if held_back else ())


async def _cut(operation: Operation, through: int) -> None:
    # Noted first, so that a cut that is interrupted leaves no gap unexplained.
    key = mapping.dedup_key(_NOTES, secrets.token_hex(12))
    note = {mapping.THROUGH_STAMP: str(through)}
    await operation.episodic.append(_NOTES, _NOTE_TYPE, b"", note, dedup_key=key)
    while more := await operation.episodic.expire(before_cursor=through + 1, max_rows=_AT_ONCE):
        operation.count("events_erased", more)
