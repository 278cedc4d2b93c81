"""What confinement lets through: clipped listings, shared scopes, stamps and operators."""

import pytest

from hived_memory import mapping, rpcs
from hived_memory._wire import episodic, kv, semantic
from tests.server.harness import ALL_OPS, Spy, operator_claims, refusal

SHARED = {"agent": "write", "session": "write"}
FORGED = {"hived-run": "b", "HIVED-AGENT": "boss", " Hived-Scope": "run/b", "hived-name": "mine"}
STAMPED = {
    "hived-run": "a",
    "hived-agent": "researcher",
    "hived-scope": "session/chat",
    "hived-name": "mine",
}


def test_every_write_is_stamped_from_the_token(lab, start):
    a = lab.run(start(), shared=SHARED)
    a.put("session/chat/x", metadata=FORGED)
    a.upsert("session/chat/x", metadata=FORGED)
    a.upload("session.chat.x", metadata=FORGED)
    stored = [
        a.get("session/chat/x"),
        a.append("session/chat/x", metadata=FORGED),
        a(rpcs.SEMANTIC_SEARCH, query_text="secret").hits[0].record,
        a(rpcs.ARTIFACT_STAT, id="session.chat.x").meta,
        a.acquire("session/chat/x", metadata=FORGED),
    ]
    assert [dict(each.metadata) for each in stored] == [STAMPED] * 5


def test_a_scope_shared_for_reading_takes_no_write(lab, start):
    server = start()
    writer = lab.run(server, "b", shared={"session": "write"})
    key, id = "session/chat/x", "session.chat.x"
    writer.put(key), writer.append(key), writer.upsert(key), writer.upload(id)
    holder = {"key": key, "holder_id": writer.acquire(key).holder_id}

    reader = lab.run(server, shared={"session": "read"}, ops=ALL_OPS)
    assert reader.get(key).value == reader.download(id) == b"secret"
    assert reader(rpcs.EPISODIC_RANGE, session_id=key)
    assert reader.search() == [key]
    assert reader(rpcs.LEASE_INSPECT, key=key).held
    expiry = {"filter": {"hived-scope": "session/chat"}, "action": 1, "max_rows": 1}
    refusals = [
        *(refusal(write, key) for write in (reader.put, reader.append, reader.upsert)),
        refusal(reader.upsert, "run/a/x", supersedes=[key]),
        refusal(reader.upload, id),
        refusal(reader.acquire, key),
        refusal(reader, rpcs.KV_DELETE, key=key),
        refusal(reader, rpcs.SEMANTIC_DELETE, id=key),
        refusal(reader, rpcs.SEMANTIC_EXPIRE, **expiry),
        refusal(reader, rpcs.ARTIFACT_DELETE, id=id),
        refusal(reader, rpcs.LEASE_RELEASE, **holder),
        refusal(reader, rpcs.LEASE_RENEW, ttl={"seconds": 1}, **holder),
    ]
    assert all(each.endswith("the token may only read there") for each in refusals)


def test_limits_are_counted_after_clipping(lab, start):
    server = start()
    a, b = lab.run(server, "m", shared=SHARED), lab.run(server, "b")
    mine = [f"{scope}/{n}" for scope in ("agent/researcher", "run/m", "session/chat") for n in "12"]
    ids = [key.replace("/", ".") for key in mine]
    for key, id in zip(mine, ids, strict=True):
        (
            b.put(f"run/b/{id}"),
            b.append("run/b/log"),
            b.upsert(f"run/b/{id}"),
            b.upload(f"run.b.{id}"),
        )
        a.put(key), a.append(key), a.upsert(key, "other words"), a.upload(id)

    def keys(**fields):
        return [item.key for item in a(rpcs.KV_SCAN, **fields)]

    def sessions(**fields):
        return [event.session_id for event in a(rpcs.EPISODIC_RANGE, **fields)]

    assert keys() == sessions() == mine
    assert keys(limit=3) == sessions(limit=3) == mine[:3]
    assert keys(start_after=mine[0], limit=4) == mine[1:5]
    assert keys(key_prefix="run/") == mine[2:4]
    assert sessions(limit=2, reverse=True) == mine[:-3:-1]
    assert a.artifact_ids() == ids
    assert a.artifact_ids(start_after=ids[2], limit=2) == ids[3:5]
    assert a.artifact_ids(filter={"hived-scope": "session/chat"}, limit=1) == [ids[4]]
    assert sorted(a.search(top_k=6)) == mine


def test_a_long_artifact_listing_is_whole(lab, start):
    a = lab.run(start())
    ids = [a.upload(f"run.a.{number:02}").id for number in range(40)]
    assert a.artifact_ids() == ids


def test_a_scan_inside_one_prefix_is_one_call(lab):
    spy = Spy(rpcs.KV_SCAN)
    a = lab.run(lab.guard(lab.mindd(intercept=spy)), shared=SHARED)
    a.put("run/a/head/1"), a.put("run/a/head/2")
    assert len(a(rpcs.KV_SCAN, key_prefix="run/a/head/")) == 2
    assert len(spy.calls) == 1


