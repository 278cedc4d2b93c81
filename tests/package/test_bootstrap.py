"""A BootstrapResponse from a Keeper that follows hiveD's ADRs, and knows nothing of our claims."""

import json
import time

import grpc
import pytest

from hived_memory import (
    ConfigError,
    InvalidInputError,
    Run,
    RunMemory,
    StaleAttemptError,
    rpcs,
)
from hived_memory.testing import Hive
from hived_memory.tokens import SigningKey
from tests.server.harness import Caller

UID = "0b9f6f0e-5d0c-4a53-9b3e-0c1d2e3f4a5b"
CLAIMS = {
    "hive": "prod",
    "colony": "acme",
    "agent": "researcher",
    "agentVersion": "researcher-v1",
    "run": UID,
    "session": "",
    "parentRun": "",
    "tenant": "acme",
    "namespaces": ["kv/*", "episodic/*", "semantic/*", "artifact/hived", "lease/*"],
    "ops": ["*"],
}


def mint(hive, **changes):
    key = SigningKey.parse(hive.environment["HIVED_MEMORY_SIGNING_KEY"])
    issuer = "hived-keeper" if hive.issuer.isolation == "run" else "mindd"
    return key.mint(CLAIMS | changes, issuer=issuer, now=time.time(), ttl=600)


def response(hive, attempt=1, **claims):
    layout = {"kvNamespace": "hived", "episodicNamespace": "hived", "keyPrefix": f"run/{UID}/"}
    return {
        "memoryToken": mint(hive, **claims),
        "resume": attempt != 1,
        "manifest": {
            "memory": {"endpoint": hive.endpoint, **layout},
            "run": {
                "metadata": {"uid": UID, "name": "nightly", "colony": "acme"},
                "spec": {"agentRef": "researcher", "sessionRef": None},
                "status": {"attempt": attempt},
            },
        },
    }


@pytest.mark.parametrize(("profile", "guard"), [("stub", False), ("s3", True), ("s3", False)])
def test_a_run_works_and_survives_its_cell(profile, guard):
    with Hive(profile, guard=guard) as hive, RunMemory.from_bootstrap(response(hive)) as first:
        first.resume()
        first.commit({"step": 1})
        first.artifacts.put("report", b"x")
        first.knowledge.add("bees dance")
        first.refresh(mint(hive))
        with pytest.raises(InvalidInputError, match="another Run"):
            first.refresh(mint(hive, run="other"))
        with RunMemory.from_bootstrap(json.dumps(response(hive, 2)).encode("utf-16")) as second:
            versioned = {"hive": "prod", "agent_version": "researcher-v1"}
            assert second.run == Run("acme", "researcher", UID, 2, **versioned)
            assert second.resume().state == {"step": 1}
            assert second.artifacts.get("report") == b"x"
            assert second.knowledge.search("bees")[0].author == ("researcher", UID)
        with pytest.raises(StaleAttemptError):
            first.commit({"step": 2})


def test_such_a_token_reaches_only_its_own_run(hive):
    with grpc.insecure_channel(hive.endpoint) as channel:
        caller = Caller(channel, mint(hive))
        assert not caller(rpcs.KV_GET, key=f"run/{UID}/kv/plan").found
        with pytest.raises(grpc.RpcError, match="outside the token's key prefixes"):
            caller(rpcs.KV_GET, key="run/other/kv/plan")


def test_without_the_guard_the_run_claim_may_be_a_name():
    with Hive("memory") as hive, RunMemory.from_bootstrap(response(hive, run="nightly")) as memory:
        memory.refresh(mint(hive, run="nightly"))
        assert (memory.run.uid, memory.resume().step) == (UID, 0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": "other"}, "keyPrefix"),
        ({"run": "nightly"}, "the Run's name"),
        ({"tenant": "rival"}, "tenant"),
        ({"tenant": "rival", "colony": "rival"}, "metadata.colony"),
        ({"agent": "writer"}, "agentRef"),
        ({"namespaces": ["kv/other"]}, "kvNamespace"),
        ({"key_prefixes": ["run/other/"]}, "own prefix"),
        ({"attempt": 0}, "which attempt"),
    ],
)
def test_a_contradiction_is_an_error(hive, changes, cause):
    with pytest.raises(ConfigError, match=cause):
        RunMemory.from_bootstrap(response(hive, **changes))


def test_our_own_token_must_agree_with_the_manifest_too(hive):
    given = hive.bootstrap(attempt=2)
    given["manifest"]["run"]["status"]["attempt"] = 3
    with pytest.raises(ConfigError, match="attempt is 3"):
        RunMemory.from_bootstrap(given)
