"""The key and the settings behind an Issuer, which the Keeper's own work needs too."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from hived_memory import mapping
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.errors import ConfigError, HivedMemoryError, IsolationError, TokenError
from hived_memory.grant import unsigned_token, with_lifetime
from hived_memory.keeper.settings import Settings
lazy from hived_memory.clients.probe import tenants_are_apart

_log = logging.getLogger("hived_memory")

_OPERATOR_TTL = 120
_PROBE_EVERY = 300


class Signer:
    def __init__(
        self, settings: Settings, tls: TLS | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        endpoint = Endpoint.parse(settings.endpoint)
        self.settings = settings
        self.endpoint = str(endpoint) if endpoint.is_file else settings.endpoint
        self.isolation = settings.isolation
        self.tls = tls
        self.key = None if endpoint.is_file else settings.key()
        self._clock = clock
        self._probing = threading.Lock()
        self._verdicts: dict[str, tuple[bool, float]] = {}
        """By kv namespace: whether tenants were seen apart, and when to look again."""

    def operator_token(self, claims: Mapping[str, Any]) -> str:
        """A short-lived token for the Keeper's own work, from `mapping.operator_claims`."""
        return self.mint(claims, _OPERATOR_TTL)

    def require_isolation(self, colony: str) -> None:
        """Raise unless tokens from here would keep Colonies apart."""
        if not self.key:
            return  # A file always does.
        if self.key.is_published:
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
        namespace = self.settings.namespaces_of(colony)["kv"][0]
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

    def mint(self, claims: Mapping[str, Any], ttl: float) -> str:
        issuer = mapping.ISSUERS[self.isolation]
        claims = with_lifetime(claims, issuer=issuer, now=self._clock(), ttl=ttl)
        return self.key.sign(claims) if self.key else unsigned_token(claims)


def _inconclusive(error: HivedMemoryError) -> HivedMemoryError:
    # A fresh token was refused, so another would be too.
    kind = ConfigError if isinstance(error, TokenError) else type(error)
    return kind(
        f"cannot tell whether mindD has `tenant_isolation` on, so nothing is granted: {error}. "
        "`hived-memory doctor` says more",
        status=error.status,
    )
