"""What an operator does to Runs: reading, sending, copying, closing, purging and retention."""

import math
import os
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from hived_memory import errors, mapping
from hived_memory.clients.connection import DEFAULT_RETRY_FOR, DEFAULT_TIMEOUT
from hived_memory.clients.runtime import iterate_blocking, run_blocking
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.codec.state import decode_plain
from hived_memory.drone.context import Context, seconds
from hived_memory.drone.mailbox import MESSAGE, inbox_of
from hived_memory.journal import closing, following
from hived_memory.journal import head as heads
from hived_memory.journal.events import time_of
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Checkpoint, CheckpointInfo, Reader
from hived_memory.journal.site import Site, listing
from hived_memory.keeper import archive, difference, inventory, moving, purge, retention, stored
from hived_memory.keeper.access import Clients, Progress
from hived_memory.keeper.difference import Change
from hived_memory.keeper.inventory import JournalInfo, RunDetails, RunInfo
from hived_memory.keeper.issuer import Issuer
from hived_memory.keeper.moving import Exported
from hived_memory.keeper.purge import Purged
from hived_memory.keeper.retention import Retained
from hived_memory.keeper.stored import StoredMemory
from hived_memory.mapping import Scope
from hived_memory.types import Entry, Event, Outcome

_READ_KEYS = ("kv.get", "kv.scan")
_READ_JOURNAL = (*_READ_KEYS, "episodic.range")
_READ_SIZES = (*_READ_JOURNAL, "artifact.list")
_SEND = ("episodic.append",)
_CLOSE = (*_READ_KEYS, "kv.put", "kv.delete", "episodic.append")

# The guard sends nothing while it skips the events of other Runs.
_COLONY_SCAN_TIMEOUT = 100.0


class Which(TypedDict, total=False):
    """The keywords that choose another journal than a Run's own."""

    journal: str | None
    """Its name."""
    scope: str | None
    """In place of a uid: `session/<session>`, `agent/<agent>` or `colony/<name>`."""


