"""The tokens that the guard shows to mindD."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hived_memory import mapping
from hived_memory.server.call import Capability, Clock
from hived_memory.tokens import SigningKey

_TTL = 300
_RENEW_EVERY = 60  # The rest of the TTL is room for clocks that disagree.


class Credentials:
    """Each token allows what the caller's does, so mindD's scope checks and policy still apply."""

    def __init__(self, key: SigningKey, clock: Clock) -> None:
        self._key = key
        self._clock = clock
        self._token = lru_cache(4096)(self._mint_for)

    def mint(self, claims: Mapping[str, Any]) -> str:
        return self._key.mint(claims, issuer=mapping.ISSUERS["colony"], now=self._clock(), ttl=_TTL)

    def token_for(self, caller: Capability) -> str:
        period = self._clock() // _RENEW_EVERY
        return self._token(caller.tenant, caller.agent, caller.namespaces, caller.ops, period)

    def _mint_for(
        self, tenant: str, agent: str, namespaces: tuple[str, ...], ops: frozenset[str], _: float
    ) -> str:
        claims = {"tenant": tenant, "agent": agent, "namespaces": namespaces, "ops": sorted(ops)}
        return self.mint(claims)
