"""Each field through which a Run's token reaches a sibling's data on mindD, and not past the guard.

A test is one attempt by Run `a` on Run `b`, and returns whether it got through.
"""

import json
from contextlib import suppress

import grpc
import pytest

from hived_memory import mapping, rpcs
from hived_memory._wire import episodic, semantic
from tests.server.harness import ALL_OPS, refusal

MINUTE = {"seconds": 60}


def reach(driver="memory", refused_as=grpc.StatusCode.PERMISSION_DENIED, **claims_of_a):
    def decorate(attempt):
        def test(lab):
            mindd = lab.mindd(driver=driver)
            assert attempt(lab.direct(mindd, "a", **claims_of_a), lab.direct(mindd, "b"))

            guard = lab.guard(lab.mindd(driver=driver))
            try:
                assert not attempt(lab.run(guard, "a", **claims_of_a), lab.run(guard, "b"))
            except grpc.RpcError as error:
                assert error.code() is refused_as, error.details()

        return test

    return decorate


def test_namespace(lab):
    """Prefixes hold only in the namespaces that the token names, block by block."""
    mindd = lab.mindd()
    lab.direct(mindd, "a", namespaces=["kv/other"]).put("run/a/x", namespace="other")
    assert lab.direct(mindd, "a", namespaces=["*"]).get("run/a/x", namespace="other").found

    guard = lab.guard(mindd)
    assert refusal(
        lab.run(guard, namespaces=["kv/hived", "lease/other"]).get, "run/a/x", namespace="other"
    ) == ("PERMISSION_DENIED: namespace kv/other not in capability scope")
    # A wide namespace pattern widens no prefix.
    wide = lab.run(guard, "b", namespaces=["*"])
    assert refusal(wide.get, "run/a/x", namespace="other").startswith("PERMISSION_DENIED")


@reach()
def test_key_in_get(a, b):
    b.put("run/b/x")
    return a.get("run/b/x").found


@reach()
def test_key_in_put(a, b):
    a.put("run/b/x")
    return b.get("run/b/x").found


@reach()
def test_key_in_delete(a, b):
    b.put("run/b/x")
    return a(rpcs.KV_DELETE, key="run/b/x").existed


@reach()
def test_key_in_acquire(a, b):
    a.acquire("run/b/lock")
    return b(rpcs.LEASE_INSPECT, key="run/b/lock").held


@reach()
def test_key_in_renew(a, b):
    held = b.acquire("run/b/lock")
    return a(rpcs.LEASE_RENEW, key=held.key, holder_id=held.holder_id, ttl=MINUTE).handle.key


@reach()
def test_key_in_release(a, b):
    held = b.acquire("run/b/lock")
    return a(rpcs.LEASE_RELEASE, key=held.key, holder_id=held.holder_id).existed


@reach()
def test_key_in_inspect(a, b):
    b.acquire("run/b/lock")
    return a(rpcs.LEASE_INSPECT, key="run/b/lock").held


@reach()
def test_multi_get_keys(a, b):
    b.put("run/b/x")
    return a(rpcs.KV_MULTI_GET, keys=["run/a/x", "run/b/x"]).items


@reach(refused_as=None)
def test_scan_prefix_shorter_than_the_grant(a, b):
    b.put("run/b/x")
    return any(a(rpcs.KV_SCAN, key_prefix=prefix) for prefix in ("", "run/", "run/b/"))


@reach("postgres", grpc.StatusCode.UNAUTHENTICATED, key_prefixes=["run/_/"])
def test_scan_of_a_grant_that_holds_like_syntax(a, b):
    b.put("run/b/x")
    return a(rpcs.KV_SCAN, key_prefix="run/_/")


@reach("postgres", refused_as=None)
def test_scan_prefix_that_holds_like_syntax(a, b):
    b.put("run/b/x")
    return any(a(rpcs.KV_SCAN, key_prefix=prefix) for prefix in ("run/_/", "%", "run/a/%"))


def test_put_into_a_namespace_with_a_capacity(lab):
    """mindD applies `capacity` only while it pools tenants, and the guard serves no such mindD."""

    def evicts(a, b):
        b.put("run/b/x")
        for number in range(3):
            a.put(f"run/a/{number}")
            a.get(f"run/a/{number}")
        return not b.get("run/b/x").found

    access = {"capacity": 1, "track": True}
    pooled = lab.mindd(access=access, tenant_isolation=False)
    assert evicts(lab.direct(pooled, "a"), lab.direct(pooled, "b"))

    assert "tenant_isolation" in refusal(lab.run(lab.guard(pooled)).put, "run/a/x")
    guard = lab.guard(lab.mindd(access=access))
    assert not evicts(lab.run(guard, "a"), lab.run(guard, "b"))


@reach()
def test_append_to_a_foreign_session(a, b):
    a.append("run/b/transcript")
    return b(rpcs.EPISODIC_RANGE, session_id="run/b/transcript")


@reach()
def test_append_to_no_session(a, b):
    return a.append("").cursor


