"""Tokens, and the order in which a call is checked."""

import threading

import pytest

from hived_memory import rpcs
from hived_memory.tokens import SigningKey
from tests.server.harness import (
    GUARD_KEY,
    KEEPER_KEY,
    Clock,
    Spy,
    chunk,
    config,
    eventually,
    init,
    mint,
    refusal,
    run_claims,
    succeeds,
)

EXPIRED = "UNAUTHENTICATED: invalid token: hived-memory: this token has expired"
OTHER_KEY = SigningKey(b"o" * 32)


def test_claims_that_would_confine_nothing_are_refused(lab, start):
    server = start()
    bad_prefixes = ["run/a/", [7], [""], ["/"], ["run/a"], ["run/%/"], ["run/a\\/"], ["run/\0/"]]
    cases = [
        *(("aud", value) for value in (None, "other", ["hived-memory"])),
        *(("tenant", value) for value in (None, "", 7, "acme\x1fhived")),
        *(("key_prefixes", value) for value in (None, [], *bad_prefixes)),
        *(("read_prefixes", value) for value in bad_prefixes),
        *(("run", value) for value in (None, "", 7)),
        ("agent", ""),
        ("ops", "*"),
        ("namespaces", None),
    ]
    for claim, value in cases:
        claims = {k: v for k, v in (run_claims("a") | {claim: value}).items() if v is not None}
        message = refusal(lab.caller(server, claims).get, "run/a/x")
        assert message.startswith("UNAUTHENTICATED: invalid token: hived-memory: "), (claim, value)
        assert claim in message


def test_both_issuers_are_accepted_and_no_other(lab, start):
    server = start()
    for issuer in ("hived-keeper", "mindd"):
        assert not lab.caller(server, run_claims("a"), issuer=issuer).get("run/a/x").found
    assert "not issued by" in refusal(lab.caller(server, run_claims("a"), issuer="x").get, "k")


def test_tenants_are_apart(lab, start):
    server = start()
    lab.run(server, colony="rival").put("run/a/x")
    assert not lab.run(server).get("run/a/x").found


def test_as_mindd_words_each_refusal_as_mindd_does(lab):
    mindd = lab.mindd(OTHER_KEY, GUARD_KEY)

    def token(key=GUARD_KEY, issuer="mindd", ttl=60, **claims):
        return mint(run_claims("a", **claims), key=key, issuer=issuer, ttl=ttl)

    paseto = "invalid token: auth: paseto: "
    for given, message in [
        (None, "missing x-mindd-capability header"),
        ("", "empty bearer token"),
        ("nonsense", paseto + "invalid number of message parts in token (1)"),
        (token(KEEPER_KEY), paseto + "bad signature"),
        (token(ttl=-1), paseto + "this token has expired"),
        (token(OTHER_KEY, ttl=-1), paseto + "bad signature"),  # The last key's verdict.
        (
            token(issuer="hived-keeper"),
            paseto + "this token is not issued by `mindd'. `hived-keeper' found",
        ),
        (token(tenant=None), paseto + "missing tenant claim: "),
        (token(ops=None), paseto + "missing ops claim: "),
    ]:
        refused = refusal(lab.with_token(mindd, given).get, "")
        assert refused.startswith(f"UNAUTHENTICATED: {message}")

    lax = token(OTHER_KEY, tenant="", aud=None, key_prefixes=None)
    assert lab.with_token(mindd, f"bEARER {lax}").put("anywhere").version == 1


def test_order_of_checks(lab):
    policy = {"rules": [{"name": "no", "effect": "deny", "match": {"namespace": ["banned"]}}]}
    mindd = lab.mindd(policy=policy)
    claims = {"namespaces": ["kv/h*"], "ops": ["get", "kv.*"]}
    for a in lab.direct(mindd, **claims), lab.run(lab.guard(mindd, policy=policy), **claims):
        assert [
            refusal(a.put, "", namespace="banned"),
            refusal(a.put, "", namespace="other"),
            refusal(a.put, "run/b/x", namespace="other"),
            refusal(a.put, "run/b/x", namespace="hidden"),
            refusal(a.get, "run/a/x", namespace="hidden"),
        ] == [
            "PERMISSION_DENIED: policy: denied by no",
            "INVALID_ARGUMENT: key required",
            "PERMISSION_DENIED: namespace kv/other not in capability scope",
            "PERMISSION_DENIED: op kv.put not in capability scope",
            'NOT_FOUND: namespace "hidden" not configured',
        ]


def test_expiry_ends_all_that_a_token_has_open(lab, start):
    clock = Clock()
    server = start(clock=clock)
    a = lab.run(server)
    a.append("run/a/log"), a.acquire("run/a/lock"), a.upload("run.a.file", b"good")
    has_expired = threading.Event()

    def slow_upload():
        yield from (init("run.a.file"), chunk(b"late"))
        has_expired.wait()

    upload = a.send(rpcs.ARTIFACT_PUT, slow_upload())
    wait = a.start(
        rpcs.LEASE_ACQUIRE, key="run/a/lock", ttl={"seconds": 1}, wait_for={"seconds": 9999}
    )
    tail = a.start(rpcs.EPISODIC_TAIL, include_historical=True)
    next(tail)
    clock.now += 700
    has_expired.set()

    assert refusal(next, tail) == refusal(wait.result) == refusal(upload.result) == EXPIRED
    assert refusal(a.get, "run/a/x") == EXPIRED
    assert lab.caller(server, run_claims("a"), ttl=9999).download("run.a.file") == b"good"


def test_a_request_that_is_held_back_until_its_token_has_expired_is_refused(lab, start):
    clock, has_expired = Clock(), threading.Event()
    a = lab.run(start(clock=clock))

    def late_request():
        has_expired.wait(20)
        yield rpcs.KV_PUT.request(namespace="hived", key="run/a/x").SerializeToString()

    put = a.channel.stream_unary(rpcs.KV_PUT.path).future(late_request(), metadata=a.metadata)
    a.get("run/a/x")
    clock.now += 700
    has_expired.set()
    assert refusal(put.result) == EXPIRED


def test_as_mindd_a_stream_outlives_its_token(lab):
    clock, spy = Clock(), Spy(rpcs.EPISODIC_TAIL)
    mindd = lab.mindd(clock=clock, intercept=spy)
    tail = lab.direct(mindd).start(rpcs.EPISODIC_TAIL, include_historical=True)
    eventually(lambda: spy.calls and spy.calls[0].capability.tenant)
    clock.now += 700
    later = lab.caller(mindd, run_claims("a"), key=GUARD_KEY, issuer="mindd", ttl=9999)
    assert later.append("run/a/log") == next(tail)


def test_rotating_the_keepers_key_interrupts_no_run(lab, start):
    server = start()
    upstream = server.config.upstream and server.config.upstream.model_dump()
    old, new = lab.run(server), lab.caller(server, run_claims("a"), key=OTHER_KEY)

    def accepted():
        return [succeeds(caller.get, "run/a/x") for caller in (old, new)]

    assert accepted() == [True, False]
    server.reload(config(KEEPER_KEY, OTHER_KEY, upstream=upstream))
    assert accepted() == [True, True]
    server.reload(config(OTHER_KEY, upstream=upstream))
    assert accepted() == [False, True]


@pytest.mark.parametrize("damage", [str.upper, lambda token: token[:-90], lambda token: token[1:]])
def test_a_refusal_does_not_echo_the_token(lab, damage):
    token = damage(mint(run_claims("a")))
    message = refusal(lab.with_token(lab.stub(), token).get, "run/a/x")
    assert message.startswith("UNAUTHENTICATED")
    assert token[20:40] not in message
