"""Minting tokens: one for each Run, and short ones for the Keeper's own work."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from hived_memory import mapping, telemetry
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.errors import (
    ConfigError,
    HivedMemoryError,
    IsolationError,
    LimitError,
    TokenError,
)
from hived_memory.grant import Grant, claims_to_grant, unsigned_token, with_lifetime
from hived_memory.keeper.settings import Settings
from hived_memory.tokens import DEVELOPMENT_PUBLIC_KEY
from hived_memory.types import Access, Isolation, Run

_log = logging.getLogger("hived_memory")

_OPERATOR_TTL = 120
_PROBE_EVERY = 300
_MAX_TOKEN_BYTES = 7000  # gRPC starts to refuse headers at 8 KiB.


class Issuer:
    """Grants Runs their memory. Every keyword falls back on HIVED_MEMORY_<NAME>.

    `isolation="run"` mints tokens for the guard or the stub, and needs no network.
    `isolation="colony"` mints tokens that mindD itself accepts, and which reach sibling Runs.
    An endpoint such as `sqlite:///agent.db` needs no key.
    """

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        signing_key: str | bytes | None = None,
        signing_key_file: str | Path | None = None,
        isolation: Isolation | None = None,
        namespaces: str | Mapping[str, str | Sequence[str]] | None = None,
        ttl: float | timedelta | str | None = None,
        tls: TLS | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._settings = Settings.load(
            endpoint=endpoint,
            signing_key=signing_key,
            signing_key_file=signing_key_file,
            isolation=isolation,
            namespaces=namespaces,
            ttl=ttl,
        )
        endpoint_given = Endpoint.parse(self._settings.endpoint)
        is_file = endpoint_given.is_file
        self.endpoint = str(endpoint_given) if is_file else self._settings.endpoint
        self.isolation = self._settings.isolation
        self.tls = tls
        self._key = None if is_file else self._settings.key()
        self._clock = clock
        self._probing = threading.Lock()
        self._verdicts: dict[str, tuple[bool, float]] = {}
        """By kv namespace: whether tenants were seen apart, and when to look again."""

    @property
    def public_key(self) -> str:
        """In hex, for the server's `auth.paseto.public_key_hexes`."""
        if not self._key:
            raise ConfigError(f"{self.endpoint} is a file, so its Issuer has no key")
        return self._key.public_hex

    def grant(
        self,
        run: Run,
        *,
        shared: Mapping[str, Access] | None = None,
        blocks: Collection[str] | None = None,
        access: Access = "write",
    ) -> Grant:
        """A token for the Run's own memory and the `shared` scopes, in all or some `blocks`."""
        with telemetry.span("hived_memory.grant", telemetry.run_attributes(run)):
            claims = claims_to_grant(run, self.namespaces_of(run.colony), shared, blocks, access)
            self.require_isolation(run.colony)
            token = self._mint(claims, self._settings.ttl)
        if len(token) > _MAX_TOKEN_BYTES:
            raise LimitError(
                f"the token would take {len(token):,} bytes, and a header holds "
                f"{_MAX_TOKEN_BYTES:,}; share fewer scopes, or shorten the names"
            )
        return Grant(self.endpoint, token)

    def namespaces_of(self, colony: str) -> dict[str, tuple[str, ...]]:
        """By block: the namespace that the Colony uses, then any more patterns it is granted."""
        return self._settings.namespaces_of(colony)

    def operator_token(self, claims: Mapping[str, Any]) -> str:
        """A short-lived token for the Keeper's own work, from `mapping.operator_claims`."""
        return self._mint(claims, _OPERATOR_TTL)

    def require_isolation(self, colony: str) -> None:
        """Raise unless tokens from this Issuer would keep Colonies apart."""
        if not self._key:
            return  # A file always does.
        if self._key.public_hex == DEVELOPMENT_PUBLIC_KEY:
            raise ConfigError(
                "the signing key is mindD's published development key, which anyone can sign "
                "with; make your own with `hived-memory keygen`"
            )
        if self.isolation == "colony" and not self._tenants_are_apart(colony):
            raise IsolationError(
                f"{self.endpoint} lets one tenant read another's data, so Colonies would share "
                "their memory. Set `tenant_isolation: true` in mindD's config and restart it"
            )

    def _tenants_are_apart(self, colony: str) -> bool:
        from hived_memory.clients.probe import tenants_are_apart

        namespace = self.namespaces_of(colony)["kv"][0]
        with self._probing:
            verdict, look_again_at = self._verdicts.get(namespace, (None, 0))
            if verdict and self._clock() < look_again_at:
                return True
            try:
                are_apart = tenants_are_apart(
                    self.endpoint, mint=self.operator_token, namespace=namespace, tls=self.tls
                )
            except HivedMemoryError as error:
                if verdict is None:
                    raise _inconclusive(error) from None
                are_apart = verdict  # A failed probe changes nothing.
            if are_apart and not any(seen for seen, _ in self._verdicts.values()):
                _log.warning(
                    'isolation="colony": Colonies are kept apart, but a Run\'s token reaches its '
                    "sibling Runs. Put `hived-memory guard` in front of mindD to stop that"
                )
            self._verdicts[namespace] = are_apart, self._clock() + _PROBE_EVERY
            return are_apart

    def _mint(self, claims: Mapping[str, Any], ttl: float) -> str:
        issuer = mapping.ISSUERS[self.isolation]
        claims = with_lifetime(claims, issuer=issuer, now=self._clock(), ttl=ttl)
        return self._key.sign(claims) if self._key else unsigned_token(claims)

    def __repr__(self) -> str:
        return f"<Issuer for {self.endpoint}, isolation={self.isolation!r}>"


def _inconclusive(error: HivedMemoryError) -> HivedMemoryError:
    # A fresh token was refused, so another would be too.
    kind = ConfigError if isinstance(error, TokenError) else type(error)
    return kind(
        f"cannot tell whether mindD has `tenant_isolation` on, so nothing is granted: {error}. "
        "`hived-memory doctor` says more",
        status=error.status,
    )
