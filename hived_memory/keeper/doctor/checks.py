"""Trying an endpoint as a Keeper and its Drones would, and saying what is wrong with it."""

import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from hived_memory import mapping
from hived_memory._wire import admin, semantic
from hived_memory.clients.admin import AdminClient
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.probe import PROBE_TENANTS, tenants_are_apart
from hived_memory.clients.runtime import run_blocking
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.errors import (
    ConfigError,
    HivedMemoryError,
    InvalidInputError,
    PermissionDeniedError,
    RetryableError,
    TokenError,
)
from hived_memory.grant import unsigned_token, with_lifetime
from hived_memory.keeper.access import Clients, is_missing_namespace
from hived_memory.keeper.doctor import siblings
from hived_memory.keeper.doctor.fixes import Plan, Step
from hived_memory.keeper.settings import Settings
from hived_memory.mapping import Scope
from hived_memory.tokens import DEVELOPMENT_PUBLIC_KEY, SigningKey

Status: TypeAlias = Literal["ok", "warning", "problem", "unchecked"]

# No secret: mindD publishes it. It signs one read, which shows whether the endpoint trusts it.
_DEVELOPMENT_SEED = "38fb82e74985d41969ce39904d7cbe01dd31ea0b573dc8fc35c5689b8212ccc9"
_TENANT = PROBE_TENANTS[0]
_TOKEN_TTL = 600
_USE_THE_GUARD = ("guard-key", "trust", "restart", "guard-config", "guard-start", "guard-endpoint")


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    fix: tuple[str, ...] = ()
    """The ids of the steps that put it right."""


@dataclass(frozen=True)
class Report:
    endpoint: str
    findings: tuple[Finding, ...]
    steps: tuple[Step, ...]
    """Every fix, in the order in which to apply them."""
    try_again: bool = False
    """Whether the server, or mindD behind it, was down."""

    @property
    def ok(self) -> bool:
        return all(finding.status != "problem" for finding in self.findings)


def diagnose(
    *,
    colony: str = "",
    blocks: Collection[str] | None = None,
    timeout: float = 5.0,
    tls: TLS | None = None,
    **settings: Any,
) -> Report:
    """Run every check. Other keywords are the Issuer's; `colony` only selects its namespaces."""
    if blocks is not None and not set(blocks) <= set(mapping.BLOCKS):
        raise InvalidInputError(f"blocks must list some of {', '.join(mapping.BLOCKS)}")
    try:
        loaded = Settings.load(**settings)
        endpoint = Endpoint.parse(loaded.endpoint)
        endpoint.tls(tls)
    except ConfigError as error:
        fix = ("endpoint",) if "endpoint" in str(error) else ()
        return Report("", (Finding("settings", "problem", str(error), fix),), Plan().steps(fix))
    if endpoint.is_file:
        return Report(str(endpoint), (_check_file(endpoint, loaded.namespaces_of(colony)),), ())
    return _Doctor(loaded, colony, {"kv", *(blocks or mapping.BLOCKS)}, timeout, tls).examine()


def _check_file(endpoint: Endpoint, namespaces: Mapping[str, tuple[str, ...]]) -> Finding:
    """A file has no keys and no config to get wrong. Opening it checks the rest."""
    scope = Scope.of_run("doctor")
    claims = mapping.operator_claims(
        _TENANT, namespaces=namespaces, ops=["kv.get"], prefixes=scope.prefixes
    )
    claims = with_lifetime(claims, issuer=mapping.ISSUERS["run"], now=time.time(), ttl=_TOKEN_TTL)
    try:
        with Clients(str(endpoint), lambda: unsigned_token(claims), namespaces, retry_for=0) as to:
            run_blocking(to.kv.get(scope.kv_key("absent")))
    except HivedMemoryError as error:
        return Finding("data file", "problem", str(error))
    return Finding("data file", "ok", "this release reads its format, and you may write to it")


