"""Whether each block is there, stores what it is given, and keeps it."""

from hived_memory import mapping
from hived_memory._wire import admin
from hived_memory.clients.admin import AdminClient
from hived_memory.clients.endpoint import Endpoint
from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import HivedMemoryError
from hived_memory.keeper.access import is_missing_namespace
from hived_memory.keeper.doctor import round_trips
from hived_memory.keeper.doctor.visit import Status, Visit


def check_namespaces(visit: Visit) -> None:
    errors = {block: visit.read(block) for block in visit.blocks}
    visit.working = [block for block, error in errors.items() if not error]
    missing = [block for block, error in errors.items() if error and is_missing_namespace(error)]
    if missing:
        visit.plan.to_declare = missing
        detail = f"{visit.names(missing)}: not configured"
        visit.note("namespaces", "problem", detail, "namespaces", "restart")
    for block, error in errors.items():
        if error and block not in missing:
            visit.note_failure("namespaces", f"cannot read {visit.names([block])}", error)
    if visit.working == visit.blocks:
        visit.note("namespaces", "ok", visit.names(visit.blocks))


def check_round_trips(visit: Visit, has_own_tenant: bool) -> None:
    """Without a tenant of its own, the doctor could not erase an event again."""
    blocks = [block for block in visit.working if has_own_tenant or block != "episodic"]
    for block in blocks:
        ops = (*mapping.READ_OPS[block], *mapping.WRITE_OPS[block], f"{block}.expire")
        prefixes = [mapping.ALL_RUNS] if block == "episodic" else []  # Expire knows no session.
        try:
            with visit.connect(visit.claims(ops, prefixes)) as clients:
                run_blocking(round_trips.BY_BLOCK[block](clients, visit.scope))
        except HivedMemoryError as error:
            visit.working.remove(block)
            visit.note_failure("round trip", visit.names([block]), error)
    if blocks and set(blocks) <= set(visit.working):
        visit.note("round trip", "ok", f"wrote, read back and erased in {', '.join(blocks)}")


def check_filtered_search(visit: Visit) -> None:
    if "semantic" in visit.plan.to_declare:
        visit.note("full search", "unchecked", "needs the namespace", "iterative-scan", "restart")
    if "semantic" not in visit.working:
        return
    ops = ("semantic.upsert", "semantic.search", "semantic.expire")
    try:
        with visit.connect(visit.claims(ops)) as clients:
            found = run_blocking(round_trips.count_dense_hits(clients, visit.scope))
    except HivedMemoryError as error:
        visit.note("full search", "unchecked", f"cannot tell: {error}")
        return
    counts = f"a search by meaning found {found} of {round_trips.DENSE_RECORDS} records"
    if found == round_trips.DENSE_RECORDS:
        caveat = "On Postgres, run this again once the table is large enough to use its index"
        visit.note("full search", "ok", f"{counts}. {caveat}")
    else:
        detail = f"{counts}: without hnsw.iterative_scan, other Runs' records crowd a Run's out"
        visit.note("full search", "warning", detail, "iterative-scan", "restart")


def check_durable(visit: Visit) -> None:
    if Endpoint.parse(visit.settings.endpoint).is_http:
        detail = "the HTTP gateway does not tell the drivers; check the gRPC endpoint too"
        visit.note("durable", "unchecked", detail)
        return
    try:
        with visit.connect(visit.claims(["admin.inspect"])) as clients:
            listed = run_blocking(AdminClient(clients.connection).list_namespaces()).namespaces
    except HivedMemoryError as error:
        visit.note("durable", "unchecked", f"cannot list the drivers: {error}")
        return
    visit.plan.declared = list(listed)
    ours: dict[str, admin.NamespaceInfo] = {
        each.block: each
        for each in listed
        if each.block in visit.blocks and each.name == visit.namespaces[each.block][0]
    }
    forgetful = [block for block, each in ours.items() if each.driver == "memory"]
    if forgetful:
        visit.plan.to_declare = [*visit.plan.to_declare, *forgetful]
        detail = f"{visit.names(forgetful)}: the memory driver forgets all when mindD restarts"
        status: Status = "warning" if forgetful == ["lease"] else "problem"
        visit.note("durable", status, detail, "namespaces", "restart")
    elif any(each.driver == "sqlite" for each in ours.values()):
        visit.note("durable", "warning", "this is the stub, which is meant for development")
    elif ours:
        drivers = sorted({each.driver for each in ours.values()})
        visit.note("durable", "ok", f"stored by {' and '.join(drivers)}")
    else:
        visit.note("durable", "unchecked", "needs the namespaces")
