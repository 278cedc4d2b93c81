"""What an operator can read of Runs and shared scopes. Nothing here writes."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypedDict, Unpack

from hived_memory import errors, mapping
from hived_memory.clients.connection import DEFAULT_RETRY_FOR, DEFAULT_TIMEOUT
from hived_memory.clients.runtime import iterate_blocking, run_blocking
from hived_memory.codec.state import decode_plain
from hived_memory.drone.context import seconds
from hived_memory.journal import following
from hived_memory.journal.events import time_of
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Checkpoint, CheckpointInfo, Reader
from hived_memory.journal.site import listing
from hived_memory.keeper import difference, inventory
from hived_memory.keeper.difference import Change
from hived_memory.keeper.inventory import JournalInfo, RunDetails, RunInfo
from hived_memory.keeper.issuer import Issuer, signer_of
from hived_memory.keeper.operation import Operation, Progress
from hived_memory.keeper.stored import StoredMemory
from hived_memory.mapping import Scope
from hived_memory.types import STATUSES, Entry


class Which(TypedDict, total=False):
    """The keywords that choose another journal than a Run's own."""

    journal: str | None
    """Its name."""
    scope: str | None
    """In place of a uid: `session/<session>`, `agent/<agent>` or `colony/<name>`."""


class Inspector:
    """The half of an Operator that reads."""

    def __init__(
        self,
        issuer: Issuer,
        *,
        progress: Progress | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
    ) -> None:
        self._begin = partial(
            Operation, signer_of(issuer), progress=progress, timeout=timeout, retry_for=retry_for
        )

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
        if status not in (None, *STATUSES):
            raise errors.InvalidInputError(f"status is one of {', '.join(STATUSES)}")
        status = status or (None if idle is None else "open")
        newest = math.inf if idle is None else time.time() - seconds(idle, "idle", least=0)

        def written_at(run: RunInfo) -> float:
            return run.updated_at.timestamp() if run.updated_at else 0

        with self._begin(colony, [mapping.ALL_RUNS]) as operation:
            runs = run_blocking(inventory.runs(operation)).values()
        return [
            run
            for run in sorted(runs, key=written_at, reverse=True)
            if status in (None, run.status, run.outcome)
            and agent in (None, run.agent)
            and written_at(run) <= newest
        ]

    def info(self, colony: str, uid: str) -> RunInfo:
        """Where one Run has got to."""
        with self._run(colony, uid) as (_, run, _):
            return run

    def show(self, colony: str, uid: str) -> RunDetails:
        """`info`, with the Run's attempts and sizes. It reads all that it measures."""
        with self._run(colony, uid) as (operation, run, journal):
            return run_blocking(inventory.details(operation, run, journal))

    def journals(
        self, colony: str, uid: str | None = None, *, scope: str | None = None, prefix: str = ""
    ) -> list[JournalInfo]:
        """The named journals of a Run or of a shared scope, by name."""
        with self._owner(colony, uid, scope) as (operation, owner):
            listed = run_blocking(listing(operation.kv, owner, prefix))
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
        with self._journal(colony, uid, which) as reader:
            return run_blocking(reader.checkpoints())

    def state(
        self,
        colony: str,
        uid: str | None = None,
        at: int | str | None = None,
        **which: Unpack[Which],
    ) -> Checkpoint[Any]:
        """The checkpoint at a step or a ref; by default, the latest."""
        with self._journal(colony, uid, which, purged_ok=False) as reader:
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
        with self._journal(colony, uid, which, purged_ok=False) as reader:
            old, new = (run_blocking(reader.load(at, decode_plain)).state for at in (before, after))
        return list(difference.changes(old, new))

    @contextmanager
    def open(
        self, colony: str, uid: str | None = None, *, scope: str | None = None
    ) -> Iterator[StoredMemory]:
        """A Run's or a shared scope's kv, logs, mail and artifacts, to read in a `with` block."""
        with self._owner(colony, uid, scope) as (operation, owner):
            yield StoredMemory(operation, owner)

    @contextmanager
    def _run(self, colony: str, uid: str) -> Iterator[tuple[Operation, RunInfo, Found | None]]:
        with self._begin(colony, Scope.of_run(uid).prefixes) as operation:
            yield operation, *_find(operation, colony, uid)

    @contextmanager
    def _owner(
        self, colony: str, uid: str | None, scope: str | None
    ) -> Iterator[tuple[Operation, Scope]]:
        owner = _scope_of(uid, scope)
        with self._begin(colony, owner.prefixes) as operation:
            if uid:
                _find(operation, colony, uid)
            yield operation, owner

    @contextmanager
    def _journal(
        self,
        colony: str,
        uid: str | None,
        which: Which,
        *,
        missing_ok: bool = False,
        purged_ok: bool = True,
    ) -> Iterator[Reader]:
        if unknown := which.keys() - Which.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        scope, name = _scope_of(uid, which.get("scope")), which.get("journal") or ""
        if not uid and not name:
            raise errors.InvalidInputError("a shared scope has only named journals; name one")
        with self._begin(colony, [scope.prefix]) as operation:
            reader = Reader(operation.site(scope, name))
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


def _scope_of(uid: str | None, scope: str | None) -> Scope:
    if uid is not None and scope is None:
        return Scope.of_run(uid)
    if uid is None and scope is not None:
        return Scope.named(scope)
    raise errors.InvalidInputError("name either a Run by its uid, or a shared scope")


def _find(operation: Operation, colony: str, uid: str) -> tuple[RunInfo, Found | None]:
    if not (found := run_blocking(inventory.find(operation, uid))):
        raise _not_found(colony, uid, "has stored nothing")
    return found


def _not_found(colony: str, uid: str, lack: str) -> errors.NotFoundError:
    return errors.NotFoundError(
        f"Run {uid!r:.80} {lack} in Colony {colony!r}; check the Colony, and that this is the "
        "Run's metadata.uid rather than its name",
        run=uid,
    )
