"""The client against what `--as-mindd` stages: embedders, policies and S3."""

from collections import Counter

import pytest

from hived_memory import (
    ConfigError,
    Event,
    InvalidInputError,
    Issuer,
    LimitError,
    RateLimitedError,
    Run,
    RunMemory,
    UnavailableError,
    rpcs,
)
from hived_memory.clients.status import translate
from hived_memory.server.call import StatusError
from hived_memory.server.stub import Stub
from tests.server.harness import GUARD_KEY, KEEPER_KEY, config, mindd_settings


def open_memory(lab, server, isolation="colony", agent="agent", **options):
    key = KEEPER_KEY.secret_hex
    issuer = Issuer(endpoint=server.endpoint, signing_key=key, isolation=isolation)
    return lab.enter_context(RunMemory(issuer.grant(Run("acme", agent, "r")), **options))


def start(lab, *, driver="postgres", options=(), embedder=(), intercept=None, **sections):
    settings = mindd_settings(KEEPER_KEY, GUARD_KEY, driver=driver, **sections)
    settings["backends"][0]["options"] = dict(options)
    for namespace in settings["namespaces"]:
        namespace.get("embedder", {}).update(embedder)
    return lab.enter_context(Stub(config(**settings), as_mindd=True, intercept=intercept))


def counting(calls):
    def layer(handler):
        def counted(call, request):
            calls[call.rpc] += 1
            return handler(call, request)

        return counted

    return layer


def test_an_embedder_that_refuses_its_key_is_asked_once(lab):
    calls = Counter()
    stub = start(lab, embedder={"options": {"stub_failure": "bad_key"}}, intercept=counting(calls))
    knowledge = open_memory(lab, stub).knowledge
    for call in (lambda: knowledge.add_many(["a", "b"]), lambda: knowledge.search("a")):
        with pytest.raises(ConfigError, match="refuses its API key"):
            call()
    assert (calls[rpcs.SEMANTIC_UPSERT], calls[rpcs.SEMANTIC_SEARCH]) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("status 400: bad input", InvalidInputError),
        ("status 400: maximum context length is 8192 tokens", LimitError),
        ("status 404: no such model", ConfigError),
        ("status 429: insufficient_quota", ConfigError),
        ("status 429: too many tokens a minute", RateLimitedError),
        ("status 503: overloaded, status 400 earlier", UnavailableError),
        ("http: connection refused", UnavailableError),
        ("dim 768 for input 0, configured 1536", ConfigError),
    ],
)
def test_only_a_passing_failure_of_the_embedder_is_retryable(answer, kind):
    assert type(translate("INTERNAL", f"embed: embedder/openai: {answer}")) is kind


def test_batches_fit_the_embedder(lab):
    def at_most_three(handler):
        def limited(call, request):
            if call.rpc is rpcs.SEMANTIC_UPSERT and len(request.records) > 3:
                raise StatusError("INTERNAL", "embed: embedder/openai: status 413: batch size")
            return handler(call, request)

        return limited

    openai = {"provider": "openai", "model": "any"}
    for intercept, count in ((None, 40), (at_most_three, 8)):
        knowledge = open_memory(lab, start(lab, embedder=openai, intercept=intercept)).knowledge
        knowledge.add_many(["word ".ljust(32_000, "x")] * count)
        assert len(knowledge.search("word", mode="sparse", top_k=50)) == count


def test_a_cap_with_a_reason_of_its_own_is_not_taken_for_a_rate_limit(lab):
    cap = {"name": "c", "effect": "cap", "reason": "not so many", "max": {"top_k": 5, "limit": 3}}
    memory = open_memory(lab, start(lab, policy={"rules": [cap]}), retry_for=600)
    with pytest.raises(LimitError, match="not so many"):
        memory.knowledge.search("bees")
    assert memory.knowledge.search("bees", top_k=5) == []
    memory.log("tools").append(*[Event("e")] * 7)
    assert len(memory.log("tools").read()) == 7


def test_a_rate_limit_with_a_reason_of_its_own_is_waited_out(lab):
    rule = {"name": "r", "effect": "rate_limit", "reason": "not so fast"}
    rule |= {"match": {"op": ["search"]}, "bucket": {"rate_per_second": 20}}
    knowledge = open_memory(lab, start(lab, policy={"rules": [rule]})).knowledge
    assert [knowledge.search("bees") for _ in range(4)] == [[]] * 4


@pytest.mark.parametrize("guarded", [False, True])
def test_a_listing_on_s3_may_take_longer_than_any_deadline(lab, guarded):
    stub = start(lab, driver="s3", options={"stub_latency": "20ms"})
    server, isolation = (lab.guard(stub), "run") if guarded else (stub, "colony")
    names = [f"{n:02}" for n in range(35)]
    writer = open_memory(lab, server, isolation).artifacts
    for name in names:
        writer.put(name, b"")
    artifacts = open_memory(lab, server, isolation, timeout=0.5).artifacts
    assert [each.name for each in artifacts.list()] == names


def test_a_name_that_is_not_refused_fits_in_s3s_headers(lab):
    artifacts = open_memory(lab, start(lab, driver="s3"), agent="a" * 500).artifacts
    with pytest.raises(LimitError, match="S3 keeps"):
        for size in range(600, 1025, 15):
            artifacts.put("n" * size, b"")
    assert size > 700
