"""Leases that renew themselves."""

import secrets
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Self

from hived_memory import errors, mapping
from hived_memory._wire import lease as wire
from hived_memory.clients.lease import LeaseClient
from hived_memory.clients.runtime import Job, run_blocking
from hived_memory.drone.blocking import Blocking
from hived_memory.drone.context import Context, seconds

_LONGEST_SINGLE_WAIT = 5.0
_RELEASE_TIMEOUT = 1.0
_OUTAGE_PAUSE = 0.1
_FIRST_LOOKS = (0, 0.05, 0.2)
_LATER_LOOKS = (0.25, 0.5, 1, 2, 4, 8)
"""The pauses before each look for a lease that an unanswered request may have won."""


class AsyncLease:
    """One holder at a time, for the length of a `with` block.

    It is advisory: mindD checks no write against it. Leaving the block raises LeaseLostError if
    the lease ran out inside it; call `check()` before anything that must not be done twice.
    """

    def __init__(
        self, context: Context, key: str, *, ttl: float | timedelta, wait: float | timedelta
    ) -> None:
        self._context = context
        self._runtime = context.connection.runtime
        self._key = key
        self._about = context.connection.about(key.split("/", 3)[3])  # After <scope>/lease/
        with self._about:
            self._client = LeaseClient(context.connection, context.namespace("lease"))
            self._ttl = seconds(ttl, "a lease's ttl", least=0.1)
            self._wait = seconds(wait, "wait", least=0)
        self._released = self._runtime.signal()
        self._holder_id = ""
        self._held_until = 0.0
        """By our own clock, counted from before the request, so never later than the server's."""

    @property
    def is_held(self) -> bool:
        return bool(self._holder_id) and time.monotonic() < self._held_until

    def check(self) -> None:
        """Raise LeaseLostError unless the lease is still held."""
        with self._about:
            if not self.is_held:
                raise self._loss()

    async def acquire(self) -> None:
        """Take the lease, or raise LeaseHeldError after `wait` seconds.

        The wait outlasts an outage. One that is cancelled or fails leaves no lease held.
        """
        with self._about:
            self._context.check_writable()
            if self._holder_id:
                raise errors.UsageError("this lease is in use already; call lease() for another")
            await self._runtime.take_turn(self._key)
            nonce = secrets.token_hex(8)
            try:
                holder_id = self._holder_id = await self._win(nonce)
                self._runtime.spawn(partial(self._keep, holder_id), "hived-memory-lease")
            except errors.LeaseHeldError, errors.PermanentError, GeneratorExit:
                raise
            except BaseException:
                self._runtime.detach(partial(self._withdraw, nonce), self._key)
                raise

    async def release(self) -> None:
        """Let go. Raises LeaseLostError if the lease was not held all along."""
        if not (holder_id := self._holder_id):
            return
        was_held = self.is_held
        self._stop_renewing()
        is_intact = await self._runtime.finish(partial(self._release, holder_id), self._key)
        with self._about:
            if not (was_held and is_intact):
                raise self._loss()

    async def __aenter__(self) -> Self:
        await self.acquire()
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with suppress(*([errors.LeaseLostError] if failure else [])):
            await self.release()

    async def _win(self, nonce: str) -> str:
        connection, started = self._context.connection, time.monotonic()
        give_up_at = started + self._wait
        metadata = {**self._context.stamps, mapping.NONCE_STAMP: nonce}
        in_doubt = False

        async def attempt() -> wire.LeaseHandle | None:
            nonlocal in_doubt
            if in_doubt and (handle := await self._won_unheard(nonce)):
                return handle
            wait = min(max(give_up_at - time.monotonic(), 0), _LONGEST_SINGLE_WAIT)
            try:
                return await self._client.acquire(self._key, metadata, ttl=self._ttl, wait=wait)
            except errors.UnavailableError:
                in_doubt = True
                raise
            except errors.LeaseHeldError:
                return await self._won_unheard(nonce) if in_doubt else None

        while True:
            try:
                if handle := await connection.retrying(attempt):
                    self._held_until = started + self._ttl
                    if time.monotonic() - started > self._ttl / 3:  # Won at any time since.
                        renew = partial(self._renew, handle.holder_id, connection.timeout)
                        await connection.retrying(renew)
                    return handle.holder_id
            except errors.UnavailableError, errors.RateLimitedError, errors.LeaseLostError:
                if time.monotonic() >= give_up_at:
                    raise
                in_doubt = True
                await self._runtime.sleep(_OUTAGE_PAUSE)
                continue
            if time.monotonic() >= give_up_at:
                raise errors.LeaseHeldError(
                    f"the lease {self._key[:200]!r} is held; try later, or pass a longer wait=",
                    status="FAILED_PRECONDITION",
                )

    async def _won_unheard(self, nonce: str) -> wire.LeaseHandle | None:
        handle = await self._client.inspect(self._key)
        return handle if handle and handle.metadata.get(mapping.NONCE_STAMP) == nonce else None

    async def _withdraw(self, nonce: str) -> None:
        """Release what an abandoned request has won, or wins while it is still on its way."""

        async def look(pauses: tuple[float, ...]) -> bool:
            for pause in pauses:
                await self._runtime.sleep(pause)
                if handle := await self._won_unheard(nonce):
                    await self._release(handle.holder_id)
                    return True
            return False

        async def look_later() -> None:
            with suppress(errors.HivedMemoryError):  # It runs out by itself.
                await look(_LATER_LOOKS)

        if not await look(_FIRST_LOOKS):
            self._runtime.spawn(look_later, "hived-memory-lease")

    async def _release(self, holder_id: str) -> bool:
        """False if the server says that the lease had been lost."""
        try:
            # Release says yes to an expired lease too, and the database's clock decides that.
            # The release can go on with a renewed token, and the fence never refuses one.
            with suppress(
                errors.TokenError, errors.StaleAttemptError, errors.PermissionDeniedError
            ):
                await self._client.renew(
                    self._key, holder_id, ttl=self._ttl, timeout=_RELEASE_TIMEOUT
                )
            await self._client.release(self._key, holder_id, timeout=_RELEASE_TIMEOUT)
        except errors.LeaseLostError:
            return False
        except errors.HivedMemoryError:
            pass  # It runs out by itself.
        return True

    def _stop_renewing(self) -> None:
        self._holder_id = ""
        self._released.notify()

    def _drop(self, holder_id: str) -> None:
        """Let go without waiting, for a caller that has been interrupted."""
        self._stop_renewing()
        if holder_id:
            self._runtime.detach(partial(self._release, holder_id), self._key)

    async def _keep(self, holder_id: str) -> None:
        def is_released() -> bool:
            return self._holder_id != holder_id

        pause = self._ttl / 3
        while not await self._released.until(is_released, pause) and self.is_held:
            try:
                self._context.check_writable()
                await self._renew(holder_id, min(self._ttl / 3, self._context.connection.timeout))
                pause = self._ttl / 3
            except errors.RetryableError, errors.TokenError:
                pause = min(self._ttl / 20, 1)
            except errors.PermanentError:
                if not is_released():
                    self._held_until = 0

    async def _renew(self, holder_id: str, timeout: float) -> None:
        asked_at = time.monotonic()
        await self._client.renew(self._key, holder_id, ttl=self._ttl, timeout=timeout)
        self._held_until = asked_at + self._ttl

    def _loss(self) -> errors.LeaseLostError:
        return errors.LeaseLostError(
            f"the lease {self._key[:200]!r} is no longer held, so another Run may have had it; "
            "check what it guards, and take it again with a longer ttl"
        )


class Lease(Blocking[AsyncLease]):
    __doc__ = AsyncLease.__doc__

    def acquire(self) -> None:
        self._run(self._core.acquire)

    def release(self) -> None:
        self._run(self._core.release)

    acquire.__doc__, release.__doc__ = AsyncLease.acquire.__doc__, AsyncLease.release.__doc__

    @property
    def is_held(self) -> bool:
        return self._core.is_held

    def check(self) -> None:
        self._core.check()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._run(partial(self._core.__aexit__, failure))

    def _run(self, job: Job[None]) -> None:
        """An interrupt can come outside any wait too, and would leave the lease renewing itself."""
        held = self._core._holder_id
        try:
            run_blocking(job())
        except errors.HivedMemoryError:
            raise
        except BaseException:
            self._core._drop(held or self._core._holder_id)
            raise
