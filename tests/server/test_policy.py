"""Policy rules: allow, deny, rate_limit and cap."""

from hived_memory import rpcs
from tests.server.harness import Clock, config, refusal, succeeds


def rules(*given, **policy):
    return {"rules": [{"name": f"rule{n}", **rule} for n, rule in enumerate(given)], **policy}


def test_the_first_allow_or_deny_decides(lab, start):
    policy = rules(
        {"effect": "deny", "match": {"agent": ["intern"], "op": ["put"]}, "reason": "read only"},
        {"effect": "allow", "match": {"tenant": ["acme"], "block": ["kv"], "namespace": ["hi*"]}},
        {"effect": "deny", "match": {"op": ["kv.put", "lease.acquire"]}},
        default="deny",
    )
    server = start(policy=policy)
    a, intern = lab.run(server), lab.run(server, agent="intern")
    a.put("run/a/x")
    assert intern.get("run/a/x").found
    assert refusal(intern.put, "run/a/x") == "PERMISSION_DENIED: policy: read only"
    assert refusal(a.acquire, "run/a/x") == "PERMISSION_DENIED: policy: denied by rule2"
    assert refusal(a, rpcs.EPISODIC_RANGE) == "PERMISSION_DENIED: policy: default deny"
    assert refusal(lab.run(server, colony="rival").get, "run/a/x").endswith("default deny")


def test_a_bucket_refills_with_time_and_on_reload(lab):
    clock = Clock()
    bucket = {"rate_per_second": 1, "burst": 2, "per_agent": True}
    policy = rules({"effect": "rate_limit", "bucket": bucket})
    stub = lab.stub(policy=policy, clock=clock)
    a, sibling, other = lab.run(stub), lab.run(stub, "b"), lab.run(stub, agent="other")

    def calls_served():
        return sum(succeeds(a.get, "run/a/x") for _ in range(4))

    assert calls_served() == 2
    assert refusal(sibling.get, "run/b/x") == "RESOURCE_EXHAUSTED: policy: rate limited by rule0"
    assert succeeds(other.get, "run/a/x")
    clock.now += 1.5
    assert calls_served() == 1
    clock.now += 100
    assert calls_served() == 2
    stub.reload(config(policy=policy))
    assert calls_served() == 2


def test_a_cap_refuses_and_lets_zero_through(lab):
    a = lab.direct(lab.mindd(policy=rules({"effect": "cap", "max": {"limit": 5, "top_k": 3}})))
    assert a(rpcs.KV_SCAN, limit=5) == a(rpcs.KV_SCAN) == a.search(top_k=3) == []
    assert refusal(a, rpcs.KV_SCAN, limit=6) == (
        "RESOURCE_EXHAUSTED: policy: limit 6 exceeds cap 5 (rule rule0)"
    )
    assert "top_k 4 exceeds cap 3" in refusal(a.search, top_k=4)


def test_an_upload_is_judged_by_its_namespace_except_as_mindd(lab):
    policy = rules(
        {"effect": "deny", "match": {"namespace": ["hived"], "agent": ["researcher"]}},
        {"effect": "deny", "match": {"agent": ["intern"]}},
    )
    assert refusal(lab.run(lab.stub(policy=policy)).upload, "run.a.x") == (
        "PERMISSION_DENIED: policy: denied by rule0"
    )
    mindd = lab.mindd(policy=policy)
    assert lab.direct(mindd).upload("run.a.x").size == 6
    assert refusal(lab.direct(mindd, agent="intern").upload, "run.a.x") == (
        "INVALID_ARGUMENT: expected PutInit: rpc error: code = PermissionDenied "
        "desc = policy: denied by rule1"
    )