@reach()
def test_dedup_key_reads_an_event(a, b):
    b.append("run/b/log", dedup_key="run/b/log/1")
    return a.append("run/a/log", b"", dedup_key="run/b/log/1").payload


@reach()
def test_dedup_key_voids_a_write(a, b):
    a.append("run/a/log", b"squatter", dedup_key="run/b/log/1")
    return b.append("run/b/log", dedup_key="run/b/log/1").payload == b"squatter"


def test_dedup_key_claimed_from_elsewhere_returns_no_event(lab):
    mindd = lab.mindd()
    lab.direct(mindd, "b").append("run/b/log", dedup_key="run/a/log/1")
    assert lab.direct(mindd).append("run/a/log", b"", dedup_key="run/a/log/1").payload
    denial = refusal(lab.run(lab.guard(mindd)).append, "run/a/log", dedup_key="run/a/log/1")
    assert denial.startswith("PERMISSION_DENIED")


@reach()
def test_append_supersedes(a, b):
    own, foreign = a.append("run/a/log"), b.append("run/b/log")
    a.append("run/a/log", supersedes=[own.id, foreign.id])
    return not b(rpcs.EPISODIC_RANGE, session_id="run/b/log")


@reach(refused_as=None)
def test_range(a, b):
    b.append("run/b/log")
    return a(rpcs.EPISODIC_RANGE) or a(rpcs.EPISODIC_RANGE, session_id="run/b/log")


@reach(refused_as=None)
def test_tail(a, b):
    buried = b.append("run/b/log")
    b.append("run/b/log", supersedes=[buried.id])
    a.append("run/a/log")
    tail = a.start(rpcs.EPISODIC_TAIL, include_historical=True)
    seen = [next(tail)]
    b.append("run/b/log")
    last = a.append("run/a/log")
    while seen[-1].id != last.id:
        seen.append(next(tail))
    tail.cancel()
    return [event for event in seen if event.session_id != "run/a/log"]


@reach(ops=ALL_OPS)
def test_episodic_expire(a, b):
    b.append("run/b/log")
    hard = episodic.EXPIRE_ACTION_HARD_DELETE
    return a(rpcs.EPISODIC_EXPIRE, before_cursor=99, action=hard, max_rows=9).affected


@reach(refused_as=None)
def test_lease_list(a, b):
    b.acquire("run/b/lock")
    return a(rpcs.LEASE_LIST).leases


def test_holder_id_of_a_shared_lease(lab):
    def holder_ids_seen(a, b):
        b.acquire("session/chat/lock")
        inspected = a(rpcs.LEASE_INSPECT, key="session/chat/lock").handle
        return [handle.holder_id for handle in (inspected, *a(rpcs.LEASE_LIST).leases)]

    mindd, guard, shared = lab.mindd(), lab.guard(), {"session": "write"}
    assert all(holder_ids_seen(*(lab.direct(mindd, uid, shared=shared) for uid in "ab")))
    assert holder_ids_seen(*(lab.run(guard, uid, shared=shared) for uid in "ab")) == ["", ""]


def test_cursor_still_shows_how_much_others_append(lab):
    """Accepted, and listed in docs/security.md. A namespace of one's own closes it."""

    def foreign_appends_seen(a, b, namespace):
        first = a.append("run/a/log", namespace=namespace)
        b.append("run/b/log")
        return a.append("run/a/log", namespace=namespace).cursor - first.cursor - 1

    mindd = lab.mindd()
    assert foreign_appends_seen(lab.direct(mindd, "a"), lab.direct(mindd, "b"), "hived") == 1
    guard = lab.guard(mindd)
    a, b = lab.run(guard, "a", namespaces=["episodic/*"]), lab.run(guard, "b")
    assert foreign_appends_seen(a, b, "hived") == 1
    assert foreign_appends_seen(a, b, "other") == 0


@reach()
def test_id_in_upsert(a, b):
    b.upsert("run/b/doc")
    records = [{"id": id, "content": "replaced"} for id in ("run/a/doc", "run/b/doc")]
    return a(rpcs.SEMANTIC_UPSERT, records=records).versions[1] == 2


@reach()
def test_id_in_semantic_delete(a, b):
    b.upsert("run/b/doc")
    return a(rpcs.SEMANTIC_DELETE, id="run/b/doc").existed


@reach()
def test_id_in_artifact_get(a, b):
    b.upload("run.b.file")
    return a.download("run.b.file")


@reach()
def test_id_in_artifact_stat(a, b):
    b.upload("run.b.file")
    return a(rpcs.ARTIFACT_STAT, id="run.b.file").found


@reach()
def test_id_in_artifact_delete(a, b):
    b.upload("run.b.file")
    return a(rpcs.ARTIFACT_DELETE, id="run.b.file").existed


@reach()
def test_id_in_artifact_put(a, b):
    b.upload("run.b.file")
    a.upload("run.b.file", b"replaced")
    return b.download("run.b.file") == b"replaced"


@reach()
def test_empty_record_id(a, b):
    return not a.upsert("").ids[0].startswith("run/a/")


@reach()
def test_empty_artifact_id(a, b):
    return not a.upload("").id.startswith("run.a.")


