"""Granting each Run its token."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from hived_memory import telemetry
from hived_memory.clients.endpoint import TLS
from hived_memory.errors import ConfigError, LimitError
from hived_memory.grant import Grant, claims_to_grant
from hived_memory.keeper.settings import Settings
from hived_memory.keeper.signer import Signer
from hived_memory.types import Access, Isolation, Run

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
        settings = Settings.load(
            endpoint=endpoint,
            signing_key=signing_key,
            signing_key_file=signing_key_file,
            isolation=isolation,
            namespaces=namespaces,
            ttl=ttl,
        )
        self._signer = Signer(settings, tls, clock)
        self.endpoint = self._signer.endpoint
        self.isolation = settings.isolation
        self.tls = tls

    @property
    def public_key(self) -> str:
        """In hex, for the server's `auth.paseto.public_key_hexes`."""
        if not self._signer.key:
            raise ConfigError(f"{self.endpoint} is a file, so its Issuer has no key")
        return self._signer.key.public_hex

    def grant(
        self,
        run: Run,
        *,
        shared: Mapping[str, Access] | None = None,
        blocks: Collection[str] | None = None,
        access: Access = "write",
    ) -> Grant:
        """A token for the Run's own memory and the `shared` scopes, in all or some `blocks`."""
        signer = self._signer
        with telemetry.span("hived_memory.grant", telemetry.run_attributes(run)):
            namespaces = signer.settings.namespaces_of(run.colony)
            claims = claims_to_grant(run, namespaces, shared, blocks, access)
            signer.require_isolation(run.colony)
            token = signer.mint(claims, signer.settings.ttl)
        if len(token) > _MAX_TOKEN_BYTES:
            raise LimitError(
                f"the token would take {len(token):,} bytes, and a header holds "
                f"{_MAX_TOKEN_BYTES:,}; share fewer scopes, or shorten the names"
            )
        return Grant(self.endpoint, token)

    def __repr__(self) -> str:
        return f"<Issuer for {self.endpoint}, isolation={self.isolation!r}>"


def signer_of(issuer: Issuer) -> Signer:
    """For the Keeper's own work. It is no part of the public API."""
    return issuer._signer
