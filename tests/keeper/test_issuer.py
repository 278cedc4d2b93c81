import logging
import pickle
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from hived_memory import (
    ConfigError,
    Grant,
    InvalidInputError,
    IsolationError,
    Issuer,
    LimitError,
    Run,
    RunMemory,
    TokenError,
    UnavailableError,
)
from hived_memory.grant import read_claims
from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.testing import Clock, Hive
from hived_memory.tokens import SigningKey

KEY = SigningKey.generate()
RUN = Run("acme", "researcher", "uid-1", 2, session="chat 7")


def issuer(**settings):
    return Issuer(**{"endpoint": "127.0.0.1:1", "signing_key": KEY.secret_hex} | settings)


def mindd(*, tenant_isolation, address="127.0.0.1:0"):
    config = {
        "server": {"grpc": {"tcp": address}},
        "auth": {"paseto": {"public_key_hex": KEY.public_hex}},
        "tenant_isolation": tenant_isolation,
        "backends": [{"name": "m", "driver": "memory"}],
        "namespaces": [{"block": "kv", "name": "hived", "backend": "m"}],
    }
    return Stub(Config.model_validate(config), as_mindd=True)


def test_the_token_is_the_whole_grant():
    grant = issuer().grant(replace(RUN, hive="h", agent_version="v3", parent_run="p"))
    rebuilt = Grant(grant.endpoint, grant.token)
    assert rebuilt == grant == pickle.loads(pickle.dumps(grant))
    assert rebuilt.run == replace(RUN, hive="h", agent_version="v3", parent_run="p")
    assert rebuilt.expires_at.timestamp() == pytest.approx(time.time() + 900, abs=60)


def test_claims_are_narrowed_to_what_is_declared():
    shared = {"colony/knowledge": "read", "session": "write"}
    claims = read_claims(issuer().grant(RUN, shared=shared, blocks=["kv"]).token)
    assert (claims["iss"], claims["aud"], claims["tenant"]) == (
        "hived-keeper",
        "hived-memory",
        "acme",
    )
    assert claims["namespaces"] == ["kv/hived"]
    assert sorted(claims["ops"]) == ["kv.delete", "kv.get", "kv.put", "kv.scan"]
    assert claims["key_prefixes"][:3] == ["run/uid-1/", "run.uid-1.", "session/chat~207/"]
    assert claims["read_prefixes"] == ["colony/knowledge/", "colony.knowledge."]


def test_no_run_gets_a_wildcard_or_an_operators_op():
    full, reading = (issuer().grant(RUN, access=access).claims for access in ("write", "read"))
    assert not [op for op in full.ops if "*" in op or "expire" in op or "admin" in op]
    assert {op.partition(".")[2] for op in reading.ops} == {
        *("get", "scan", "range", "tail", "search", "stat", "list", "inspect")
    }
    assert reading.key_prefixes == full.key_prefixes


@pytest.mark.parametrize(
    ("run", "keywords", "cause"),
    [
        (replace(RUN, colony="a/b"), {}, "artifact drivers"),
        (replace(RUN, colony=".."), {}, "artifact drivers"),
        (replace(RUN, colony=""), {}, "Colony name"),
        (replace(RUN, agent=""), {}, "Agent name"),
        (replace(RUN, attempt=0), {}, "counts from 1"),
        (replace(RUN, session=None), {"shared": {"session": "read"}}, "Run with a session"),
        (RUN, {"shared": {"colony/": "read"}}, "name after colony/"),
        (RUN, {"shared": {"*": "read"}}, "no scope"),
        (RUN, {"shared": {"agent": "rw"}}, "'read' or 'write'"),
        (RUN, {"shared": {"agent": "write"}, "access": "read"}, "read-only grant"),
        (RUN, {"blocks": ["graph"]}, "blocks must list"),
        (RUN, {"blocks": []}, "blocks must list"),
    ],
)
def test_what_cannot_be_granted_says_why(run, keywords, cause):
    with pytest.raises(InvalidInputError, match=cause):
        issuer().grant(run, **keywords)


