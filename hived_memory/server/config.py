"""mindD's YAML as models, with the few keys that only our servers read."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hived_memory import durations, mapping, rpcs
from hived_memory.clients.endpoint import Endpoint
from hived_memory.errors import ConfigError
from hived_memory.server import config_file
from hived_memory.server.config_file import Section

Block = Literal["kv", "episodic", "semantic", "artifact", "lease", "graph"]

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]*):([0-9]{1,5})")
_GRAPH_OPS = ("graph.upsert", "graph.get", "graph.query", "graph.delete")
_OPS = {rpc.op for rpc in rpcs.ALL}.union(_GRAPH_OPS)
_BLOCKS_OF_DRIVER = {
    "memory": set(get_args(Block)),
    "postgres": set(get_args(Block)) - {"artifact"},
    "fs": {"artifact"},
    "s3": {"artifact"},
}


def split_address(address: str) -> tuple[str, int]:
    """The host, which is empty for every interface, and the port."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise ValueError("must be host:port or :port, such as 127.0.0.1:7777")
    return match[1], int(match[2])


def _address(address: str) -> str:
    split_address(address)
    return address


def _duration(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return 0 if given.strip() in ("", "0") else durations.parse(given)


def _public_key(text: str) -> str:
    if len(text) == 128:
        raise ValueError("looks like a secret key; give the public key, which is its second half")
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("must be 64 hex digits; `hived-memory keygen` makes a key")
    return text.lower()


def _op(op: str) -> str:
    if not any(op in (known, known.partition(".")[2]) for known in _OPS):
        raise ValueError("must be an op such as kv.put, or a verb such as put; * is no wildcard")
    return op


def _exact_name(name: str) -> str:
    if "*" in name:
        raise ValueError("* is no wildcard here; leave the list out to match all")
    return name


def _bare_namespace(name: str) -> str:
    if name.startswith(tuple(f"{block}/" for block in get_args(Block))):
        raise ValueError("leave the block out: policy matches the bare name, unlike a token")
    return name


def _upstream_endpoint(text: str) -> str:
    try:
        endpoint = Endpoint.parse(text)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    if endpoint.is_file:
        raise ValueError("must be mindD's gRPC listener; `hived-memory stub --data` serves a file")
    if endpoint.is_http:
        raise ValueError("must be mindD's gRPC listener, not its HTTP gateway")
    return text


def _folded(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


def _check_unique(key: str, names: Iterable[str]) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            raise ValueError(f"{key}[{index}].name: {name!r} is declared twice")
        seen.add(name)


Address = Annotated[str, AfterValidator(_address)]
Seconds = Annotated[float, BeforeValidator(_duration), Field(ge=0)]
PublicKey = Annotated[str, AfterValidator(_public_key)]
ExactName = Annotated[str, AfterValidator(_exact_name)]
Count = Annotated[int, Field(ge=0)]
Options = Annotated[dict[str, Any], Field(repr=False)]


class ServerTls(Section):
    cert_file: Path | None = None
    key_file: Path | None = None
    client_ca_file: Path | None = None
    require_client_cert: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        # mindD would ignore the rest of the section, and serve plain text.
        if not self.cert_file and (self.key_file or self.client_ca_file):
            raise ValueError("needs cert_file, or the listener would be plain text")
        if self.cert_file and not self.key_file:
            raise ValueError("cert_file needs key_file")
        if self.require_client_cert and not self.client_ca_file:
            raise ValueError("require_client_cert needs client_ca_file")
        return self


class Grpc(Section):
    tcp: Address = "127.0.0.1:7777"
    uds: Path | None = None
    tls: ServerTls = Field(default_factory=ServerTls)


class Http(Section):
    addr: Address | None = None


class Listeners(Section):
    grpc: Grpc = Field(default_factory=Grpc)
    http: Http = Field(default_factory=Http)
    shutdown_timeout: Seconds = 10.0
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    """Of `hived-memory guard`. By default, one for each core."""


class Paseto(Section):
    public_key_hex: PublicKey | None = None
    public_key_hexes: tuple[PublicKey, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """In the order that mindD tries them."""
        return (*self.public_key_hexes, *filter(None, [self.public_key_hex]))


class Auth(Section):
    verifier: Literal["paseto"] = "paseto"
    paseto: Paseto = Field(default_factory=Paseto)
    jwt: Options = Field(default_factory=dict)


class Match(Section):
    tenant: tuple[ExactName, ...] = ()
    agent: tuple[ExactName, ...] = ()
    block: tuple[Literal[Block, "admin"], ...] = ()
    namespace: tuple[Annotated[str, AfterValidator(_bare_namespace)], ...] = ()
    op: tuple[Annotated[str, AfterValidator(_op)], ...] = ()


class Bucket(Section):
    rate_per_second: float = 0
    burst: int = 1
    per_tenant: bool = False
    per_agent: bool = False
    per_namespace: bool = False
    per_op: bool = False


class Caps(Section):
    top_k: Count = 0
    limit: Count = 0
    depth: Count = 0
    fan_out: Count = 0
    rerank_candidate_k: Count = 0


class Rule(Section):
    name: str
    effect: Literal["allow", "deny", "rate_limit", "cap"]
    reason: str = ""
    match: Match = Field(default_factory=Match)
    bucket: Bucket = Field(default_factory=Bucket)
    max: Caps = Field(default_factory=Caps)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.effect == "rate_limit" and self.bucket.rate_per_second <= 0:
            raise ValueError("a rate_limit needs bucket.rate_per_second above 0")
        if self.effect == "cap" and not any(bound for _, bound in self.max):
            raise ValueError("a cap needs a bound under max, such as max.top_k")
        return self


class Policy(Section):
    default: Literal["allow", "deny"] = "allow"
    rules: tuple[Rule, ...] = ()


class Backend(Section):
    name: str
    driver: Literal["memory", "postgres", "fs", "s3"]
    options: Options = Field(default_factory=dict)


class Embedder(Section):
    provider: Literal["fake", "ollama", "openai"]
    dimensions: Annotated[int, Field(gt=0)]
    model: str = ""
    cache_size: int = 0
    options: Options = Field(default_factory=dict)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.provider != "fake" and not self.model:
            raise ValueError(f"the provider {self.provider} needs a model")
        return self


class Access(Section):
    track: bool = False
    slide_ttl_seconds: Count = 0
    capacity: Count = 0
    heat_half_life_seconds: Count = 3600


class Namespace(Section):
    block: Block
    name: str
    backend: str
    encrypt: bool = False
    access: Access = Field(default_factory=Access)
    text_search: str = "simple"
    embedder: Embedder | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.block == "semantic" and not self.embedder:
            raise ValueError("a semantic namespace needs an embedder")
        if self.encrypt and self.block not in ("kv", "episodic"):
            raise ValueError("encrypt is for kv and episodic only")
        return self


class Prometheus(Section):
    addr: Address = ":9090"
    path: Annotated[str, Field(pattern="^/")] = "/metrics"


class Metrics(Section):
    exporter: Literal["none", "prometheus", "otlp"] = "none"
    prometheus: Prometheus = Field(default_factory=Prometheus)
    otlp: Options = Field(default_factory=dict)


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warn", "error"], BeforeValidator(_folded)] = "info"
    format: Annotated[Literal["json", "text"], BeforeValidator(_folded)] = "json"


class Observability(Section):
    tracing: Options = Field(default_factory=dict)
    metrics: Metrics = Field(default_factory=Metrics)
    logging: Logging = Field(default_factory=Logging)


class UpstreamTls(Section):
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


class Upstream(Section):
    endpoint: Annotated[str, AfterValidator(_upstream_endpoint)]
    signing_key_file: Annotated[Path, Field(repr=False)]
    tls: UpstreamTls | None = None
    probe_namespace: str = mapping.DEFAULT_NAMESPACE
    """The kv namespace in which the guard checks that mindD keeps tenants apart."""
    probe_interval: Annotated[Seconds, Field(gt=0)] = 10.0


class Shares(Section):
    mib_per_second: Annotated[float, Field(gt=0)] = 32.0
    """Of one Run's large calls, while other Runs are at work."""
    uploads_per_run: Annotated[int, Field(gt=0)] = 2
    uploads: Annotated[int, Field(gt=0)] = 8
    """Of all Runs. Both count for each worker."""


class Config(Section):
    """One file, for the stub or for the guard."""

    server: Listeners = Field(default_factory=Listeners)
    auth: Auth = Field(default_factory=Auth)
    tenant_isolation: bool = False
    policy: Policy = Field(default_factory=Policy)
    backends: tuple[Backend, ...] = ()
    namespaces: tuple[Namespace, ...] = ()
    encryption: Options = Field(default_factory=dict)
    observability: Observability = Field(default_factory=Observability)
    upstream: Upstream | None = None
    shares: Shares = Field(default_factory=Shares)
    fence_namespace: str = ""

    @property
    def fence_home(self) -> str:
        """The kv namespace of the fence: by default, one that is known to exist."""
        if self.fence_namespace:
            return self.fence_namespace
        if self.upstream:
            return self.upstream.probe_namespace
        declared = [each.name for each in self.namespaces if each.block == "kv"]
        default = mapping.DEFAULT_NAMESPACE
        return default if default in declared else next(iter(declared), default)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Raises ConfigError, which names each key that is wrong."""
        return config_file.load(cls, path)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_unique("policy.rules", (rule.name for rule in self.policy.rules))
        _check_unique("backends", (backend.name for backend in self.backends))
        _check_unique("namespaces", (f"{each.block}/{each.name}" for each in self.namespaces))
        drivers = {backend.name: backend.driver for backend in self.backends}
        for index, namespace in enumerate(self.namespaces):
            key, driver = f"namespaces[{index}]", drivers.get(namespace.backend)
            if not driver:
                raise ValueError(f"{key}.backend: {namespace.backend!r} is not under backends")
            if namespace.block not in _BLOCKS_OF_DRIVER[driver]:
                raise ValueError(f"{key}.backend: {driver} cannot hold {namespace.block}")
            on_pgvector = (namespace.block, driver) == ("semantic", "postgres")
            if on_pgvector and not re.fullmatch(r"[a-zA-Z0-9_-]{1,63}", namespace.name):
                raise ValueError(f"{key}.name: on postgres, use 1 to 63 of a-z, A-Z, 0-9, _ and -")
        return self
