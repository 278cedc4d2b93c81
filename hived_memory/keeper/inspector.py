"""What an operator can read of Runs and shared scopes. Nothing here writes."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from hived_memory import errors, mapping
from hived_memory.clients.runtime import iterate_blocking, run_blocking
from hived_memory.codec.state import decode_plain
from hived_memory.drone.context import seconds
from hived_memory.journal import following
from hived_memory.journal import head as heads
from hived_memory.journal.events import time_of
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Checkpoint, CheckpointInfo, Reader
from hived_memory.journal.site import listing
from hived_memory.keeper import difference, inventory, stored
from hived_memory.keeper.access import Progress
from hived_memory.keeper.connector import Connector
from hived_memory.keeper.difference import Change
from hived_memory.keeper.inventory import JournalInfo, RunDetails, RunInfo
from hived_memory.keeper.stored import StoredMemory
from hived_memory.mapping import Scope
from hived_memory.types import Entry

READ_KEYS = ("kv.get", "kv.scan")
_READ_JOURNAL = (*READ_KEYS, "episodic.range")
_READ_SIZES = (*_READ_JOURNAL, "artifact.list")


class Which(TypedDict, total=False):
    """The keywords that choose another journal than a Run's own."""

    journal: str | None
    """Its name."""
    scope: str | None
    """In place of a uid: `session/<session>`, `agent/<agent>` or `colony/<name>`."""


