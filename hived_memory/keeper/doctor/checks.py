"""Trying an endpoint as a Keeper and its Drones would, and saying what is wrong with it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from hived_memory import mapping
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.runtime import run_blocking
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.errors import (
    ConfigError,
    HivedMemoryError,
    InvalidInputError,
    RetryableError,
    TokenError,
)
from hived_memory.keeper.doctor import isolation, storage
from hived_memory.keeper.doctor.fixes import USE_THE_GUARD, Plan, Step
from hived_memory.keeper.doctor.visit import TENANT, Finding, Visit
from hived_memory.keeper.operation import Operation
from hived_memory.keeper.settings import Settings
from hived_memory.keeper.signer import Signer
from hived_memory.mapping import Scope
from hived_memory.tokens import SigningKey

# No secret: mindD publishes it. It signs one read, which shows whether the endpoint trusts it.
_DEVELOPMENT_SEED = "38fb82e74985d41969ce39904d7cbe01dd31ea0b573dc8fc35c5689b8212ccc9"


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
        return Report(str(endpoint), (_check_file(loaded),), ())
    return _examine(Visit(loaded, colony, {"kv", *(blocks or mapping.BLOCKS)}, timeout, tls))


def _check_file(settings: Settings) -> Finding:
    """A file has no keys and no config to get wrong. Opening it checks the rest."""
    scope = Scope.of_run("doctor")
    try:
        with Operation(Signer(settings), TENANT, scope.prefixes, retry_for=0) as operation:
            run_blocking(operation.kv.get(scope.kv_key("absent")))
    except HivedMemoryError as error:
        return Finding("data file", "problem", str(error))
    return Finding("data file", "ok", "this release reads its format, and you may write to it")


def _examine(visit: Visit) -> Report:
    _check_own_key(visit)
    if _check_reachable(visit):
        answer = visit.read("kv", retries=False) if visit.key else None
        is_trusted = _check_trusted(visit, answer)
        _check_development_key(visit)
        if is_trusted and _check_upstream(visit, str(answer)):
            storage.check_namespaces(visit)
            has_own_tenant = isolation.check_tenants_apart(visit)
            storage.check_round_trips(visit, has_own_tenant)
            storage.check_filtered_search(visit)
            isolation.check_runs_apart(visit, has_own_tenant)
            storage.check_durable(visit)
        else:
            _list_the_unchecked(visit)
    needed = [step for finding in visit.findings for step in finding.fix]
    steps = visit.plan.steps(needed)
    return Report(visit.settings.endpoint, tuple(visit.findings), steps, visit.is_down)


def _check_own_key(visit: Visit) -> None:
    try:
        key = visit.settings.key()
    except ConfigError as error:
        visit.note("signing key", "problem", str(error), "keeper-key")
        return
    if key.is_published:
        detail = "it is mindD's published development key, which anyone can sign with"
        visit.note("signing key", "problem", detail, "keeper-key")
        return
    visit.key, visit.plan.keeper_key = key, key.public_hex
    visit.note("signing key", "ok", f"its public half is {key.public_hex}")


def _check_reachable(visit: Visit) -> bool:
    """A key that nobody trusts is refused, in words that tell mindD from the guard."""
    error = visit.read("kv", SigningKey.generate())
    if isinstance(error, TokenError):
        visit.plan.is_mindd = is_from_bare_mindd(error)
        server = "mindD itself" if visit.plan.is_mindd else "the guard or the stub"
        visit.note("reachable", "ok", f"the endpoint is {server}")
        return True
    visit.is_down = isinstance(error, RetryableError)
    detail = str(error or "the endpoint takes a token from any key, so it is not mindD")
    visit.note("reachable", "problem", detail, "endpoint")
    return False


def _trust_steps(visit: Visit) -> tuple[str, ...]:
    if not visit.plan.is_mindd:
        return ("trust-here",)
    return USE_THE_GUARD if visit.settings.isolation == "run" else ("trust", "restart")


def _check_trusted(visit: Visit, error: HivedMemoryError | None) -> bool:
    if not visit.key:
        visit.note("key trusted", "unchecked", "needs a key of your own", *_trust_steps(visit))
        return False
    if _went_unanswered(error):
        visit.note_outage("key trusted", f"cannot tell: {error}", "endpoint")
        return False
    if not isinstance(error, TokenError):
        visit.note("key trusted", "ok", "the endpoint accepts tokens that this key signs")
        return True
    if "expired" in str(error):
        detail = "the server takes a fresh token for expired; set the two clocks right"
        visit.note("key trusted", "problem", detail)
    else:
        detail = f"the endpoint refuses this key ({error})"
        visit.note("key trusted", "problem", detail, *_trust_steps(visit))
    return False


def _check_development_key(visit: Visit) -> None:
    error = visit.read("kv", SigningKey.parse(_DEVELOPMENT_SEED), retries=False)
    if isinstance(error, TokenError):
        visit.note("development key", "ok", "the endpoint does not trust mindD's published key")
    elif _went_unanswered(error):
        visit.note_outage("development key", f"cannot tell: {error}", "endpoint")
    else:
        detail = "the endpoint trusts mindD's published key, so anyone can read and write all"
        visit.note("development key", "problem", detail, *_trust_steps(visit))


def _check_upstream(visit: Visit, reason: str) -> bool:
    """A guard serves nothing until it is content with mindD, and says why."""
    if not reason.startswith("guard: "):
        return True
    if "tenant_isolation: true" in reason:
        visit.note("tenants apart", "problem", reason, "tenants", "restart")
    elif "own token" in reason:
        visit.note("guard", "problem", reason, "guard-public-key", "trust", "restart")
    elif "not configured" in reason:
        visit.note("guard", "problem", reason, "namespaces", "restart", "guard-namespace")
    elif "policy" in reason:
        visit.note("guard", "problem", reason, "policy")
    else:
        visit.note_outage("guard", reason, "upstream")
    return False


def _list_the_unchecked(visit: Visit) -> None:
    """Their fixes are given all the same, so that one round of edits is enough."""
    lacks_key = any(each.check == "key trusted" and each.status != "ok" for each in visit.findings)
    why = "needs a key that the endpoint trusts" if lacks_key else "needs the guard to serve"
    # A guard or a stub that only lacks our key is likely to be set up already.
    may_be_unset = not visit.is_down and (visit.plan.is_mindd or not lacks_key)
    if may_be_unset:
        visit.plan.to_declare = visit.blocks
    for check, step in (("namespaces", "namespaces"), ("tenants apart", "tenants")):
        if all(each.check != check for each in visit.findings):
            visit.note(check, "unchecked", why, *((step, "restart") if may_be_unset else ()))
    if may_be_unset and "semantic" in visit.blocks:
        visit.note("full search", "unchecked", why, "iterative-scan", "restart")
    if visit.plan.is_mindd:
        isolation.note_runs_together(visit)
    else:
        visit.note("Runs apart", "unchecked", why)
    visit.note("round trip", "unchecked", why)
    visit.note("durable", "unchecked", why)


def _went_unanswered(error: HivedMemoryError | None) -> bool:
    """A storage fault, a rate limit and a guard's complaint all come after the token's check."""
    return (
        isinstance(error, RetryableError)
        and error.status not in ("INTERNAL", "RESOURCE_EXHAUSTED")
        and not str(error).startswith("guard: ")
    )