class _Doctor:
    def __init__(
        self, settings: Settings, colony: str, blocks: set[str], timeout: float, tls: TLS | None
    ) -> None:
        self._settings = settings
        self._namespaces = settings.namespaces_of(colony)
        self._blocks = [block for block in mapping.BLOCKS if block in blocks]
        self._options: dict[str, Any] = {"timeout": timeout, "tls": tls}
        self._scope = Scope.of_run(f"doctor-{secrets.token_hex(8)}")
        self._plan = Plan(
            settings.endpoint,
            settings.isolation,
            {block: names[0] for block, names in self._namespaces.items()},
        )
        self._findings: list[Finding] = []
        self._key: SigningKey | None = None
        self._working: list[str] = []
        self._is_mindd = self._is_down = False

    def examine(self) -> Report:
        self._check_own_key()
        if self._check_reachable():
            answer = self._read("kv", retries=False) if self._key else None
            is_trusted = self._check_trusted(answer)
            self._check_development_key()
            if is_trusted and self._check_upstream(str(answer)):
                self._check_namespaces()
                self._check_runs_apart(self._check_tenants_apart())
                self._check_durable()
            else:
                self._list_the_unchecked()
        needed = [step for finding in self._findings for step in finding.fix]
        steps = self._plan.steps(needed)
        return Report(self._settings.endpoint, tuple(self._findings), steps, self._is_down)

    def _note(self, check: str, status: Status, detail: str, *fix: str) -> None:
        self._findings.append(Finding(check, status, detail, fix))

    def _note_failure(self, check: str, what: str, error: HivedMemoryError) -> None:
        denied = isinstance(error, PermissionDeniedError)
        fix = ("policy",) if denied else ("storage",)
        self._note(check, "problem", f"{what}: {error}", *fix)

    def _mint(self, claims: Mapping[str, Any], key: SigningKey | None = None) -> str:
        signer = key or self._key
        assert signer
        # mindD's issuer is the one that every server takes, so a refusal is about the key.
        issuer = mapping.ISSUERS["colony"]
        return signer.mint(claims, issuer=issuer, now=time.time(), ttl=_TOKEN_TTL)

    def _connect(self, claims: Mapping[str, Any], key: SigningKey | None = None) -> Clients:
        return Clients(
            self._settings.endpoint,
            lambda: self._mint(claims, key),
            self._namespaces,
            retry_for=self._options["timeout"] / 10,
            **self._options,
        )

    def _claims(self, ops: Collection[str], prefixes: Collection[str] = ()) -> dict[str, Any]:
        return mapping.operator_claims(
            _TENANT, namespaces=self._namespaces, ops=ops, prefixes=prefixes or self._scope.prefixes
        )

    def _read(
        self, block: str, key: SigningKey | None = None, *, retries: bool = True
    ) -> HivedMemoryError | None:
        """Look for something that is not there, and return the error if that fails."""
        scope = self._scope
        reads: dict[str, tuple[str, Callable[[Clients], Awaitable[object]]]] = {
            "kv": ("kv.get", lambda to: to.kv.get(scope.kv_key("absent"))),
            "episodic": (
                "episodic.range",
                lambda to: anext(to.episodic.range(scope.transcript_session), None),
            ),
            "semantic": (
                "semantic.search",
                lambda to: to.semantic.search(
                    text="absent",
                    vector=(),
                    mode=semantic.SEARCH_MODE_DENSE,  # So that the embedder is tried too.
                    top_k=1,
                    filter={mapping.SCOPE_STAMP: scope.mark},
                ),
            ),
            "artifact": ("artifact.stat", lambda to: to.artifact.stat(scope.artifact_id("absent"))),
            "lease": ("lease.inspect", lambda to: to.lease.inspect(scope.lease_key("absent"))),
        }
        op, read = reads[block]

        async def attempt() -> None:
            await read(clients)

        try:
            with self._connect(self._claims([op]), key) as clients:
                if not retries:
                    clients.connection.retry_for = 0
                run_blocking(attempt())
        except HivedMemoryError as error:
            return error
        return None

    def _check_own_key(self) -> None:
        try:
            key = self._settings.key()
        except ConfigError as error:
            self._note("signing key", "problem", str(error), "keeper-key")
            return
        if key.public_hex == DEVELOPMENT_PUBLIC_KEY:
            detail = "it is mindD's published development key, which anyone can sign with"
            self._note("signing key", "problem", detail, "keeper-key")
            return
        self._key, self._plan.keeper_key = key, key.public_hex
        self._note("signing key", "ok", f"its public half is {key.public_hex}")

    def _check_reachable(self) -> bool:
        """A key that nobody trusts is refused, in words that tell mindD from the guard."""
        error = self._read("kv", SigningKey.generate())
        if isinstance(error, TokenError):
            self._is_mindd = self._plan.is_mindd = is_from_bare_mindd(error)
            server = "mindD itself" if self._is_mindd else "the guard or the stub"
            self._note("reachable", "ok", f"the endpoint is {server}")
            return True
        self._is_down = isinstance(error, RetryableError)
        detail = str(error or "the endpoint takes a token from any key, so it is not mindD")
        self._note("reachable", "problem", detail, "endpoint")
        return False

    def _trust_steps(self) -> tuple[str, ...]:
        if not self._is_mindd:
            return ("trust-here",)
        return _USE_THE_GUARD if self._settings.isolation == "run" else ("trust", "restart")

    def _check_trusted(self, error: HivedMemoryError | None) -> bool:
        if not self._key:
            self._note("key trusted", "unchecked", "needs a key of your own", *self._trust_steps())
            return False
        if _went_unanswered(error):
            self._is_down = True
            self._note("key trusted", "problem", f"cannot tell: {error}", "endpoint")
            return False
        if not isinstance(error, TokenError):
            self._note("key trusted", "ok", "the endpoint accepts tokens that this key signs")
            return True
        if "expired" in str(error):
            detail = "the server takes a fresh token for expired; set the two clocks right"
            self._note("key trusted", "problem", detail)
        else:
            detail = f"the endpoint refuses this key ({error})"
            self._note("key trusted", "problem", detail, *self._trust_steps())
        return False

    def _check_development_key(self) -> None:
        error = self._read("kv", SigningKey.parse(_DEVELOPMENT_SEED), retries=False)
        if isinstance(error, TokenError):
            self._note("development key", "ok", "the endpoint does not trust mindD's published key")
        elif _went_unanswered(error):
            self._is_down = True
            self._note("development key", "problem", f"cannot tell: {error}", "endpoint")
        else:
            detail = "the endpoint trusts mindD's published key, so anyone can read and write all"
            self._note("development key", "problem", detail, *self._trust_steps())

    def _check_upstream(self, reason: str) -> bool:
        """A guard serves nothing until it is content with mindD, and says why."""
        if not reason.startswith("guard: "):
            return True
        if "tenant_isolation: true" in reason:
            self._note("tenants apart", "problem", reason, "tenants", "restart")
        elif "own token" in reason:
            self._note("guard", "problem", reason, "guard-public-key", "trust", "restart")
        elif "not configured" in reason:
            self._note("guard", "problem", reason, "namespaces", "restart", "guard-namespace")
        elif "policy" in reason:
            self._note("guard", "problem", reason, "policy")
        else:
            self._is_down = True
            self._note("guard", "problem", reason, "upstream")
        return False

    def _list_the_unchecked(self) -> None:
        """Their fixes are given all the same, so that one round of edits is enough."""
        lacks_key = any(
            each.check == "key trusted" and each.status != "ok" for each in self._findings
        )
        why = "needs a key that the endpoint trusts" if lacks_key else "needs the guard to serve"
        # A guard or a stub that only lacks our key is likely to be set up already.
        may_be_unset = not self._is_down and (self._is_mindd or not lacks_key)
        if may_be_unset:
            self._plan.to_declare = self._blocks
        for check, step in (("namespaces", "namespaces"), ("tenants apart", "tenants")):
            if all(each.check != check for each in self._findings):
                self._note(check, "unchecked", why, *((step, "restart") if may_be_unset else ()))
        if self._is_mindd:
            self._note_runs_together("mindD ignores key_prefixes, so any Run reaches its siblings")
        else:
            self._note("Runs apart", "unchecked", why)
        self._note("durable", "unchecked", why)

    def _check_namespaces(self) -> None:
        errors = {block: self._read(block) for block in self._blocks}
        self._working = [block for block, error in errors.items() if not error]
        missing = [
            block for block, error in errors.items() if error and is_missing_namespace(error)
        ]
        if missing:
            self._plan.to_declare = missing
            detail = f"{self._names(missing)}: not configured"
            self._note("namespaces", "problem", detail, "namespaces", "restart")
        for block, error in errors.items():
            if error and block not in missing:
                self._note_failure("namespaces", f"cannot read {self._names([block])}", error)
        if self._working == self._blocks:
            self._note("namespaces", "ok", self._names(self._blocks))

    def _names(self, blocks: Collection[str]) -> str:
        return ", ".join(f"{block}/{self._namespaces[block][0]}" for block in blocks)

    def _check_tenants_apart(self) -> bool:
        if "kv" not in self._working:
            fix = ("tenants", "restart") if self._is_mindd and self._plan.to_declare else ()
            self._note("tenants apart", "unchecked", "needs the kv namespace", *fix)
            return False
        prefixes: set[str] = set()

        def mint(claims: Mapping[str, Any]) -> str:
            prefixes.update(claims["key_prefixes"])
            return self._mint(claims)

        async def delete_probe_keys(clients: Clients) -> None:
            for prefix in prefixes:
                for item in await clients.kv.scan(prefix, values=False):
                    await clients.kv.delete(item.key)

        try:
            are_apart = tenants_are_apart(
                self._settings.endpoint,
                mint=mint,
                namespace=self._namespaces["kv"][0],
                **self._options,
            )
        except HivedMemoryError as error:
            self._note_failure("tenants apart", "cannot tell", error)
            return False
        with (
            suppress(HivedMemoryError),  # The key has a TTL as well.
            self._connect(self._claims(("kv.scan", "kv.delete"), prefixes)) as clients,
        ):
            run_blocking(delete_probe_keys(clients))
        if are_apart:
            self._note("tenants apart", "ok", "one Colony cannot read another's key")
        else:
            detail = "tenant_isolation is off, so every Colony reads every other's memory"
            self._note("tenants apart", "problem", detail, "tenants", "restart")
        return are_apart

    def _check_runs_apart(self, has_own_tenant: bool) -> None:
        if self._is_mindd and not has_own_tenant:
            self._note_runs_together("mindD ignores key_prefixes, so any Run reaches its siblings")
            return
        if not has_own_tenant:  # Its events could not be erased again.
            self._note("Runs apart", "unchecked", "needs tenants to be apart")
            return
        namespaces = {block: self._namespaces[block] for block in self._working}
        try:
            trial = siblings.try_every_way(self._connect, _TENANT, namespaces)
        except HivedMemoryError as error:
            self._note_failure("Runs apart", "cannot tell", error)
            return
        if trial.leaks:
            self._note_runs_together(f"a Run reached its sibling by {', '.join(trial.leaks)}")
        elif self._is_mindd and self._settings.isolation == "run":
            self._note_runs_together("only the guard confines a Run's token")
        else:
            self._note("Runs apart", "ok", f"all {trial.tried} ways to a sibling Run are closed")
        if trial.litter:
            detail = f"test records remain in the tenant {_TENANT}: {trial.litter}"
            self._note("clean-up", "warning", detail, "policy")

    def _note_runs_together(self, how: str) -> None:
        if not self._is_mindd:
            self._note("Runs apart", "problem", f"{how}; check that the endpoint is the guard")
        elif self._settings.isolation == "colony":
            self._note("Runs apart", "warning", f'{how}. Isolation "colony" accepts that')
        else:
            detail = (
                f'{how}. It also refuses the tokens of isolation "run", which are for the guard'
            )
            self._note("Runs apart", "problem", detail, *_USE_THE_GUARD)

    def _check_durable(self) -> None:
        if Endpoint.parse(self._settings.endpoint).is_http:
            detail = "the HTTP gateway does not tell the drivers; check the gRPC endpoint too"
            self._note("durable", "unchecked", detail)
            return
        try:
            with self._connect(self._claims(["admin.inspect"])) as clients:
                listed = run_blocking(AdminClient(clients.connection).list_namespaces()).namespaces
        except HivedMemoryError as error:
            self._note("durable", "unchecked", f"cannot list the drivers: {error}")
            return
        self._plan.declared = list(listed)
        ours: dict[str, admin.NamespaceInfo] = {
            each.block: each
            for each in listed
            if each.block in self._blocks and each.name == self._namespaces[each.block][0]
        }
        forgetful = [block for block, each in ours.items() if each.driver == "memory"]
        if forgetful:
            self._plan.to_declare = [*self._plan.to_declare, *forgetful]
            detail = f"{self._names(forgetful)}: the memory driver forgets all when mindD restarts"
            status: Status = "warning" if forgetful == ["lease"] else "problem"
            self._note("durable", status, detail, "namespaces", "restart")
        elif any(each.driver == "sqlite" for each in ours.values()):
            self._note("durable", "warning", "this is the stub, which is meant for development")
        elif ours:
            drivers = sorted({each.driver for each in ours.values()})
            self._note("durable", "ok", f"stored by {' and '.join(drivers)}")
        else:
            self._note("durable", "unchecked", "needs the namespaces")


def _went_unanswered(error: HivedMemoryError | None) -> bool:
    """A storage fault, a rate limit and a guard's complaint all come after the token's check."""
    return (
        isinstance(error, RetryableError)
        and error.status not in ("INTERNAL", "RESOURCE_EXHAUSTED")
        and not str(error).startswith("guard: ")
    )
