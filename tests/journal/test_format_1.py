"""What format 1 stored must open, whole, in every release. tests/golden/v1.json never changes.

Its Run was written with small thresholds, so that a few kilobytes hold every kind of record.
"""

import json
import math
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from hived_memory import Grant, Issuer, Run, RunMemory, mapping
from hived_memory.clients.runtime import run_blocking
from hived_memory.codec import packing as state
from hived_memory.grant import read_claims
from hived_memory.tokens import SigningKey, Verifier
from tests.journal.samples import restore
from tests.support import plain_connection, stored_events

STATES = {
    "plain": {"b": [None, True, -1, 1.5, "é", b"\xff"], "a": {}, 7: math.inf},
    "tuple": (1, ("a",)),
    "frozen set": frozenset({2, 1}),
    "set": {2, 1},
    "2^64": 2**64,
    "-2^63 - 1": -(2**63) - 1,
    "lone surrogate": "\ud800",
    "naive time": datetime(2020, 1, 2, 3, 4, 5, 6),
    "UTC time": datetime(2020, 1, 2, tzinfo=UTC),
    "repeated hour": datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
}


@pytest.fixture(scope="module")
def golden():
    return json.loads((Path(__file__).parents[1] / "golden" / "v1.json").read_bytes())


def spellings(name):
    scope = mapping.Scope.of_run("uid")
    return {
        "as_run_uid": list(mapping.Scope.of_run(name).prefixes),
        "as_kv_key": scope.kv_key(name),
        "as_knowledge_id": scope.knowledge_id(name),
        "as_lease_name": scope.lease_key(name),
        "as_log_name": scope.log_session(name),
        "as_recipient": scope.mailbox_session(name),
        "as_artifact_name": scope.artifact_id(name),
    }


def test_the_token(golden):
    vector = golden["token"]
    key, now = SigningKey.parse(vector["seed_hex"]), 1_800_000_000
    assert key.sign(vector["claims"]) == vector["token"]
    assert Verifier([vector["public_key_hex"]]).verify(vector["token"], now)[0] == vector["claims"]

    issuer = Issuer(endpoint="mind:7777", signing_key=key.secret_hex, clock=lambda: now)
    shared = {"session": "write", "colony/knowledge": "read"}
    today = issuer.grant(Grant("mind:7777", vector["token"]).run, shared=shared)
    assert read_claims(today.token) | {"jti": ""} == vector["claims"] | {"jti": ""}


def test_the_keys(golden):
    for vector in golden["keys"]:
        assert {"name": vector["name"], **spellings(vector["name"])} == vector


def test_the_states(golden):
    assert {name: state.encode(value).hex() for name, value in STATES.items()} == golden["states"]
    decoded = {name: state.decode(bytes.fromhex(text)) for name, text in golden["states"].items()}
    assert repr(decoded) == repr(STATES)


def as_rows(entries):
    def plain(payload):
        return {"base64": b64encode(payload).decode()} if isinstance(payload, bytes) else payload

    return [[e.step, e.type, e.role, e.id, plain(e.payload)] for e in entries]


def test_the_run_opens_whole_and_goes_on(golden, hive):
    sample, expected = golden["run"], golden["run"]["reads_as"]
    run = Run(sample["colony"], sample["agent"], sample["uid"], attempt=3)
    with plain_connection(hive, run) as connection:
        run_blocking(restore(connection, sample["stored"]))

    with RunMemory(hive.grant(run)) as memory:
        assert as_rows(memory.transcript.read()) == expected["transcript"]
        assert memory.resume().state == expected["states"]["10"]
        memory.commit("on")
        memory.flush()
        for step, stored in expected["states"].items():
            assert memory.checkpoints.load(int(step)).state == stored
        assert len(stored_events(hive, run)) == len(expected["transcript"])
        assert as_rows(memory.log("tools").read()) == expected["log"]
        assert {item.key: item.value for item in memory.kv.list()} == {
            "plan": b"draft",
            "empty": b"",
        }
        assert memory.artifacts.get("out/é.txt") == b"report"
