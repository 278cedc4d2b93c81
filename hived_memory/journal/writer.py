"""A journal's writer: taking it over, writing to it, and giving it up."""

import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from hived_memory import errors
from hived_memory.clients.runtime import Job
from hived_memory.clients.swap import Mismatch
from hived_memory.journal import copying, erasing, history, records
from hived_memory.journal import head as heads
from hived_memory.journal.attempt import Attempt
from hived_memory.journal.events import Row
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head, StoredEvent
from hived_memory.journal.site import Site
from hived_memory.journal.store import Store
from hived_memory.journal.tenure import Tenure, Write
from hived_memory.journal.transcript import Transcript

_log = logging.getLogger("hived_memory")


class NotResumedError(errors.UsageError):
    """Also what ends a tenure when its own handle resumes or deletes the journal."""


class Writer:
    def __init__(self, site: Site, attempt: Attempt) -> None:
        self.site = site
        self.attempt = attempt
        self._runtime = site.kv.connection.runtime
        self._taking_over = self._runtime.mutex()
        self._tenure: Tenure | None = None
        self._is_between_tenures = False

    @property
    def step(self) -> int | None:
        return self._tenure.found.head.step if self._tenure else None

    def tenure(self) -> Tenure:
        """The tenure to write in. Raises if this writer may not write."""
        self.attempt.check_not_replaced()
        if not self._tenure:
            self.site.kv.connection.check()
            raise self._not_resumed()
        self._tenure.check()
        return self._tenure

    async def tenure_when_ready(self) -> Tenure:
        """The same, after any `resume()` that is under way."""

        async def current() -> Tenure:
            return self.tenure()

        if self._is_between_tenures:
            return await self._taking_over.holding(current)
        return self.tenure()

    async def resume(self) -> tuple[Tenure, bytes, list[Row]]:
        """Take the journal over. Returns its encoded state, and the events since that."""

        async def claim(found: Found) -> Head:
            return replace(await self._claim(found), deleted=False)

        async def take_over() -> tuple[Tenure, bytes, list[Row]]:
            found = await self._take_over(await self._find_or_create(), claim)
            if not self.site.name:
                self.attempt.loss = None
            state = await history.latest_state(found)
            since = await Transcript(found, found.head.events_at_step).read()
            self._tenure = tenure = Tenure(
                found, state, [row.event for row in since], self.attempt.run, self._lose_to
            )
            return tenure, state, since

        await self._runtime.take_turn(self)  # After any delete that lost its caller.
        return await self._between_tenures(take_over)

    async def delete(self) -> bool:
        """Start a new, empty generation, and erase the old one. Says whether there was one."""
        generation = secrets.token_hex(8)
        existed = False

        async def emptied(found: Found) -> Head | None:
            nonlocal existed
            old = await self._claim(found)
            if old.deleted or old.generation == generation or found.version == 1:
                return None
            existed = True
            return Head(
                attempt=old.attempt,
                agent=old.agent,
                run=old.run,
                generation=generation,
                deleted=True,
                erasing=(*old.erasing, found.store.keys.generation),
            )

        async def delete() -> bool:
            if found := await heads.find(self.site):
                found = await self._take_over(found, emptied)
                if existed and found.head.generation == generation and found.head.deleted:
                    # If this loses, the winner has erased them too.
                    await heads.swap(found.store, found.version, found.head).run()
            self._tenure = None
            return existed

        return await self._runtime.finish(lambda: self._between_tenures(delete), self)

    async def replace(self, state: bytes, events: Sequence[StoredEvent]) -> None:
        """Make this all that the journal has, in one swap. The next `resume()` erases the rest.

        1. The head lists the new generation as one to erase, in case we die while filling it.
        2. We fill it, and swap in a head that has it and lists the old one instead.
        """
        tenure, generation = self.tenure(), secrets.token_hex(8)

        async def swap(found: Found, head: Head) -> Found:
            outcome = await heads.swap(found.store, found.version, head).run()
            if isinstance(outcome, Mismatch):
                winner = heads.winner(found, outcome)
                if not (winner and generation in (winner.head.generation, *winner.head.erasing)):
                    await erasing.erase(self.site, found.store.keys._replace(generation=generation))
                raise await self._lose_to(winner)
            return found._replace(version=outcome)

        async def job() -> None:
            found, old = tenure.found, tenure.found.head
            found = await swap(found, replace(old, erasing=(generation,)))
            new = Head(old.attempt, old.writer, old.agent, old.run, time=heads.now())
            new = replace(new, generation=generation, erasing=(found.store.keys.generation,))
            store = Store.of(self.site, found.store.keys.head_id, new)
            await swap(found, await copying.begin_with(store, new, state, events))

        await self._between_tenures(job)

    async def flush(self, patience: float | None = None) -> None:
        """Ship the outbox, then record that it is empty."""
        if tenure := self._tenure:
            await tenure.settle()
        self.attempt.check_not_replaced()
        if not tenure or tenure.shipper.is_stopped:
            return
        await tenure.shipper.drain(patience)
        head = tenure.found.head
        if not tenure.end and tenure.shipper.trim(head) is not head:
            tenure.queue(write := Write())
            await tenure.finish(write)

    async def close(self, patience: float) -> bool:
        """Flush if that goes smoothly, and say if the server answered. The rest is in the head."""
        try:
            await self.flush(patience)
        except errors.StaleAttemptError, errors.ConflictError:
            pass
        except errors.HivedMemoryError as error:
            _log.warning(
                "Run %r closed before its outbox was shipped (%s). Nothing is lost: the next "
                "attempt or `hived-memory run close` ships it",
                self.attempt.run.uid,
                error,
            )
            return not isinstance(error, errors.UnavailableError)
        return True

    def stop(self) -> None:
        if tenure := self._tenure:
            tenure.stop(errors.UsageError("this handle is closed; open a new one"))
        self._tenure = None

    async def _between_tenures[T](self, job: Job[T]) -> T:
        async def after_the_last_write() -> T:
            try:
                self._is_between_tenures = True
                if tenure := self._tenure:
                    while await tenure.settle():
                        pass
                    tenure.stop(self._not_resumed())
                    if not self.site.name and tenure.found.head.step:
                        self.attempt.known_ref = tenure.found.ref(tenure.found.head.step)
                return await job()
            finally:
                self._is_between_tenures = False

        return await self._taking_over.holding(after_the_last_write)

    async def _find_or_create(self) -> Found:
        if not self.site.name:
            return await heads.find_or_create(self.site)
        if found := await heads.find(self.site):
            return found
        await self.attempt.confirm()
        return await heads.find_or_create(self.site)

    async def _claim(self, found: Found) -> Head:
        await self._sweep_if_erased(found)
        if self.site.name:
            if self._tenure and self._tenure.found.store.keys.head_id != found.store.keys.head_id:
                raise records.damaged(f"the head of {self.site}")
            await self.attempt.confirm()
        return self.attempt.claim(found)

    async def _take_over(self, found: Found, claim: heads.Claim) -> Found:
        """Also finishes any delete, whose own caller may have died in the middle of it."""
        found = await heads.take_over(found, claim)
        for generation in found.head.erasing:
            await erasing.erase(self.site, found.store.keys._replace(generation=generation))
        return found._replace(head=replace(found.head, erasing=()))

    async def _lose_to(self, winner: Found | None) -> errors.HivedMemoryError:
        if winner:
            await self._sweep_if_erased(winner)
        return self.attempt.lose_to(winner.head if winner else None, self.site)

    async def _sweep_if_erased(self, now: Found) -> None:
        """Take back what was shipped after a purge or a delete, before this writer knew of it."""
        if (tenure := self._tenure) and now.has_erased(tenure.found):
            tenure.shipper.stop()
            await tenure.shipper.come_to_rest(self.site.kv.connection.timeout)
            with suppress(errors.StaleAttemptError):  # A guard has refused those writes as well.
                await erasing.erase(self.site, tenure.found.store.keys)

    def _not_resumed(self) -> NotResumedError:
        return NotResumedError(
            f"call resume() before writing to {'' if self.site.name else 'the journal of '}"
            f"{self.site}, which has one writer; anyone else appends to memory.log(name)"
        )
