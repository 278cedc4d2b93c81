"""What the stub and the guard share: the listeners, the chain, and their life cycle."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self, TextIO

from hived_memory.errors import ConfigError, UsageError
from hived_memory.server import fence
from hived_memory.server.auth import Authenticator
from hived_memory.server.call import Call, Clock, Handler, Layer
from hived_memory.server.config import Config, split_address
from hived_memory.server.confinement import confine
from hived_memory.server.listeners.common import bind
from hived_memory.server.listeners.grpc import GrpcListener, tls_context
from hived_memory.server.log import INFO, WARN, Log
from hived_memory.server.news import News
from hived_memory.server.observe import Observer
from hived_memory.server.place import Place
from hived_memory.server.policy import Policy
from hived_memory.server.shares import in_turn
from hived_memory.server.shares.limits import Limits
from hived_memory.tokens import Verifier
lazy from hived_memory.server.listeners import gateway
lazy from hived_memory.server.listeners.http import Exchange, HttpListener
lazy from hived_memory.server.metrics import Metrics


class Server(ABC):
    """listener > telemetry > auth > shares > policy > confinement > fence > news > backend"""

    endpoint: str
    """host:port of the gRPC listener, once started."""
    unix_endpoint: str | None = None
    http_endpoint: str | None = None
    metrics_url: str | None = None
    metrics: Metrics | None = None
    fence_trust = fence.LOCAL_TRUST

    def __init__(
        self, config: Config, *, clock: Clock, intercept: Layer | None, log: TextIO | None
    ) -> None:
        self._check(config)
        self.config = config
        self.place = Place()
        self._clock = clock
        self._intercept: Layer = intercept or (lambda handler: handler)
        self._log_stream = log
        self._running: ExitStack | None = None
        self._drain: Callable[[], None] = lambda: None

    @abstractmethod
    def _open_backend(self, running: ExitStack) -> Handler:
        """The end of the chain. What it puts on `running` is closed after the last call."""

    def _confined(self, backend: Handler, running: ExitStack) -> Handler:
        news = News(backend)
        running.callback(news.close)
        gate = fence.Gate(news, self.config.fence_home, self.fence_trust, self._clock)
        self._drain = gate.drain
        return confine(gate)

    def _judged(self, backend: Handler) -> Handler:
        """The part of the chain that a reload replaces. It takes `read` in place of a request."""
        authenticator = Authenticator(Verifier(self.config.auth.paseto.keys), clock=self._clock)
        chain = self._intercept(Policy(self.config.policy, clock=self._clock).layer(backend))
        return authenticator.layer(in_turn(self._limits, chain))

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
        self._listeners: list[GrpcListener | HttpListener] = []
        with ExitStack() as running:
            self.log = Log(self._log_stream, self.config.observability.logging)
            running.callback(self.log.close)
            self._keep_metrics(running)
            self._observer = Observer(self.log, self.metrics)
            self._limits = Limits(self.config.shares, self.place.board)
            resources = running.enter_context(ExitStack())  # They outlast the listeners.
            self._listen_for_grpc(running)
            self._backend = self._confined(self._open_backend(resources), resources)
            self._build_chain()
            self._listen_for_http(running)
            self._grpc.start()
            self._running = running.pop_all()

    def stop(self, grace: float = 0) -> None:
        """Refuses new calls, gives open ones `grace` seconds, and cuts what is left."""
        if running := self._running:
            self._running = None
            for listener in self._listeners:
                listener.stop(grace)
            if grace:
                self._drain()
            running.close()

    def reload(self, config: Config) -> None:
        """Takes the new keys, policy and log level together. If it raises, nothing has changed."""
        self._check(config)
        self._adopt(config)
        if self._running:
            self._build_chain()
            self.log.set_level(config.observability.logging.level)
            self.place.reload_others(self.config)
        if self._running and self.place.is_first:
            self.log.write(INFO, "reloaded", keys=len(config.auth.paseto.keys))
            if unapplied := [name for name, part in config if part != getattr(self.config, name)]:
                self.log.write(WARN, "these changes need a restart", sections=unapplied)

    def answer(self, call: Call, read: Callable[[], Any]) -> Any:
        return self._chain(call, read)

    @contextmanager
    def without_token(self) -> Iterator[None]:
        seat = self._limits.tokenless_seats.take(None)
        try:
            yield
        finally:
            seat.lane.give_back(seat)

    def _adopt(self, config: Config) -> None:
        """Takes the parts of `config` that can change while the server runs."""
        old = self.config.observability
        logging = old.logging.model_copy(update={"level": config.observability.logging.level})
        observability = old.model_copy(update={"logging": logging})
        self.config = self.config.model_copy(
            update={"auth": config.auth, "policy": config.policy, "observability": observability}
        )

    def _build_chain(self) -> None:
        self._chain = self._observer.layer(self._judged(self._backend))

    def _address(self, key: str, configured: str) -> str:
        """On the port that it had before, if any. The first worker checks that it is free."""
        host, port = split_address(configured)
        port = self.place.ports.get(key, port)
        if self.place.is_first:
            with bind(f"{host}:{port}", key) as trial:
                # A listener that is alone picks its own: this one could be gone by then.
                port = trial.getsockname()[1] if self.place.shares_ports else port
        return f"{host}:{port}"

    def _listen_for_grpc(self, running: ExitStack) -> None:
        settings, place = self.config.server.grpc, self.place
        if not place.is_first:
            settings = settings.model_copy(update={"uds": None})
        address = settings.tcp and self._address("server.grpc.tcp", settings.tcp)
        self._grpc = GrpcListener(self, settings, address=address, shared=place.shares_ports)
        running.callback(self._grpc.close)
        place.ports["server.grpc.tcp"] = self._grpc.port
        self._listeners.append(self._grpc)
        self.endpoint, self.unix_endpoint = self._grpc.endpoint, self._grpc.unix_endpoint

    def _listen_for_http(self, running: ExitStack) -> None:
        settings = self.config.server
        if settings.http.addr:
            # In plain text the gateway would be a way round TLS, and round mTLS above all.
            tls, answer = tls_context(settings.grpc.tls), partial(gateway.answer, self)
            key, shared = "server.http.addr", self.place.shares_ports
            listener = self._serve_http(running, answer, key, settings.http.addr, tls, shared)
            self._listeners.append(listener)
            self.http_endpoint = listener.url

    def _keep_metrics(self, running: ExitStack) -> None:
        settings, key = self.config.observability.metrics, "observability.metrics.prometheus.addr"
        if settings.exporter == "otlp" and self.place.is_first:
            self.log.write(WARN, "metrics are off: the only exporter here is prometheus")
        if settings.exporter == "prometheus":
            self.metrics = metrics = Metrics(settings.prometheus.path, self.place.metrics_of_others)
            if self.place.is_first:
                page = self._serve_http(running, metrics.answer, key, settings.prometheus.addr)
                self.metrics_url = page.url + metrics.path

    def _serve_http(
        self,
        running: ExitStack,
        answer: Callable[[Exchange], None],
        key: str,
        configured: str,
        tls: ssl.SSLContext | None = None,
        shared: bool = False,
    ) -> HttpListener:
        address = self._address(key, configured)
        listener = HttpListener(answer, bind(address, key, shared=shared), address, tls)
        running.callback(listener.close)
        self.place.ports[key] = listener.port
        return listener