class Operator:
    """Reads and manages any Run of the Issuer's Hive. Every method blocks.

    Each call has a short token of its own, for just its prefixes and ops. Reading writes nothing,
    so it never disturbs a live Drone. A uid that has stored nothing raises NotFoundError.
    """

    def __init__(
        self,
        issuer: Issuer,
        *,
        progress: Progress | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
    ) -> None:
        self._issuer = issuer
        self._is_guarded = issuer.isolation == "run"
        self._progress: Progress = progress or (lambda what, count: None)
        self._timeout = timeout
        self._retry_for = retry_for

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

        with self._connect(colony, _READ_KEYS, [mapping.ALL_RUNS]) as clients:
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
        with self._connect(colony, _READ_KEYS, [owner.prefix]) as clients:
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
        with self._journal(colony, uid, which, _READ_KEYS) as reader:
            return run_blocking(reader.checkpoints())

    def state(
        self,
        colony: str,
        uid: str | None = None,
        at: int | str | None = None,
        **which: Unpack[Which],
    ) -> Checkpoint[Any]:
        """The checkpoint at a step or a ref; by default, the latest."""
        with self._journal(colony, uid, which, _READ_KEYS, purged_ok=False) as reader:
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
        with self._journal(colony, uid, which, _READ_KEYS, purged_ok=False) as reader:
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
        with self._connect(colony, stored.OPS, owner.prefixes, scans_colony=True) as clients:
            yield StoredMemory(clients, owner, self._progress, is_guarded=self._is_guarded)

    def send(
        self,
        colony: str,
        uid: str,
        payload: object,
        *,
        id: str | None = None,
        missing_ok: bool = False,
    ) -> None:
        """Leave a message in the Run's `memory.mailbox`. One `id` arrives once.

        `missing_ok` also sends to a Run that has not written yet.
        """
        with suppress(*[errors.NotFoundError] * missing_ok):
            if self.info(colony, uid).status in ("closed", "purged"):
                message = f"Run {uid!r:.80} is closed, so no Drone would read the message"
                raise errors.RunClosedError(message, run=uid)
        scope = Scope.of_run(uid)
        with self._connect(colony, _SEND, [scope.prefix]) as clients:
            context = Context(
                clients.connection, scope, clients.namespaces, is_guarded=self._is_guarded
            )
            run_blocking(inbox_of(context, uid).append(Event(MESSAGE, payload, id=id)))

    def fork(
        self, colony: str, uid: str, new_uid: str, *, step: int | str | None = None
    ) -> RunInfo:
        """Start a new Run with this one's states and transcript up to a step; by default, the last.

        Named journals and the other blocks have no such step, and are not copied.
        """
        with self._journal(colony, uid, {}, purged_ok=False) as reader:
            source = run_blocking(reader.head())
            assert source
            at = source.step_at(step)
            with self._importing(colony, new_uid) as clients:
                run_blocking(moving.fork(clients, source, at, new_uid, self._progress))
        return self.info(colony, new_uid)

    def export(self, colony: str, uid: str, path: str | os.PathLike[str]) -> Exported:
        """Write the Run's private memory to a file, apart from its knowledge and leases."""
        run, journal = self._find(colony, uid)
        if run.status == "purged":
            raise errors.NotFoundError(f"Run {uid!r:.80} was purged, so it is empty", run=uid)
        if journal:
            journal.check_complete()
        prefixes = Scope.of_run(uid).prefixes
        with (
            self._connect(colony, moving.EXPORT_OPS, prefixes, scans_colony=True) as clients,
            archive.writing(Path(path)) as file,
        ):
            return run_blocking(moving.export(clients, run, file, self._progress))

    def restore(
        self, colony: str, path: str | os.PathLike[str], *, uid: str | None = None
    ) -> RunInfo:
        """Load an export as a new Run, by default with its old uid. If it fails, call it again."""
        with archive.reading(Path(path)) as file:
            if not isinstance(start := file.read(), archive.RunStart):
                raise file.damaged()
            uid = start.uid if uid is None else uid
            with self._importing(colony, uid) as clients:
                run_blocking(moving.restore(clients, file, start, uid, self._progress))
        return self.info(colony, uid)

    def close(
        self, colony: str, uid: str, *, outcome: Outcome | None = None, missing_ok: bool = False
    ) -> RunInfo:
        """Fence every attempt for good, and ship each outbox. Can be repeated.

        `missing_ok` also fences a Run that has not written yet, such as one that was cancelled
        while its Cell was starting.
        """
        if outcome not in (None, *get_args(Outcome)):
            raise errors.InvalidInputError(f"outcome is one of {', '.join(get_args(Outcome))}")
        if not missing_ok:
            self.info(colony, uid)
        with self._connect(colony, _CLOSE, [Scope.of_run(uid).prefix]) as clients:
            try:
                run_blocking(closing.close(self._site(clients, Scope.of_run(uid)), uid, outcome))
            except errors.DataLossError as error:
                raise errors.DataLossError(
                    f"Run {uid!r:.80} can be purged, but not closed as it is: {error}",
                    status=error.status,
                ) from None
        return self.info(colony, uid)

    def purge(self, colony: str, uid: str) -> Purged:
        """Close the Run and erase its own memory, but not what it shared. Can be repeated."""
        self.info(colony, uid)
        prefixes = Scope.of_run(uid).prefixes
        with self._connect(colony, purge.OPS, prefixes, scans_colony=True) as clients:
            return run_blocking(purge.Purge(clients, uid, self._progress).run())

    def retain(
        self,
        colony: str,
        *,
        since: datetime,
        shared: bool = False,
        foreign: bool = False,
        dry_run: bool = False,
    ) -> Retained:
        """Erase the transcripts and logs that closed Runs stored before `since`.

        The cut ends at the first event of an open Run; and of a shared log or mailbox, or of
        another mindD client, unless `shared` or `foreign` gives those up. See the result's `holds`.
        """
        if not isinstance(since, datetime) or since.utcoffset() is None:
            raise errors.InvalidInputError("since= must be a datetime with a time zone")
        ops = retention.OPS + (() if dry_run else retention.CUTTING_OPS)
        with self._connect(colony, ops, retention.PREFIXES, scans_colony=True) as clients:
            cut = retention.retain(
                clients,
                since,
                shared=shared,
                foreign=foreign,
                dry_run=dry_run,
                progress=self._progress,
            )
            return run_blocking(cut)

    def _find(self, colony: str, uid: str) -> tuple[RunInfo, Found | None]:
        scope = Scope.of_run(uid)
        with self._connect(colony, _READ_KEYS, [scope.prefix]) as clients:
            try:
                if journal := run_blocking(heads.find(self._site(clients, scope))):
                    named = run_blocking(listing(clients.kv, scope))
                    return inventory.summarize(uid, journal.head, named), journal
            except errors.DataLossError:
                return RunInfo(uid, status="damaged"), None
        ops = (*_READ_SIZES, "semantic.search")
        with self._connect(colony, ops, scope.prefixes, scans_colony=True) as clients:
            if run_blocking(inventory.has_written(clients, scope, self._progress)):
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
            reader = Reader(self._site(clients, scope, name))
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

    def _site(self, clients: Clients, scope: Scope, name: str = "") -> Site:
        return Site(clients.kv, clients.episodic, scope, name, self._is_guarded)

    def _importing(self, colony: str, uid: str) -> AbstractContextManager[Clients]:
        return self._connect(
            colony, moving.IMPORT_OPS, Scope.of_run(uid).prefixes, scans_colony=True
        )

    @contextmanager
    def _connect(
        self,
        colony: str,
        ops: Collection[str],
        prefixes: Collection[str],
        *,
        scans_colony: bool = False,
    ) -> Iterator[Clients]:
        issuer = self._issuer
        namespaces = issuer.namespaces_of(colony)
        in_use = {block: names[:1] for block, names in namespaces.items()}
        claims = mapping.operator_claims(colony, namespaces=in_use, ops=ops, prefixes=prefixes)
        issuer.require_isolation(colony)
        try:
            with Clients(
                issuer.endpoint,
                lambda: issuer.operator_token(claims),
                namespaces,
                tls=issuer.tls,
                timeout=max(self._timeout, _COLONY_SCAN_TIMEOUT if scans_colony else 0),
                retry_for=self._retry_for,
            ) as clients:
                yield clients
        except errors.TokenError as error:  # It was fresh, so another would be refused too.
            if issuer.isolation == "run" and is_from_bare_mindd(error):
                raise errors.IsolationError(
                    f"{issuer.endpoint} is mindD itself; connect to the guard in front of it, or "
                    'use isolation "colony" if there is none',
                    status=error.status,
                ) from None
            raise errors.ConfigError(
                f"{issuer.endpoint} refuses the Keeper's token ({error}); "
                "`hived-memory doctor` says what to change",
                status=error.status,
            ) from None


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
