"""The guard as a server that runs inside the caller's process."""

import time
from contextlib import ExitStack
from typing import Any, TextIO

from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.probe import tenants_are_apart
from hived_memory.errors import ConfigError
from hived_memory.server import fence
from hived_memory.server.base import Server
from hived_memory.server.call import Call, Clock, Handler, Layer
from hived_memory.server.config import Config
from hived_memory.server.guard.credentials import Credentials
from hived_memory.server.guard.forwarder import Forwarder
from hived_memory.server.guard.tenancy import TenancyWatch
from hived_memory.server.guard.upstream import Upstream
from hived_memory.tokens import DEVELOPMENT_PUBLIC_KEY, SigningKey


class Guard(Server):
    """Confines each call, and forwards it to mindD under a token of its own.

    `intercept` sees each call before the policy does, for tests. `log` receives the access log.
    """

    fence_trust = fence.TRUST

    def __init__(
        self,
        config: Config,
        *,
        clock: Clock = time.time,
        intercept: Layer | None = None,
        log: TextIO | None = None,
    ) -> None:
        self._credentials = Credentials(_own_key(config), clock)
        super().__init__(config, clock=clock, intercept=intercept, log=log)
        assert config.upstream
        self._upstream = upstream = config.upstream
        self._mindd = Endpoint.parse(upstream.endpoint)
        self._tls = self._mindd.tls(TLS(**dict(upstream.tls)) if upstream.tls else None)

    def _adopt(self, config: Config) -> None:
        """The guard's own signing key is read again too."""
        self._credentials = Credentials(_own_key(config), self._clock)
        assert config.upstream
        key_file = {"signing_key_file": config.upstream.signing_key_file}
        super()._adopt(config)
        upstream = self._upstream.model_copy(update=key_file)
        self.config = self.config.model_copy(update={"upstream": upstream})
        if self._running:
            self._tenancy.probe_soon()

    def _open_backend(self, running: ExitStack) -> Handler:
        self._tenancy = tenancy = TenancyWatch(
            self._probe, self._upstream.probe_interval, self.log, self._grpc.set_serving
        )
        running.callback(tenancy.close)
        upstream = Upstream(self._mindd, self._tls, tenancy.set_reachable)
        running.callback(upstream.close)
        forwarder = Forwarder(upstream, on_outage=tenancy.probe_soon)

        def forward(call: Call, request: Any) -> Any:
            tenancy.check()
            return forwarder.forward(call, request, self._credentials.token_for(call.capability))

        return forward

    def _probe(self) -> bool:
        upstream, mint = self._upstream, self._credentials.mint
        return tenants_are_apart(
            upstream.endpoint, mint=mint, namespace=upstream.probe_namespace, tls=self._tls
        )


def _own_key(config: Config) -> SigningKey:
    """The key that mindD trusts, once it is known to be no way round the guard."""
    if not config.upstream:
        raise ConfigError("upstream: is required; give mindD's endpoint and a signing_key_file")
    try:
        key = SigningKey.from_file(config.upstream.signing_key_file)
    except ConfigError as error:
        raise ConfigError(f"upstream.signing_key_file: {error}") from None
    trusted = config.auth.paseto.keys
    fix = "make a new one with `hived-memory keygen`"
    if key.public_hex in trusted:
        raise ConfigError(
            "upstream.signing_key_file: this key is also under auth.paseto, so mindD would "
            f"accept what the Keeper signs and a Run could go round the guard; {fix}"
        )
    for name, keys in (("auth.paseto", trusted), ("upstream.signing_key_file", [key.public_hex])):
        if DEVELOPMENT_PUBLIC_KEY in keys:
            raise ConfigError(
                f"{name}: this is mindD's published development key, which anyone can sign "
                f"for; {fix}"
            )
    return key
