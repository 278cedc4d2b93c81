"""The doctor's fixes, as steps with commands to run and YAML to paste."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hived_memory import mapping
from hived_memory._wire import admin
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.probe import PROBE_TENANTS
from hived_memory.types import Isolation

USE_THE_GUARD = ("guard-key", "trust", "restart", "guard-config", "guard-start", "guard-endpoint")
_MINDD_PORT, _GUARD_PORT = 7777, 7778
_KEEPER_KEY = "<public_key_hex of keeper.key>"
_GUARD_KEY = "<public_key_hex of guard.key>"
_WHY_DOWN = (
    "mindD stops at once if its S3 bucket does not exist, or if Postgres lacks the extension "
    "vector or pgcrypto; its log says which."
)

# The backends of mindD's own compose config, for when the server cannot be asked.
_STOCK_DATABASE, _STOCK_FILES = "pg-main", "blob-s3"
_NEW_DATABASE, _NEW_FILES = "hived-postgres", "hived-files"
_NEW_BACKENDS = {
    _NEW_DATABASE: "driver: postgres, options: {dsn_env: MINDD_PG_DSN}",
    _NEW_FILES: "driver: fs, options: {base_dir: /var/lib/mindd/artifacts}",
}
_PLAIN_NAME = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w.-]*", re.I | re.A)


class Step(NamedTuple):
    id: str
    text: str
    commands: tuple[str, ...] = ()
    file: Literal["mindd", "guard", "server"] | None = None
    """Whose config the YAML is for: mindD's, the guard's, or that of whichever was reached."""
    yaml: str = ""
    """A list adds to the list of its name. Anything else replaces the section of its name."""


@dataclass
class Plan:
    """What the checks have learnt that the fixes depend on."""

    endpoint: str = f"127.0.0.1:{_MINDD_PORT}"
    isolation: Isolation = "run"
    namespaces: Mapping[str, str] = field(default_factory=dict)
    keeper_key: str = _KEEPER_KEY
    is_mindd: bool = False
    to_declare: Sequence[str] = ()
    """The blocks whose namespace is missing, or needs another backend."""
    declared: Sequence[admin.NamespaceInfo] | None = None

    def steps(self, needed: Collection[str]) -> tuple[Step, ...]:
        wanted = {*needed, *(["backends"] if "namespaces" in needed else [])}
        every = (*self._preparation(), *self._in_mindd(), *self._in_the_guard())
        return tuple(step for step in every if step.id in wanted)

    def _preparation(self) -> Iterator[Step]:
        yield Step(
            "endpoint",
            "Start the server (`hived-memory stub` needs no other), and name it as host:port, "
            "grpcs://host:port for TLS, or http://host:port for the HTTP gateway. "
            f"{_WHY_DOWN} To name it:",
            (f"export HIVED_MEMORY_ENDPOINT=127.0.0.1:{_MINDD_PORT}",),
        )
        yield Step(
            "keeper-key",
            f"Make the Keeper's key. What this prints goes in place of {_KEEPER_KEY}.",
            (
                "hived-memory keygen --out keeper.key",
                "unset HIVED_MEMORY_SIGNING_KEY",
                'export HIVED_MEMORY_SIGNING_KEY_FILE="$PWD/keeper.key"',
            ),
        )
        yield Step(
            "guard-key",
            "Make a key for the guard, the proxy that keeps Runs apart. What this prints goes in "
            f"place of {_GUARD_KEY}. (If you run a guard already, skip every step and point "
            "HIVED_MEMORY_ENDPOINT at it. To do without one, and let a Run reach its siblings, set "
            "HIVED_MEMORY_ISOLATION=colony and run the doctor again.)",
            ("hived-memory keygen --out guard.key",),
        )
        yield Step(
            "guard-public-key",
            f"Find {_GUARD_KEY}. It is the last 64 digits of the guard's "
            "upstream.signing_key_file, if `hived-memory keygen` made that.",
            ("tail -c 65 guard.key",),
        )
        yield Step(
            "trust-here",
            "In the config of the guard or the stub, list the Keeper's key, and remove mindD's "
            "published one if it is there. Then send the server SIGHUP.",
            file="server",
            yaml=_auth(self.keeper_key),
        )

    def _in_mindd(self) -> Iterator[Step]:
        is_guarded = self.isolation == "run" or not self.is_mindd
        yield Step(
            "trust",
            "In mindD's config, replace the whole auth section, so that no earlier key is left. "
            "Add back another client's key only if it may reach every Colony.",
            file="mindd",
            yaml=_auth(_GUARD_KEY if is_guarded else self.keeper_key),
        )
        yield Step(
            "tenants",
            "In mindD's config, set this at the top level. What mindD stored without it is hidden "
            "from then on, from its other clients too.",
            file="mindd",
            yaml="tenant_isolation: true\n",
        )
        backends = {block: self._backend_for(block) for block in self.to_declare}
        in_use = {each.backend for each in self.declared or ()}
        if new := sorted(_NEW_BACKENDS.keys() & set(backends.values()) - in_use):
            yield Step(
                "backends",
                "In mindD's config, add to the list of backends. MINDD_PG_DSN must name a Postgres "
                "with pgvector, and base_dir must be on a volume that lasts.",
                file="mindd",
                yaml="backends:\n"
                + "".join(f"  - {{name: {name}, {_NEW_BACKENDS[name]}}}\n" for name in new),
            )
        guessed = (
            " The backends are named as in mindD's compose config; change them if yours differ."
        )
        yield Step(
            "namespaces",
            "In mindD's config, add these entries to the list of namespaces, in place of any with "
            f"the same block and name.{guessed if self.declared is None else ''}",
            file="mindd",
            yaml="namespaces:\n"
            + "".join(map(self._namespace, backends, backends.values(), strict=True)),
        )
        yield Step(
            "policy",
            "In the config of whichever server refused, put this rule before the others, then "
            "send it SIGHUP. The doctor, the guard and the Issuer probe as these tenants.",
            file="server",
            yaml="policy:\n  rules:\n    - name: hived-probes\n      effect: allow\n"
            f"      match: {{tenant: [{', '.join(PROBE_TENANTS)}]}}\n",
        )
        yield Step("storage", "Read mindD's log, and check the backend of that namespace.")
        yield Step(
            "upstream",
            f"Start mindD, or correct upstream.endpoint in the guard's config. {_WHY_DOWN}",
        )
        yield Step(
            "object-store",
            "In mindD's config, point the artifact namespace's backend at MinIO, or give it the fs "
            "driver. Do not turn tenant_isolation off instead: Colonies would share their memory.",
        )
        yield Step("bucket", "Create the bucket that options.bucket names in mindD's s3 backend.")
        yield Step(
            "embedder",
            "In mindD's config, correct the semantic namespace's embedder: its model, its "
            "dimensions, options.base_url, and the key that options.api_key_env names.",
        )
        yield Step(
            "extensions",
            "Install pgvector 0.8 or later on the Postgres server. Then, with the DSN of a "
            "superuser in mindD's database:",
            (
                'psql "$ADMIN_DSN" -c "CREATE EXTENSION IF NOT EXISTS vector" '
                '-c "CREATE EXTENSION IF NOT EXISTS pgcrypto"',
            ),
        )
        yield Step(
            "iterative-scan",
            "Let pgvector, from 0.8 on, scan until a filtered search is full. With the DSN of a "
            "superuser, and the name of mindD's role:",
            ('psql "$ADMIN_DSN" -c "ALTER ROLE mindd SET hnsw.iterative_scan = strict_order"',),
        )
        yield Step("restart", "Restart mindD. With its compose file: docker compose restart mindd")

    def _backend_for(self, block: str) -> str:
        is_files = block == "artifact"
        if self.declared is None:
            return _STOCK_FILES if is_files else _STOCK_DATABASE
        drivers = ("s3", "fs") if is_files else ("postgres",)
        durable = [each for each in self.declared if each.driver in drivers]
        nearest = min(durable, key=lambda each: each.block != block, default=None)
        return nearest.backend if nearest else _NEW_FILES if is_files else _NEW_DATABASE

    def _namespace(self, block: str, backend: str) -> str:
        name, backend = _scalar(self.namespaces[block]), _scalar(backend)
        if block != "semantic":
            return f"  - {{block: {block}, name: {name}, backend: {backend}}}\n"
        return (
            f"  - block: semantic\n    name: {name}\n    backend: {backend}\n"
            "    # To search by meaning, use ollama or openai, with its model and dimensions.\n"
            "    embedder: {provider: fake, dimensions: 64}\n"
        )

    def _in_the_guard(self) -> Iterator[Step]:
        endpoint = Endpoint.parse(self.endpoint)
        upstream = json.dumps(self.endpoint)
        if endpoint.is_http:
            host = str(endpoint.span_attributes["server.address"])
            address = f"[{host}]" if ":" in host else host
            upstream = f'"{address}:{_MINDD_PORT}"  # mindD\'s gRPC listener'
        taken = endpoint.span_attributes.get("server.port") == _GUARD_PORT
        listen = f"127.0.0.1:{_GUARD_PORT + taken}"
        probed = _scalar(self.namespaces.get("kv", mapping.DEFAULT_NAMESPACE))
        yield Step(
            "guard-config",
            "Save this as guard.yaml, beside guard.key. Give it an address that Cells can reach.",
            file="guard",
            yaml=f'server:\n  grpc:\n    tcp: "{listen}"\n{_auth(self.keeper_key)}'
            f"upstream:\n  endpoint: {upstream}\n  signing_key_file: guard.key\n"
            f"  probe_namespace: {probed}\n",
        )
        yield Step(
            "guard-namespace",
            f"Check that upstream.probe_namespace in the guard's config is {probed}.",
        )
        yield Step(
            "guard-start",
            "Start the guard, and leave it running.",
            ("hived-memory guard --config guard.yaml",),
        )
        yield Step(
            "guard-endpoint",
            "Send the Keeper, and so every Drone, to the guard.",
            (f"export HIVED_MEMORY_ENDPOINT={listen}",),
        )


def _auth(public_key: str) -> str:
    return f'auth:\n  verifier: paseto\n  paseto:\n    public_key_hexes:\n      - "{public_key}"\n'


def _scalar(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)
