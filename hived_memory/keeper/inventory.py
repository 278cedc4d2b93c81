"""What a Colony's Runs have stored. Nothing here writes.

Bare mindD clips no listing to a token's prefixes, so every one is tested here as well.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import batched
from typing import Literal, NamedTuple

from hived_memory import mapping
from hived_memory.clients.artifact import size_of
from hived_memory.errors import ConfigError, DataLossError
from hived_memory.fence import EVERY_ATTEMPT, Fence
from hived_memory.journal import head as heads
from hived_memory.journal import packs, records
from hived_memory.journal.events import time_of
from hived_memory.journal.head import Found
from hived_memory.journal.site import Listed, listing
from hived_memory.keeper import fencing, sessions
from hived_memory.keeper.access import has_any, if_configured
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope
from hived_memory.types import Status

_HEADS_AT_ONCE = 200


@dataclass(frozen=True, slots=True)
class RunInfo:
    uid: str
    agent: str = ""
    status: Status = "open"
    """Open until an operator closes it, whatever phase hiveD has it in.

    A restore or a fork into an `incomplete` Run has not finished. A `damaged` Run's head is
    corrupt; an `unreadable` one's is in a newer format than ours.
    """
    attempt: int = 0
    step: int = 0
    state_bytes: int = 0
    events: int = 0
    unshipped_events: int = 0
    """Committed, but not yet known to have reached the episodic block."""
    unshipped_checkpoints: int = 0
    updated_at: datetime | None = None
    """The last write to any of its journals."""
    journals: int = 0
    """How many named journals it has. The other figures are of the Run's own."""
    unsettled_journals: int = 0
    """Those that are not closed yet, or have an outbox to ship."""
    outcome: str = ""
    """How it ended, if whoever closed it said so."""
    is_partly_purged: bool = False
    """A purge has begun and not got to its end, so the status is still `closed`."""

    @property
    def is_settled(self) -> bool:
        """Whether its journals will never be written to again."""
        unshipped = self.unshipped_events or self.unshipped_checkpoints or self.unsettled_journals
        return self.status in ("closed", "purged") and not unshipped


class JournalInfo(NamedTuple):
    name: str
    updated_at: datetime


class Attempt(NamedTuple):
    attempt: int
    from_step: int
    resumed_at: datetime


class Usage(NamedTuple):
    records: int
    bytes: int


@dataclass(frozen=True, slots=True)
class RunDetails:
    run: RunInfo
    ref: str
    """Of the latest checkpoint; empty before the first."""
    attempts: tuple[Attempt, ...]
    """The latest few calls of `resume()`."""
    usage: dict[str, Usage]
    """Of the journal, transcript, kv and artifacts."""
    revoked: int | Literal["all"] = 0
    """The highest attempt that is revoked."""


def summarize(uid: str, head: records.Head, named: Collection[Listed]) -> RunInfo:
    time = max([head.time, *(each.time for each in named)])
    is_partly_purged = head.purged and bool(head.erasing)
    status: Status = "closed" if head.closed else "open"
    if head.purged and not is_partly_purged:
        status = "purged"
    return RunInfo(
        uid,
        head.agent,
        "incomplete" if head.importing else status,
        attempt=head.attempt,
        step=head.step,
        state_bytes=head.size,
        events=head.events,
        unshipped_events=head.events - head.shipped,
        unshipped_checkpoints=len(head.checkpoints),
        updated_at=time_of(time) if time else None,
        outcome=head.outcome,
        is_partly_purged=is_partly_purged,
        journals=sum(each.is_in_use for each in named),
        unsettled_journals=sum(each.is_in_use and not each.is_settled for each in named),
    )


async def find(operation: Operation, uid: str) -> tuple[RunInfo, Found | None] | None:
    """One Run, with its own journal if it has one. None if it has stored nothing."""
    scope = Scope.of_run(uid)
    try:
        if journal := await heads.find(operation.site(scope)):
            return summarize(uid, journal.head, await listing(operation.kv, scope)), journal
    except DataLossError:
        return RunInfo(uid, status="damaged"), None
    return (RunInfo(uid), None) if await has_written(operation, scope) else None


