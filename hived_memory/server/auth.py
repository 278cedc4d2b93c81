"""Turns a call's token into a Capability, or refuses it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

from hived_memory import mapping, rpcs
from hived_memory.errors import InvalidInputError, TokenError
from hived_memory.server.call import Call, Capability, Clock, Handler, StatusError
from hived_memory.server.reach import Reach

_CACHED_TOKENS = 8192
_OPS = {rpc.op for rpc in rpcs.ALL}
_EXPIRED = "this token has expired"


def token_expired() -> StatusError:
    return StatusError("UNAUTHENTICATED", f"invalid token: hived-memory: {_EXPIRED}")


class Verifier(Protocol):
    def verify(self, token: str, now: float) -> tuple[dict[str, Any], float]:
        """The claims of a token that is to be believed, and the time at which it expires."""


class Authenticator:
    """A token is verified once, and its expiry checked on every call."""

    _issuers = tuple(mapping.ISSUERS.values())

    def __init__(self, verifier: Verifier, *, clock: Clock) -> None:
        self._verifier = verifier
        self._clock = clock
        self._verified = lru_cache(_CACHED_TOKENS)(self._verify)

    def layer(self, handler: Handler) -> Handler:
        def authenticate(call: Call, request: Any) -> Any:
            if (header := call.headers.get(rpcs.TOKEN_HEADER)) is None:
                raise StatusError("UNAUTHENTICATED", f"missing {rpcs.TOKEN_HEADER} header")
            capability = self._verified(header)
            if self._clock() >= capability.expires_at:
                raise self._refusal(_token_in(header), _EXPIRED)
            call.capability = capability
            return handler(call, request)

        return authenticate

    def _verify(self, header: str) -> Capability:
        token = _token_in(header)
        try:
            claims, expires_at = self._verifier.verify(token, self._clock())
            return self._capability(claims, expires_at)
        except TokenError as error:
            raise self._refusal(token, str(error)) from None

    def _refusal(self, token: str, reason: str) -> StatusError:
        return StatusError("UNAUTHENTICATED", f"invalid token: hived-memory: {reason}")

    def _capability(self, claims: Mapping[str, Any], expires_at: float) -> Capability:
        issuers = self._issuers
        if "iss" not in claims:
            raise TokenError("value for key `iss' not present in claims")
        if claims["iss"] not in issuers:
            raise TokenError(f"this token is not issued by `{issuers[0]}'. `{claims['iss']}' found")
        tenant = _claim(claims, "tenant", str)
        namespaces = _claim(claims, "namespaces", list)
        granted = _claim(claims, "ops", list)
        agent = claims.get("agent")
        return Capability(
            tenant=tenant,
            agent=agent if isinstance(agent, str) else "",
            namespaces=tuple(namespaces),
            ops=frozenset(
                op for op in _OPS if {"*", op, op.partition(".")[2]}.intersection(granted)
            ),
            expires_at=expires_at,
            claims=claims,
            reach=self._reach(claims),
        )

    def _reach(self, claims: Mapping[str, Any]) -> Reach:
        """What mindD leaves unchecked, and confinement relies on."""
        if claims.get("aud") != mapping.AUDIENCE:
            raise TokenError(f"the aud claim must be {mapping.AUDIENCE}")
        try:
            mapping.tenant(claims["tenant"])
        except InvalidInputError as error:
            raise TokenError(f"bad tenant claim: {error}") from None
        return Reach.from_claims(claims)


def _token_in(header: str) -> str:
    token = header.strip()
    if token[:7].lower() == "bearer ":
        token = token[7:].strip()
    if not token:
        raise StatusError("UNAUTHENTICATED", "empty bearer token")
    return token


def _claim(claims: Mapping[str, Any], name: str, kind: type) -> Any:
    if name not in claims:
        raise TokenError(f"missing {name} claim: value for key `{name}' not present in claims")
    value = claims[name]
    if not isinstance(value, kind) or not all(isinstance(item, str) for item in value):  # type: ignore[attr-defined]
        expected = "a string" if kind is str else "a list of strings"
        raise TokenError(f"missing {name} claim: it must be {expected}")
    return value
