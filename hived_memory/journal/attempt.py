"""One attempt of a Run, as its journals see it: has it been replaced, or closed?

The Run's own head says so, and that fences the attempt's named journals too:

1. The old attempt reads a named journal's head, and then finds that it still has the Run.
2. The new attempt raises the attempt in the Run's head, and takes that journal over.
3. The old attempt's swap names the version that it read in 1, and loses.
4. It reads both heads again, in the same order, and learns that it was replaced.

An operator who closes the Run also writes the Run's head first, and lists its journals second.
"""

import copy

from msgspec.structs import replace

from hived_memory import errors
from hived_memory.journal import head as heads
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head, Takeover
from hived_memory.journal.site import Site
from hived_memory.types import Run

_TAKEOVERS_KEPT = 8


class Attempt:
    def __init__(self, run: Run, own: Site, known_ref: str) -> None:
        self.run = run
        self.own = own
        self.known_ref = known_ref
        """A checkpoint that the Run's own journal is known to have reached."""
        self.loss: errors.StaleAttemptError | None = None
        """How it lost a journal, unless it has resumed the Run's own since."""
        self._found: Found | None = None

    @property
    def is_confirmed(self) -> bool:
        return self._found is not None

    @property
    def refusal(self) -> errors.HivedMemoryError | None:
        """Why it may write no more, if a head or the fence has said so."""
        return self.loss or self.own.kv.connection.fenced_by

    def check_not_replaced(self) -> None:
        if refusal := self.refusal:
            raise copy.copy(refusal)

    def claim(self, found: Found) -> Head:
        """Any journal's head with this attempt as its owner, if it may be."""
        head, run = found.head, self.run
        if head.closed or (head.run == run.uid and head.attempt > run.attempt):
            raise self.lose_to(head, found.store.site)
        found.check_complete()
        if not found.store.site.name:
            found.require(self.known_ref)
        takeover = Takeover(run.attempt, head.step, heads.now())
        takeovers = (*head.takeovers[1 - _TAKEOVERS_KEPT :], takeover)
        return replace(head, attempt=run.attempt, agent=run.agent, run=run.uid, takeovers=takeovers)

    async def confirm(self) -> None:
        """Raise unless this attempt has the Run. The first time, that fences the earlier ones."""

        async def raised(found: Found) -> Head | None:
            claimed = self.claim(found)
            # At this attempt already, the head may have a writer whom a swap would displace.
            return claimed if found.head.attempt < claimed.attempt else None

        found = self._found and await heads.reread(self._found)
        self._found = await heads.take_over(found or await heads.find_or_create(self.own), raised)

    def lose_to(self, winner: Head | None, site: Site) -> errors.HivedMemoryError:
        """The error for having lost a journal. All but a ConflictError end the attempt."""
        run = self.run
        refusal: errors.StaleAttemptError
        if not winner:
            refusal = errors.StaleAttemptError(
                f"{site}'s head is gone, so this attempt can commit no more; "
                "check that mindD's driver keeps its data across restarts"
            )
        elif winner.closed:
            refusal = errors.RunClosedError(
                f"Run {run.uid!r} was closed; this Cell should exit, and new work needs another uid"
            )
        elif site.name and (winner.run != run.uid or winner.attempt <= run.attempt):
            what = "deleted" if winner.deleted else "resumed"
            return errors.ConflictError(
                f"{site} was {what} by another writer, of Run {winner.run!r}; "
                "call its resume() to take it back and learn what is committed"
            )
        else:
            is_same = winner.attempt == run.attempt
            refusal = errors.StaleAttemptError(
                f"attempt {run.attempt} of Run {run.uid!r} was replaced by "
                f"{'a later resume()' if is_same else f'attempt {winner.attempt}'}; "
                "this Cell should exit"
            )
        self.loss = refusal.about(run=run.uid, attempt=run.attempt)
        return copy.copy(refusal)  # A traceback on the one that is kept would pin the states.
