"""One Run's search or listing must not cost a pass over the whole Colony's records."""

import sqlite3

import pytest

from hived_memory import rpcs
from hived_memory.mapping import SCOPE_STAMP
from tests.contract.wire import DIMENSIONS

SCOPED = {"filter": {SCOPE_STAMP: "run/r"}}


@pytest.fixture
def plan_of(stubs, monkeypatch, profile):
    """How SQLite runs the queries that one call makes."""
    connections, connect = [], sqlite3.connect

    def remembered(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3, "connect", remembered)
    wire = stubs.start(profile)
    (database,) = connections

    def plan_of(rpc, **fields):
        statements = []
        database.set_trace_callback(statements.append)
        wire(rpc, **fields)
        database.set_trace_callback(None)
        return [
            row[-1]
            for statement in statements
            if statement.lstrip().startswith("SELECT")
            for row in database.execute(f"EXPLAIN QUERY PLAN {statement}")
        ]

    return plan_of


# Not as Postgres, whose dense search picks candidates from every tenant before it filters.
@pytest.mark.parametrize("profile", [None, "memory"])
def test_a_search_in_a_scope_uses_an_index(plan_of):
    queries = [{"query_text": "a", "mode": f"SEARCH_MODE_{mode}"} for mode in ("DENSE", "HYBRID")]
    for query in (*queries, {"query_vector": [1] * DIMENSIONS}):
        plan = plan_of(rpcs.SEMANTIC_SEARCH, **query, **SCOPED)
        assert plan
        assert all("(space=? AND scope=?" in step for step in plan if " records " in step), plan


# Confinement turns a listing into a range of ids. As mindD, the stub has only the filter.
@pytest.mark.parametrize(("profile", "terms"), [(None, "id>?"), ("memory", "scope=? AND id>?")])
def test_a_listing_of_a_scope_uses_an_index(plan_of, terms):
    (step,) = plan_of(rpcs.ARTIFACT_LIST, **SCOPED)
    assert step.endswith(f"(space=? AND {terms})")