def test_as_many_scopes_as_a_header_holds(hive):
    shared = {f"colony/topic-{n}": "write" for n in range(100)}
    with RunMemory(hive.grant(shared=shared)) as memory:
        assert memory.shared("colony/topic-99").kv.put("k", b"v") == 1
    with pytest.raises(LimitError, match="fewer scopes"):
        hive.grant(shared={f"colony/topic-{n}": "write" for n in range(200)})


def test_settings_come_from_the_environment_and_keywords_win(monkeypatch, tmp_path):
    (tmp_path / "key").write_text(KEY.secret_hex + "\n")
    monkeypatch.setenv("HIVED_MEMORY_ENDPOINT", " env:7777\n")
    monkeypatch.setenv("HIVED_MEMORY_SIGNING_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("HIVED_MEMORY_TTL", "2h")
    monkeypatch.setenv("HIVED_MEMORY_NAMESPACES", "kv=scratchpad, acme/episodic=events")

    grant = Issuer().grant(RUN, blocks=["kv", "episodic", "lease"])
    assert (grant.endpoint, grant.claims.exp - grant.claims.iat) == ("env:7777", timedelta(hours=2))
    assert grant.claims.blocks == {"kv": "scratchpad", "episodic": "events", "lease": "hived"}

    other = SigningKey.generate()
    overridden = Issuer(signing_key=other.secret_hex, namespaces={"kv": ["own", "tool-*"]})
    assert overridden.public_key == other.public_hex
    assert read_claims(overridden.grant(RUN, blocks=["kv"]).token)["namespaces"] == [
        "kv/own",
        "kv/tool-*",
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"endpoint": None}, "HIVED_MEMORY_ENDPOINT"),
        ({"signing_key": None}, "keygen"),
        ({"signing_key_file": "also"}, "unset one"),
        ({"signing_key": None, "signing_key_file": KEY.secret_hex}, "cannot read the signing key"),
        ({"isolation": "none"}, "'run' or 'colony'"),
        ({"ttl": 0}, "HIVED_MEMORY_TTL"),
        ({"ttl": timedelta(days=2)}, "86400"),
        ({"namespaces": "*"}, "namespace to use"),
        ({"namespaces": {"graph": "g"}}, "not one of the blocks"),
    ],
    ids=range(9),
)
def test_a_bad_setting_is_named_and_the_key_is_not(settings, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        issuer(**settings)
    assert KEY.secret_hex[:16] not in str(refusal.value)
    assert refusal.value.__context__ is None or refusal.value.__suppress_context__


def test_a_drone_that_meets_bare_mindd_learns_both_ways_out():
    with mindd(tenant_isolation=True) as server:
        memory = RunMemory(issuer(endpoint=server.endpoint).grant(RUN))
        with memory, pytest.raises(IsolationError, match=r'guard.*isolation="colony"'):
            memory.resume()


def test_an_untrusted_key_is_named(hive):
    memory = RunMemory(issuer(endpoint=hive.endpoint).grant(RUN))
    with memory, pytest.raises(TokenError, match="trusts the Keeper's key"):
        memory.resume()


def test_colony_isolation_needs_proof_and_keeps_its_last_verdict(caplog):
    clock = Clock()
    with mindd(tenant_isolation=True) as server:
        keeper = issuer(endpoint=server.endpoint, isolation="colony", clock=clock)
        with caplog.at_level(logging.WARNING):
            assert [keeper.grant(RUN).claims.iss for _ in range(2)] == ["mindd", "mindd"]
        assert caplog.text.count("reaches its sibling Runs") == 1

    clock.advance(600)
    assert keeper.grant(RUN), "an outage is no proof against"
    with pytest.raises(UnavailableError, match="cannot tell"):
        issuer(endpoint=server.endpoint, isolation="colony").grant(RUN)

    clock.advance(600)
    pooled = mindd(tenant_isolation=False, address=server.endpoint)
    with pooled, pytest.raises(IsolationError, match="tenant_isolation: true"):
        keeper.grant(RUN)


def test_a_denied_probe_is_no_proof():
    with Hive("memory") as hive, pytest.raises(ConfigError, match=r"cannot tell.*bad signature"):
        issuer(endpoint=hive.endpoint, isolation="colony").grant(RUN)
