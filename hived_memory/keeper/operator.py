"""What an operator does to Runs: sending, copying, revoking, closing, purging and retention."""

import os
import time
from datetime import datetime
from pathlib import Path

from hived_memory import errors, mapping
from hived_memory.clients.runtime import run_blocking
from hived_memory.drone.mailbox import MESSAGE, inbox_of
from hived_memory.fence import EVERY_ATTEMPT, Fence
from hived_memory.journal import closing
from hived_memory.keeper import archive, fencing, moving, purge, retention
from hived_memory.keeper.inspector import Inspector
from hived_memory.keeper.inventory import RunInfo
from hived_memory.keeper.moving import Exported
from hived_memory.keeper.purge import Purged
from hived_memory.keeper.retention import Retained
from hived_memory.mapping import Scope
from hived_memory.types import OUTCOMES, Event, Outcome


class Operator(Inspector):
    """Reads and manages any Run of the Issuer's Hive. Every method blocks.

    Each call has a short token of its own. Reading writes nothing, so it never disturbs a live
    Drone. A uid that has stored nothing raises NotFoundError.
    """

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
        if self._look_up(colony, uid, missing_ok).status in ("closed", "purged"):
            message = f"Run {uid!r:.80} is closed, so no Drone would read the message"
            raise errors.RunClosedError(message, run=uid)
        scope = Scope.of_run(uid)
        with self._begin(colony, [scope.prefix], ["episodic.append", "kv.put"]) as operation:
            inbox = inbox_of(operation.context(scope), uid)
            run_blocking(inbox.append(Event(MESSAGE, payload, id=id)))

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
            with self._begin(colony, Scope.of_run(new_uid).prefixes, moving.WRITES) as operation:
                run_blocking(moving.fork(operation, source, at, new_uid))
        return self.info(colony, new_uid)

    def export(self, colony: str, uid: str, path: str | os.PathLike[str]) -> Exported:
        """Write the Run's private memory to a file, apart from its knowledge and leases."""
        with self._run(colony, uid) as (operation, run, journal):
            if journal and journal.head.purged:
                raise errors.NotFoundError(f"Run {uid!r:.80} was purged, so it is empty", run=uid)
            if journal:
                journal.check_complete()
            with archive.writing(Path(path)) as file:
                return run_blocking(moving.export(operation, run, file))

    def restore(
        self, colony: str, path: str | os.PathLike[str], *, uid: str | None = None
    ) -> RunInfo:
        """Load an export as a new Run, by default with its old uid. If it fails, call it again."""
        with archive.reading(Path(path)) as file:
            if not isinstance(start := file.read(), archive.RunStart):
                raise file.damaged()
            uid = start.uid if uid is None else uid
            with self._begin(colony, Scope.of_run(uid).prefixes, moving.WRITES) as operation:
                run_blocking(moving.restore(operation, file, start, uid))
        return self.info(colony, uid)

    def revoke(
        self, colony: str, uid: str, attempt: int | None = None, *, missing_ok: bool = False
    ) -> RunInfo:
        """Refuse every token of the attempts up to `attempt`; by default, of all, for good.

        When it returns, no guard takes them. `missing_ok` is as for `close`.
        """
        revoked = EVERY_ATTEMPT if attempt is None else attempt
        if type(revoked) is not int or not 1 <= revoked <= EVERY_ATTEMPT:
            raise errors.InvalidInputError(
                f"there is no attempt {attempt!r:.40}: they count from 1 to {EVERY_ATTEMPT:,}; "
                "leave it out to revoke all"
            )
        run, scope = self._look_up(colony, uid, missing_ok), Scope.of_run(uid)
        with self._begin(colony, [scope.prefix], ["kv.put"]) as operation:
            wait = run_blocking(fencing.raise_to(operation.kv, scope, Fence(revoked=revoked)))
        if wait is None:
            raise errors.IsolationError(
                "nothing was revoked, because the endpoint keeps no fence: it is mindD itself, or "
                "a guard that needs upgrading. Until there is one, only dropping the Keeper's key "
                "stops a token",
                run=uid,
            )
        time.sleep(wait)
        return run

    def close(
        self, colony: str, uid: str, *, outcome: Outcome | None = None, missing_ok: bool = False
    ) -> RunInfo:
        """Fence every attempt for good, and ship each outbox. Can be repeated.

        `missing_ok` also fences a Run that has not written yet, such as one that was cancelled
        while its Cell was starting.
        """
        if outcome not in (None, *OUTCOMES):
            raise errors.InvalidInputError(f"outcome is one of {', '.join(OUTCOMES)}")
        run, scope = self._look_up(colony, uid, missing_ok), Scope.of_run(uid)
        writes = ("kv.put", "kv.delete", "episodic.append")
        with self._begin(colony, [scope.prefix], writes) as operation:
            # First, so that a Run that reads as closed is fenced. These two are refused below.
            if run.status not in ("damaged", "incomplete"):
                run_blocking(fencing.raise_to(operation.kv, scope, Fence(closed=True)))
            try:
                run_blocking(closing.close(operation.site(scope), uid, outcome))
            except errors.DataLossError as error:
                raise errors.DataLossError(
                    f"Run {uid!r:.80} can be purged, but not closed as it is: {error}",
                    status=error.status,
                ) from None
        return self.info(colony, uid)

    def purge(self, colony: str, uid: str, *, thorough: bool = False) -> Purged:
        """Close the Run and erase its own memory, but not what it shared. Can be repeated.

        `thorough` reads through all of the Colony's events, for those that went by neither a guard
        nor this release. It takes a uid of which there is no other trace.
        """
        run = self._look_up(colony, uid, missing_ok=thorough)
        with self._begin(colony, Scope.of_run(uid).prefixes, purge.WRITES) as operation:
            return run_blocking(purge.purge(operation, run, thorough=thorough))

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
        with self._begin(colony, [mapping.ALL_RUNS]) as operation:
            # With a token that can write, a mistyped file would be made, and found empty.
            run_blocking(operation.kv.get(mapping.ALL_RUNS))
        writes = () if dry_run else retention.WRITES
        with self._begin(colony, retention.PREFIXES, writes) as operation:
            return run_blocking(
                retention.retain(operation, since, shared=shared, foreign=foreign, dry_run=dry_run)
            )

    def _look_up(self, colony: str, uid: str, missing_ok: bool) -> RunInfo:
        """With a token that cannot write, so that a mistyped file is not made."""
        try:
            return self.info(colony, uid)
        except errors.NotFoundError:
            if not missing_ok:
                raise
        return RunInfo(uid)