async def runs(operation: Operation) -> dict[Scope, RunInfo]:
    """Every Run that has a journal or a kv key."""
    kv = operation.kv
    found: dict[Scope, RunInfo] = {}
    named: defaultdict[Scope, list[Listed]] = defaultdict(list)
    head_keys: defaultdict[Scope, list[str]] = defaultdict(list)
    # One walk: on Postgres each further Scan would sort all of the Colony's keys again.
    async for item in kv.walk(mapping.ALL_RUNS, values=False):
        operation.count("keys_read")
        if scope := mapping.run_of_head(item.key):
            head_keys[scope].append(item.key)
        elif scope := mapping.scope_of_named_head(item.key):
            named[scope].append(Listed.of(item))
        if (author := mapping.author_of(item.metadata)) and author.run:
            scope = Scope.of_run(author.run)
            if scope not in found and item.key.startswith(scope.prefix):
                found[scope] = RunInfo(author.run, author.agent)

    scopes = list(head_keys)
    for batch in batched(scopes, _HEADS_AT_ONCE, strict=False):
        items = await kv.multi_get([head_keys[scope][0] for scope in batch])
        values = {item.key: item.value for item in items}
        for scope in batch:
            known = found.get(scope) or RunInfo(mapping.uid_of(scope))
            first, *rivals = head_keys[scope]
            try:
                if first in values and not rivals:
                    head = records.open_head(values[first])
                elif journal := await heads.find(operation.site(scope)):
                    head = journal.head
                else:
                    continue
                found[scope] = summarize(known.uid, head, named[scope])
            except DataLossError:
                found[scope] = replace(known, status="damaged")
            except ConfigError as error:
                if error.status:  # The server's complaint, not the record's.
                    raise
                found[scope] = replace(known, status="unreadable")
        operation.count("Runs_read", len(batch))
    return found


async def details(operation: Operation, run: RunInfo, journal: Found | None) -> RunDetails:
    scope = Scope.of_run(run.uid)
    counts, sizes = Counter[str](), Counter[str]()

    def count(part: str, size: int, entries: int = 1) -> None:
        counts[part] += entries
        sizes[part] += size
        operation.count("records_measured", entries)

    # mindD tells a value's size only by sending the value.
    async for item in operation.kv.walk(scope.prefix, values=True):
        count("kv" if item.key.startswith(scope.kv_prefix) else "journal", len(item.value))
    transcripts = [scope.transcript_session]
    async for named in operation.named_journals(scope):
        if not named.head.deleted:
            transcripts.append(named.store.keys.session)
    with if_configured():
        for session in transcripts:
            async for event in operation.episodic.range(session):
                count("transcript", len(event.payload), packs.entries_in(event))
    with if_configured():
        async for meta in operation.artifact.list(scope.artifact_prefix):
            count("artifacts", size_of(meta))

    revoked = (await fencing.read(operation.kv, scope)).revoked
    parts = ("journal", "transcript", "kv", "artifacts")
    takeovers = journal.head.takeovers if journal else ()
    return RunDetails(
        run,
        journal.ref(run.step) if journal else "",
        tuple(Attempt(each.attempt, each.step, time_of(each.time)) for each in takeovers),
        {part: Usage(counts[part], sizes[part]) for part in parts},
        "all" if revoked == EVERY_ATTEMPT else revoked,
    )


async def has_written(operation: Operation, scope: Scope) -> bool:
    """Whether there is a trace of this Run, among those that can be found at once."""
    if await has_any(operation.kv.walk(scope.prefix, values=False)):
        return True
    if await fencing.read(operation.kv, scope) != Fence():
        return True
    with if_configured():
        if await has_any(operation.artifact.list(scope.artifact_prefix)):
            return True
    with if_configured():
        if await sessions.exist(operation, scope):
            return True
    return await has_knowledge(operation, scope)


async def has_knowledge(operation: Operation, scope: Scope) -> bool:
    with if_configured():
        return await operation.semantic.has_any({mapping.SCOPE_STAMP: scope.mark}, scope.prefix)
    return False