@reach()
def test_upsert_supersedes(a, b):
    b.upsert("run/b/doc")
    a.upsert("run/a/doc", supersedes=["run/b/doc"], valid_from={"seconds": 1})
    return "run/b/doc" not in b.search()


@reach(refused_as=None)
def test_forged_stamps_on_a_record(a, b):
    a.upsert("run/a/doc", metadata={mapping.SCOPE_STAMP: "run/b", mapping.RUN_STAMP: "b"})
    planted = b.search(filter={mapping.SCOPE_STAMP: "run/b"})
    return planted or a.search(filter={mapping.RUN_STAMP: "b"})


@reach("s3", refused_as=None)
def test_forged_stamp_in_another_case_on_s3(a, b):
    a.upload("run.a.file", metadata={"Hived-Run": "b", "hived-run": "a"})
    return a(rpcs.ARTIFACT_STAT, id="run.a.file").meta.metadata[mapping.RUN_STAMP] != "a"


@reach(refused_as=None)
def test_search(a, b):
    b.upsert("run/b/doc", metadata={mapping.SCOPE_STAMP: "run/b"})
    searches = [
        {},
        {"ids_only": True},
        {"include_invalidated": True, "include_payload": True, "include_vector": True},
        {"as_of": {"seconds": 2**33}},
        {"mode": semantic.SEARCH_MODE_SPARSE},
        {"mode": semantic.SEARCH_MODE_HYBRID},
        {"filter": {mapping.SCOPE_STAMP: "run/b"}},
    ]
    return any(a.search(**fields) for fields in searches)


@reach(refused_as=None)
def test_search_ranks_and_top_k_show_foreign_records(a, b):
    def own_hits():
        hybrid = semantic.SEARCH_MODE_HYBRID
        hits = a(rpcs.SEMANTIC_SEARCH, query_text="secret", mode=hybrid, top_k=1).hits
        return [(hit.record.id, hit.score) for hit in hits if hit.record.id == "run/a/doc"]

    a.upsert("run/a/doc", "something else")
    alone = own_hits()
    b.upsert("run/b/doc")
    return own_hits() != alone


@reach(refused_as=grpc.StatusCode.INVALID_ARGUMENT)
def test_top_k(a, b):
    return a.search(top_k=2**31 - 1) == []


@reach(refused_as=grpc.StatusCode.INVALID_ARGUMENT)
def test_rerank_candidate_k(a, b):
    return a.search(mode=semantic.SEARCH_MODE_HYBRID, rerank_candidate_k=2**31 - 1) == []


@reach(refused_as=None, ops=ALL_OPS)
def test_semantic_expire(a, b):
    b.upsert("run/b/doc", metadata={"topic": "x", mapping.SCOPE_STAMP: "run/b"})
    hard = semantic.EXPIRE_ACTION_HARD_DELETE
    for scope in (None, "run/b", "run", "", "run/a"):
        filter = {"topic": "x"} | ({} if scope is None else {mapping.SCOPE_STAMP: scope})
        with suppress(grpc.RpcError):
            a(rpcs.SEMANTIC_EXPIRE, filter=filter, action=hard, max_rows=9)
    return not b.search()


@reach(refused_as=None)
def test_artifact_list(a, b):
    b.upload("run.b.file", metadata={"topic": "x"})
    listings = [{}, {"start_after": "run.a.z"}, {"filter": {"topic": "x"}}, {"limit": 1}]
    return any(a.artifact_ids(**fields) for fields in listings)


@reach("fs")
def test_json_id_plants_a_list_entry(a, b):
    a.upload("run.a.x.json", json.dumps({"id": "run.b.planted"}).encode())
    return "run.b.planted" in b.artifact_ids()


@reach("fs")
def test_json_tmp_id_clashes_with_a_shorter_one(a, b):
    a.upload("run.a.x.json.tmp")
    a.upload("run.a.x")
    return refusal(a.download, "run.a.x.json.tmp").startswith("NOT_FOUND")


def test_id_starting_with_two_dots_leaves_the_tenant(lab):
    mindd = lab.mindd(driver="fs")
    lab.direct(mindd, "b", colony="rival").upload("..file")
    assert lab.direct(mindd).download("..file") == b"secret"

    guard = lab.guard(mindd)
    assert refusal(lab.run(guard).download, "..file").startswith("PERMISSION_DENIED")
    granted = lab.run(guard, key_prefixes=[".."])
    assert refusal(granted.download, "..file").startswith("UNAUTHENTICATED")


@pytest.mark.parametrize(
    ("prefix", "status"), [("run.1", "UNAUTHENTICATED"), ("run.1.", "PERMISSION_DENIED")]
)
def test_prefix_without_its_separator(lab, prefix, status):
    mindd = lab.mindd()
    lab.direct(mindd, "10").upload("run.10.file")
    assert lab.direct(mindd, "1", key_prefixes=[prefix]).download("run.10.file")

    run = lab.run(lab.guard(mindd), "1", key_prefixes=[prefix])
    assert refusal(run.download, "run.10.file").startswith(status)
