"""Leases that renew themselves."""

import secrets
import time
from contextlib import suppress
from datetime import timedelta
from typing import Self

from hived_memory import errors
from hived_memory._wire import lease as wire
from hived_memory.clients.lease import LeaseClient
from hived_memory.clients.runtime import run_blocking
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context, seconds

_NONCE_STAMP = "hived-nonce"
_LONGEST_SINGLE_WAIT = 5.0
_RELEASE_TIMEOUT = 1.0


class AsyncLease:
    """One holder at a time, for the length of a `with` block.

    It is advisory: mindD checks no write against it. Leaving the block raises LeaseLostError if
    the lease ran out inside it; call `check()` before anything that must not be done twice.
    """

    def __init__(
        self, context: Context, key: str, *, ttl: float | timedelta, wait: float | timedelta
    ) -> None:
        self._context = context
        self._client = LeaseClient(context.connection, context.namespace("lease"))
        self._key = key
        self._ttl = seconds(ttl, "a lease's ttl", least=0.1)
        self._wait = seconds(wait, "wait", least=0)
        self._released = context.connection.runtime.signal()
        self._holder_id = ""
        self._held_until = 0.0
        """By our own clock, counted from before the request, so never later than the server's."""

    @property
    def is_held(self) -> bool:
        return bool(self._holder_id) and time.monotonic() < self._held_until

    def check(self) -> None:
        """Raise LeaseLostError unless the lease is still held."""
        if not self.is_held:
            raise self._loss()

    async def acquire(self) -> None:
        """Take the lease, or raise LeaseHeldError after `wait` seconds."""
        self._context.check_writable()
        if self._holder_id:
            raise errors.UsageError("this lease is in use already; call lease() for another")
        started = time.monotonic()
        holder_id = (await self._win(started + self._wait)).holder_id
        self._held_until = started + self._ttl
        if time.monotonic() - started > self._ttl / 3:  # It may have been won at any time since.
            connection = self._context.connection
            await connection.retrying(lambda: self._renew(holder_id, connection.timeout))
        self._holder_id = holder_id
        self._context.connection.runtime.spawn(lambda: self._keep(holder_id), "hived-memory-lease")

    async def release(self) -> None:
        """Let go. Raises LeaseLostError if the lease was not held all along."""
        was_held, holder_id, self._holder_id = self.is_held, self._holder_id, ""
        if not holder_id:
            return
        self._released.notify()
        try:
            # Release says yes to an expired lease too, and the database's clock decides that.
            with suppress(errors.TokenError):  # The release can go on with the renewed token.
                await self._renew(holder_id, _RELEASE_TIMEOUT)
            await self._client.release(self._key, holder_id, timeout=_RELEASE_TIMEOUT)
        except errors.LeaseLostError:
            was_held = False
        except errors.HivedMemoryError:
            pass  # It runs out by itself.
        if not was_held:
            raise self._loss()

    async def __aenter__(self) -> Self:
        await self.acquire()
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with suppress(*([errors.LeaseLostError] if failure else [])):
            await self.release()

    async def _win(self, give_up_at: float) -> wire.LeaseHandle:
        nonce = secrets.token_hex(8)
        metadata = {**self._context.stamps, _NONCE_STAMP: nonce}
        in_doubt = False

        async def won_unheard() -> wire.LeaseHandle | None:
            handle = await self._client.inspect(self._key) if in_doubt else None
            return handle if handle and handle.metadata.get(_NONCE_STAMP) == nonce else None

        async def attempt() -> wire.LeaseHandle | None:
            nonlocal in_doubt
            if handle := await won_unheard():
                return handle
            wait = min(max(give_up_at - time.monotonic(), 0), _LONGEST_SINGLE_WAIT)
            try:
                return await self._client.acquire(self._key, metadata, ttl=self._ttl, wait=wait)
            except errors.UnavailableError:
                in_doubt = True
                raise
            except errors.LeaseHeldError:
                return await won_unheard()

        while not (handle := await self._context.connection.retrying(attempt)):
            if time.monotonic() >= give_up_at:
                raise errors.LeaseHeldError(
                    f"the lease {self._key[:200]!r} is held; try later, or pass a longer wait=",
                    status="FAILED_PRECONDITION",
                )
        return handle

    async def _keep(self, holder_id: str) -> None:
        def is_released() -> bool:
            return self._holder_id != holder_id

        pause = self._ttl / 3
        while not await self._released.until(is_released, pause) and self.is_held:
            try:
                self._context.check_writable()
                await self._renew(holder_id, min(self._ttl / 3, self._context.connection.timeout))
                pause = self._ttl / 3
            except (errors.RetryableError, errors.TokenError):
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

    acquire = blocking(AsyncLease.acquire)
    release = blocking(AsyncLease.release)

    @property
    def is_held(self) -> bool:
        return self._core.is_held

    def check(self) -> None:
        self._core.check()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        run_blocking(self._core.__aexit__(failure))