class Inspector:
    """The half of an Operator that reads."""

    def __init__(self, connector: Connector, progress: Progress) -> None:
        self._connect = connector.connect
        self._progress = progress

    def runs(
        self,
        colony: str,
        *,
        status: str | None = None,
        agent: str | None = None,
        idle: float | timedelta | None = None,
    ) -> list[RunInfo]:
        """Every Run with a journal or a kv key, the latest written first.

        `status` can also be an outcome, such as "failed". `idle` keeps the Runs whose journals have
        had no write for that long, and of those only the open ones unless `status` says otherwise.
        """
        if status not in (None, *inventory.STATUSES):
            raise errors.InvalidInputError(f"status is one of {', '.join(inventory.STATUSES)}")
        status = status or (None if idle is None else "open")
        newest = math.inf if idle is None else time.time() - seconds(idle, "idle", least=0)

        def written_at(run: RunInfo) -> float:
            return run.updated_at.timestamp() if run.updated_at else 0

        with self._connect(colony, READ_KEYS, [mapping.ALL_RUNS]) as clients:
            runs = run_blocking(inventory.runs(clients, self._progress)).values()
        return [
            run
            for run in sorted(runs, key=written_at, reverse=True)
            if status in (None, run.status, run.outcome)
            and agent in (None, run.agent)
            and written_at(run) <= newest
        ]

    def info(self, colony: str, uid: str) -> RunInfo:
        """Where one Run has got to."""
        return self._find(colony, uid)[0]

    def show(self, colony: str, uid: str) -> RunDetails:
        """`info`, with the Run's attempts and sizes. It reads all that it measures."""
        run, journal = self._find(colony, uid)
        with self._connect(colony, _READ_SIZES, Scope.of_run(uid).prefixes) as clients:
            return run_blocking(inventory.details(clients, run, journal, self._progress))

    def journals(
        self, colony: str, uid: str | None = None, *, scope: str | None = None, prefix: str = ""
    ) -> list[JournalInfo]:
        """The named journals of a Run or of a shared scope, by name."""
        owner = _owner(uid, scope)
        with self._connect(colony, READ_KEYS, [owner.prefix]) as clients:
            listed = run_blocking(listing(clients.kv, owner, prefix))
        if uid and not listed:
            self.info(colony, uid)
        return [JournalInfo(each.name, time_of(each.time)) for each in listed if each.is_in_use]

    def transcript(
        self,
        colony: str,
        uid: str | None = None,
        *,
        after: int = 0,
        last: int | None = None,
        types: Collection[str] | None = None,
        **which: Unpack[Which],
    ) -> list[Entry]:
        """The committed events, shipped or not."""
        with self._journal(colony, uid, which) as reader:
            return run_blocking(reader.entries(after=after, last=last, types=types))

    def follow(
        self,
        colony: str,
        uid: str | None = None,
        *,
        after: int = 0,
        types: Collection[str] | None = None,
        missing_ok: bool = False,
        **which: Unpack[Which],
    ) -> Iterator[Entry]:
        """Each event as it is committed, until the Run is closed. `missing_ok` awaits its start."""
        with self._journal(colony, uid, which, missing_ok=missing_ok) as reader:
            yield from iterate_blocking(following.follow(reader, after=after, types=types))

    def checkpoints(
        self, colony: str, uid: str | None = None, **which: Unpack[Which]
    ) -> list[CheckpointInfo]:
        with self._journal(colony, uid, which, READ_KEYS) as reader:
            return run_blocking(reader.checkpoints())

    def state(
        self,
        colony: str,
        uid: str | None = None,
        at: int | str | None = None,
        **which: Unpack[Which],
    ) -> Checkpoint[Any]:
        """The checkpoint at a step or a ref; by default, the latest."""
        with self._journal(colony, uid, which, READ_KEYS, purged_ok=False) as reader:
            return run_blocking(reader.load(at, decode_plain))

    def diff(
        self,
        colony: str,
        uid: str | None,
        before: int | str,
        after: int | str | None = None,
        **which: Unpack[Which],
    ) -> list[Change]:
        """What changed from one step or ref to another; by default, to the latest."""
        with self._journal(colony, uid, which, READ_KEYS, purged_ok=False) as reader:
            old, new = (run_blocking(reader.load(at, decode_plain)).state for at in (before, after))
        return list(difference.changes(old, new))

    @contextmanager
    def open(
        self, colony: str, uid: str | None = None, *, scope: str | None = None
    ) -> Iterator[StoredMemory]:
        """A Run's or a shared scope's kv, logs, mail and artifacts, to read in a `with` block."""
        owner = _owner(uid, scope)
        if uid:
            self.info(colony, uid)
        with self._connect(colony, stored.OPS, owner.prefixes) as clients:
            yield StoredMemory(clients, owner, self._progress)

    def _find(self, colony: str, uid: str) -> tuple[RunInfo, Found | None]:
        scope = Scope.of_run(uid)
        with self._connect(colony, READ_KEYS, [scope.prefix]) as clients:
            try:
                if journal := run_blocking(heads.find(clients.site(scope))):
                    named = run_blocking(listing(clients.kv, scope))
                    return inventory.summarize(uid, journal.head, named), journal
            except errors.DataLossError:
                return RunInfo(uid, status="damaged"), None
        ops = (*_READ_SIZES, "semantic.search")
        with self._connect(colony, ops, scope.prefixes) as clients:
            if run_blocking(inventory.has_written(clients, scope)):
                return RunInfo(uid), None
        raise _not_found(colony, uid, "has stored nothing")

    @contextmanager
    def _journal(
        self,
        colony: str,
        uid: str | None,
        which: Which,
        ops: Collection[str] = _READ_JOURNAL,
        *,
        missing_ok: bool = False,
        purged_ok: bool = True,
    ) -> Iterator[Reader]:
        if unknown := which.keys() - Which.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        scope, name = _owner(uid, which.get("scope")), which.get("journal") or ""
        if not uid and not name:
            raise errors.InvalidInputError("a shared scope has only named journals; name one")
        with self._connect(colony, ops, [scope.prefix]) as clients:
            reader = Reader(clients.site(scope, name))
            if not missing_ok:
                found = run_blocking(reader.head())
                if name and (not found or found.head.deleted):
                    raise errors.NotFoundError(
                        f"{uid or which.get('scope')!r:.80} has no journal {name!r:.80} in Colony "
                        f"{colony!r}; `hived-memory run journals` lists those that it has",
                        run=uid,
                    )
                if not found:
                    raise _not_found(colony, uid or "", "has no journal")
                if found.head.purged and not purged_ok:
                    message = f"Run {uid!r:.80} was purged, so its state is gone"
                    raise errors.NotFoundError(message, run=uid)
            yield reader


def _owner(uid: str | None, scope: str | None) -> Scope:
    if uid is not None and scope is None:
        return Scope.of_run(uid)
    if uid is None and scope is not None:
        return Scope.named(scope)
    raise errors.InvalidInputError("name either a Run by its uid, or a shared scope")


def _not_found(colony: str, uid: str, lack: str) -> errors.NotFoundError:
    return errors.NotFoundError(
        f"Run {uid!r:.80} {lack} in Colony {colony!r}; check the Colony, and that this is the "
        "Run's metadata.uid rather than its name",
        run=uid,
    )
