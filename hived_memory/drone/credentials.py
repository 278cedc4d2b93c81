"""A Run's token over time: refreshed by heartbeats, or renewed before it runs out."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable

from hived_memory import mapping
from hived_memory.clients.runtime import Runtime
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.errors import InvalidInputError, IsolationError, TokenError
from hived_memory.grant import Grant, refreshed

_log = logging.getLogger("hived_memory")

type Token = str | Grant | None
type Renew = Callable[[], Token | Awaitable[Token]]


class RunCredentials:
    grant: Grant
    _token: str
    _renew_at: float

    def __init__(self, grant: Grant, renew: Renew | None, runtime: Runtime) -> None:
        self._renew = renew
        self._renewing = runtime.mutex()
        self._adopt(grant)

    def refresh(self, token: Token) -> None:
        if not token or (isinstance(token, Grant) and not token.token):
            return
        grant = refreshed(self.grant, token)
        new, old = grant.run, self.grant.run
        if (new.colony, new.agent, new.uid, new.attempt) != (
            old.colony,
            old.agent,
            old.uid,
            old.attempt,
        ) or grant.claims.blocks != self.grant.claims.blocks:
            raise InvalidInputError(
                f"this handle is for attempt {old.attempt} of Run {old.uid!r}, and the new token "
                "is for another Run, attempt or set of namespaces; open a new handle with it",
                run=old.uid,
                attempt=old.attempt,
            )
        self._adopt(grant)

    async def token(self) -> str:
        if self._renew and time.time() >= self._renew_at:
            self._renew_at = time.time() + self._life / 20  # Others carry on with the old one.
            try:
                await self._renew_token(self._token)
            except TokenError as error:
                _log.warning("%s; the current token stays in use", error)
        return self._token

    async def replace(self, refused: str, error: TokenError) -> None:
        if self.grant.claims.iss == mapping.ISSUERS["run"] and is_from_bare_mindd(error):
            raise IsolationError(
                "the endpoint is mindD itself, which cannot keep Runs apart and so is not meant to "
                "accept this token. Put `hived-memory guard` in front of it and connect there, or "
                'accept that a Run can reach its siblings with Issuer(isolation="colony")',
                status=error.status,
            ) from None
        await self._renew_token(refused)
        if self._token != refused:
            return
        # By our own clock: mindD can report an expired token as badly signed.
        if time.time() >= self.grant.expires_at.timestamp() or "expired" in str(error):
            problem = "has expired; pass a fresh one to refresh(), or give the handle renew="
        else:
            problem = f"was refused ({error}); check that the server trusts the Keeper's key"
        raise TokenError(f"the token {problem}", status=error.status) from None

    async def _renew_token(self, stale: str) -> None:
        async def renew() -> None:
            if not self._renew or self._token != stale:
                return
            try:
                token = self._renew()
                self.refresh(await token if inspect.isawaitable(token) else token)
            except Exception as error:
                raise TokenError(f"renew= failed with {type(error).__name__}") from error

        await self._renewing.holding(renew)

    def _adopt(self, grant: Grant) -> None:
        expires_at = grant.expires_at.timestamp()
        self._life = expires_at - grant.claims.iat.timestamp()
        # The second term keeps a Cell whose clock is fast from renewing at every call.
        self._renew_at = max(expires_at - self._life / 3, time.time() + self._life / 20)
        self.grant = grant
        self._token = grant.token.strip()