def test_records_without_stamps_are_reached_by_prefix_but_not_by_search(lab):
    mindd = lab.mindd()
    other_client = lab.direct(mindd)
    other_client.put("run/a/x"), other_client.append("run/a/x")
    other_client.upsert("run/a/x"), other_client.upload("run.a.x")

    a = lab.run(lab.guard(mindd))
    assert a.get("run/a/x").metadata == {}
    assert len(a(rpcs.KV_SCAN)) == len(a(rpcs.EPISODIC_RANGE)) == len(a.artifact_ids()) == 1
    assert a.search() == []
    assert a(rpcs.SEMANTIC_DELETE, id="run/a/x").existed


def test_a_foreign_record_that_bears_our_stamp_is_no_hit(lab):
    mindd = lab.mindd()
    lab.direct(mindd, "b").upsert("run/b/x", metadata={mapping.SCOPE_STAMP: "run/a"})
    assert lab.run(lab.guard(mindd)).search(ids_only=True) == []


def test_a_run_sees_the_holder_id_of_its_own_lease(lab, start):
    a = lab.run(start(), shared=SHARED)
    held = a.acquire("session/chat/lock")
    assert a(rpcs.LEASE_INSPECT, key=held.key).handle == held
    assert list(a(rpcs.LEASE_LIST).leases) == [held]
    assert not a(rpcs.LEASE_INSPECT, key="run/a/free").HasField("handle")


def test_superseding_own_events_needs_no_right_to_read_and_can_be_repeated(lab, start):
    a = lab.run(start(), ops=["episodic.append"])
    fields = {"supersedes": [a.append("run/a/log").id], "dedup_key": "run/a/log/2"}
    assert a.append("run/a/log", **fields) == a.append("run/a/log", **fields)


def test_an_operator_writes_in_a_runs_name_and_purges_it(lab, start):
    server = start()
    a, b = lab.run(server, "a"), lab.run(server, "b")
    a.upsert("run/a/doc"), b.upsert("run/b/doc"), b.append("run/b/log")
    operator = lab.caller(server, operator_claims(*mapping.Scope.of_run("a").prefixes))

    author = {"hived-agent": "researcher", "hived-run": "a"}
    shipped = operator.append("run/a/transcript", metadata=author)
    assert dict(shipped.metadata) == author | {"hived-scope": "run/a"}
    assert operator(rpcs.EPISODIC_RANGE) == [shipped]
    operator.append("run/a/transcript", supersedes=[shipped.id])
    assert shipped.id not in [event.id for event in a(rpcs.EPISODIC_RANGE)]

    hard = {"action": semantic.EXPIRE_ACTION_HARD_DELETE, "max_rows": 9}
    assert operator(rpcs.SEMANTIC_EXPIRE, filter={"hived-scope": "run/a"}, **hard).affected == 1
    assert refusal(operator.get, "run/b/x").startswith("PERMISSION_DENIED")
    assert b.search() == ["run/b/doc"]


def test_an_operator_may_hold_all_runs_and_use_admin_and_expire(lab, start):
    server = start()
    a = lab.run(server, shared=SHARED, ops=ALL_OPS)
    a.put("run/a/x"), a.put("agent/researcher/x"), a.upsert("run/a/x"), a.append("run/a/x")
    operator = lab.caller(server, operator_claims("run/", "run/a/"))
    assert [item.key for item in operator(rpcs.KV_SCAN)] == ["run/a/x"]
    assert operator.search(filter={"hived-scope": "run/a"}) == ["run/a/x"]
    assert operator(rpcs.ADMIN_LIST_NAMESPACES).namespaces
    assert "operator's token" in refusal(a, rpcs.ADMIN_LIST_NAMESPACES)
    soft = episodic.EXPIRE_ACTION_SOFT_DELETE
    assert operator(rpcs.EPISODIC_EXPIRE, before_cursor=9, action=soft, max_rows=9).affected == 1


@pytest.mark.parametrize(
    ("id", "fields", "status"),
    [
        ("run.a.", {}, "PERMISSION_DENIED"),
        ("run.a.x.JSON", {}, "PERMISSION_DENIED"),
        ("run.a.x", {"metadata": {"X-Amz-Meta-Hived-Run": "b"}}, "PERMISSION_DENIED"),
        ("run.a./../x", {}, "INVALID_ARGUMENT"),
        ("run.a.x\n", {}, "INVALID_ARGUMENT"),
    ],
)
def test_uploads_that_a_driver_would_misread_are_refused(lab, id, fields, status):
    assert refusal(lab.run(lab.stub()).upload, id, **fields).startswith(status)


def test_a_refused_batch_stores_nothing(lab, start):
    a = lab.run(start())
    records = [{"id": id, "content": "secret"} for id in ("run/a/x", "run/b/x")]
    assert "records[1].id" in refusal(a, rpcs.SEMANTIC_UPSERT, records=records)
    assert a.search() == []


def test_fields_that_we_do_not_know_stay_behind(lab):
    seen = []
    spy = Spy(rpcs.KV_GET, lambda handler, call, request: seen.append(request) or kv.GetResponse())
    known = kv.GetRequest(namespace="hived", key="run/a/x").SerializeToString()
    request = kv.GetRequest.FromString(known + b"\x7a\x07run/b/x")
    lab.run(lab.guard(lab.mindd(intercept=spy))).send(rpcs.KV_GET, request).result()
    assert seen[0].SerializeToString() == known
