"""What the stub and the guard share: the listeners, the chain, and their life cycle."""

import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TextIO

from hived_memory.errors import ConfigError, UsageError
from hived_memory.server.admission import Admission, Seat
from hived_memory.server.auth import Authenticator
from hived_memory.server.call import Call, Clock, Handler, Layer, StatusError
from hived_memory.server.config import Config, split_address
from hived_memory.server.confinement import confine
from hived_memory.server.expiry import Expiry
from hived_memory.server.listeners.gateway import Gateway
from hived_memory.server.listeners.grpc import GrpcListener, tls_context
from hived_memory.server.listeners.http import HttpListener
from hived_memory.server.log import INFO, WARN, Log
from hived_memory.server.observe import Observer
from hived_memory.server.policy import Policy
from hived_memory.tokens import Verifier

if TYPE_CHECKING:
    from hived_memory.server.metrics import Metrics


class Server(ABC):
    """listener > intercept > recovery and telemetry > auth > policy > confinement > backend"""

    endpoint: str
    """host:port of the gRPC listener, once started."""
    unix_endpoint: str | None = None
    http_endpoint: str | None = None
    metrics_url: str | None = None

    def __init__(
        self,
        config: Config,
        *,
        as_mindd: bool,
        clock: Clock,
        intercept: Layer | None,
        log: TextIO | None,
    ) -> None:
        self._check(config)
        self.config = config
        self._as_mindd = as_mindd
        self._clock = clock
        self._intercept = intercept
        self._log_stream = log
        self._admission = Admission()
        self._ports: dict[str, int] = {}
        self._grace_ends_at = 0.0
        self._running: ExitStack | None = None

    @abstractmethod
    def _open_backend(self, running: ExitStack) -> Handler:
        """The end of the chain. What it puts on `running` is closed after the last call."""

    def _check(self, config: Config) -> None:
        if not config.auth.paseto.keys:
            raise ConfigError(
                "auth.paseto.public_key_hexes: no key is trusted; `hived-memory keygen` makes one"
            )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Serves from when it returns. After `stop`, it comes back on the same ports."""
        if self._running:
            raise UsageError("the server is already running")
        with ExitStack() as running:
            self.log = Log(self._log_stream, self.config.observability.logging)
            running.callback(self.log.close)
            self._observer = Observer(self.log, self._serve_metrics(running))
            self._expiry = Expiry(self._clock)
            running.callback(self._expiry.close)
            backend_resources = running.enter_context(ExitStack())  # Outlasts the listeners.
            self._listen_for_grpc(running)
            backend = self._open_backend(backend_resources)
            self._backend = (
                backend
                if self._as_mindd
                else self._expiry.layer(confine(backend, self.config.fence_namespace))
            )
            self._build_chain()
            self._listen_for_http(running)
            self._grpc.start()
            self._running = running.pop_all()

    def stop(self, grace: float = 0) -> None:
        """Refuses new calls, gives open ones `grace` seconds, and cuts what is left."""
        if running := self._running:
            self._running = None
            self._grace_ends_at = time.monotonic() + grace
            self._grpc.stop(grace)
            if grace:
                self._expiry.drain()
            running.close()

    def reload(self, config: Config) -> None:
        """Takes the new keys, policy and log level together. If it raises, nothing has changed."""
        self._check(config)
        self.config = updated = self._with_reloadable_parts_of(config)
        if self._running:
            self._build_chain()
            self.log.set_level(config.observability.logging.level)
            self.log.write(INFO, "reloaded", keys=len(config.auth.paseto.keys))
            if unapplied := [name for name, part in config if part != getattr(updated, name)]:
                self.log.write(WARN, "these changes need a restart", sections=unapplied)

    def admit(self, call: Call | None) -> Seat | None:
        """A seat for a call, or for reflection. mindD sets no such limits."""
        if self._as_mindd:
            return None
        if call is None:
            return self._admission.admit(None, None)
        try:
            capability = call.capability = self._authenticator.capability(call.headers)
        except StatusError:
            capability = None  # The chain refuses it, in its turn.
        try:
            return self._admission.admit(call.rpc, capability)
        except StatusError as error:
            self._observer.record(call, None, error.code, latency_ns=0)
            raise

    def release(self, seat: Seat | None) -> None:
        if seat:
            self._admission.release(seat)

    def handle(self, call: Call, request: Any) -> Any:
        return self._chain(call, request)

    def _with_reloadable_parts_of(self, config: Config) -> Config:
        old = self.config.observability
        logging = old.logging.model_copy(update={"level": config.observability.logging.level})
        observability = old.model_copy(update={"logging": logging})
        return self.config.model_copy(
            update={"auth": config.auth, "policy": config.policy, "observability": observability}
        )

    def _build_chain(self) -> None:
        config, as_mindd, clock = self.config, self._as_mindd, self._clock
        keys = config.auth.paseto.keys
        last_key = Verifier(keys[-1:]) if as_mindd else None
        authenticator = Authenticator(Verifier(keys), clock=clock, last_key=last_key)
        policy = Policy(config.policy, as_mindd=as_mindd, clock=clock)
        chain = self._observer.layer(authenticator.layer(policy.layer(self._backend)))
        self._authenticator = authenticator
        self._chain = self._intercept(chain) if self._intercept else chain

    def _address(self, key: str, configured: str) -> str:
        port = self._ports.get(key)
        return f"{split_address(configured)[0]}:{port}" if port else configured

    def _grace_left(self) -> float:
        return max(self._grace_ends_at - time.monotonic(), 0)

    def _listen_for_grpc(self, running: ExitStack) -> None:
        settings = self.config.server.grpc
        address = self._address("server.grpc.tcp", settings.tcp)
        self._grpc = GrpcListener(self, settings, address=address, as_mindd=self._as_mindd)
        running.callback(self._grpc.close)
        self._ports["server.grpc.tcp"] = self._grpc.port
        self.endpoint, self.unix_endpoint = self._grpc.endpoint, self._grpc.unix_endpoint

    def _listen_for_http(self, running: ExitStack) -> None:
        settings, key = self.config.server, "server.http.addr"
        if not settings.http.addr:
            return
        # In plain text the gateway would be a way round TLS, and round mTLS above all.
        tls = tls_context(settings.grpc.tls)
        address = self._address(key, settings.http.addr)
        gateway: HttpListener[Any] = HttpListener(self, Gateway, address=address, key=key, tls=tls)
        running.callback(lambda: gateway.stop(self._grace_left()))
        self._ports[key], self.http_endpoint = gateway.port, gateway.url

    def _serve_metrics(self, running: ExitStack) -> "Metrics | None":
        settings, key = self.config.observability.metrics, "observability.metrics.prometheus.addr"
        if settings.exporter == "otlp":
            self.log.write(WARN, "metrics are off: the only exporter here is prometheus")
        if settings.exporter != "prometheus":
            return None
        from hived_memory.server.metrics import Metrics, MetricsPage

        metrics = Metrics(settings.prometheus.path)
        address = self._address(key, settings.prometheus.addr)
        page = HttpListener(metrics, MetricsPage, address=address, key=key)
        running.callback(page.stop, 0)
        self._ports[key], self.metrics_url = page.port, page.url + metrics.path
        return metrics
