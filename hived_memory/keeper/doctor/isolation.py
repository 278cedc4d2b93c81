"""Whether the endpoint keeps Colonies apart, and Runs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hived_memory.clients.probe import tenants_are_apart
from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import HivedMemoryError
from hived_memory.keeper.access import Clients
from hived_memory.keeper.doctor import siblings
from hived_memory.keeper.doctor.fixes import USE_THE_GUARD
from hived_memory.keeper.doctor.visit import TENANT, Visit

_BARE_MINDD = "mindD ignores key_prefixes, so any Run reaches its siblings"


def check_tenants_apart(visit: Visit) -> bool:
    if "kv" not in visit.working:
        fix = ("tenants", "restart") if visit.plan.is_mindd and visit.plan.to_declare else ()
        visit.note("tenants apart", "unchecked", "needs the kv namespace", *fix)
        return False
    prefixes: set[str] = set()

    def mint(claims: Mapping[str, Any]) -> str:
        prefixes.update(claims["key_prefixes"])
        return visit.mint(claims)

    async def delete_probe_keys(clients: Clients) -> None:
        for prefix in prefixes:
            for item in await clients.kv.scan(prefix, values=False):
                await clients.kv.delete(item.key)

    try:
        are_apart = tenants_are_apart(
            visit.settings.endpoint,
            mint=mint,
            namespace=visit.namespaces["kv"][0],
            **visit.options,
        )
    except HivedMemoryError as error:
        visit.note_failure("tenants apart", "cannot tell", error)
        return False
    with (
        suppress(HivedMemoryError),  # The key has a TTL as well.
        visit.connect(visit.claims(("kv.scan", "kv.delete"), prefixes)) as clients,
    ):
        run_blocking(delete_probe_keys(clients))
    if are_apart:
        visit.note("tenants apart", "ok", "one Colony cannot read another's key")
    else:
        detail = "tenant_isolation is off, so every Colony reads every other's memory"
        visit.note("tenants apart", "problem", detail, "tenants", "restart")
    return are_apart


def check_runs_apart(visit: Visit, has_own_tenant: bool) -> None:
    if visit.plan.is_mindd and not has_own_tenant:
        note_runs_together(visit)
        return
    if not has_own_tenant:  # Its events could not be erased again.
        visit.note("Runs apart", "unchecked", "needs tenants to be apart")
        return
    try:
        trial = siblings.try_every_way(visit)
    except HivedMemoryError as error:
        visit.note_failure("Runs apart", "cannot tell", error)
        return
    if trial.leaks:
        note_runs_together(visit, f"a Run reached its sibling by {', '.join(trial.leaks)}")
    elif visit.plan.is_mindd and visit.settings.isolation == "run":
        note_runs_together(visit, "only the guard confines a Run's token")
    else:
        visit.note("Runs apart", "ok", f"all {trial.tried} ways to a sibling Run are closed")
    if trial.litter:
        detail = f"test records remain in the tenant {TENANT}: {trial.litter}"
        visit.note("clean-up", "warning", detail, "policy")


def note_runs_together(visit: Visit, how: str = _BARE_MINDD) -> None:
    if not visit.plan.is_mindd:
        visit.note("Runs apart", "problem", f"{how}; check that the endpoint is the guard")
    elif visit.settings.isolation == "colony":
        visit.note("Runs apart", "warning", f'{how}. Isolation "colony" accepts that')
    else:
        detail = f'{how}. It also refuses the tokens of isolation "run", which are for the guard'
        visit.note("Runs apart", "problem", detail, *USE_THE_GUARD)
