import json
import socket
from datetime import UTC, datetime

import pytest

from hived_memory import PermissionDeniedError, RunMemory

FLAGS = ("--colony", "acme", "--agent", "researcher", "--uid", "u1")
MANIFEST = {
    "run": {
        "metadata": {"name": "nightly", "colony": "acme", "uid": "u2"},
        "spec": {"agentRef": "researcher", "sessionRef": "chat"},
        "status": {"attempt": 3},
    },
    "agentVersion": {"spec": {"agent": "researcher", "memory": {"blocks": ["kv", "episodic"]}}},
}


def test_a_drone_starts_from_what_grant_prints(command):
    shared = ("--shared", "session=write", "--shared", "colony/a=b=read")
    printed = command("grant", "--manifest", "-", *shared, input=json.dumps(MANIFEST)).stdout
    with RunMemory.from_bootstrap(printed) as memory:
        assert (memory.run.uid, memory.run.attempt, memory.resume().step) == ("u2", 3, 0)
        memory.shared("session").kv.put("plan", b"x")
        assert memory.shared("colony/a=b").kv.get("plan") is None
        with pytest.raises(PermissionDeniedError, match="read-only"):
            memory.shared("colony/a=b").kv.put("plan", b"x")
        with pytest.raises(PermissionDeniedError, match="artifact"):
            memory.artifacts.list()


def test_claims_shows_a_token_alone_or_in_a_response(command, tmp_path):
    printed = command("grant", *FLAGS, "--read-only", "--blocks", "kv", "--ttl", "90s").stdout
    response = json.loads(printed)
    claims = json.loads(command("claims", input=f"\ufeff {response['memoryToken']}\r\n").stdout)
    assert (claims["run"], claims["ops"]) == ("u1", ["kv.get", "kv.scan"])
    assert claims["exp"] == response["expiresAt"]
    life = datetime.fromisoformat(claims["exp"]) - datetime.fromisoformat(claims["iat"])
    assert round(life.total_seconds()) == 90

    file = tmp_path / "bootstrap.json"
    file.write_text(json.dumps({"identityToken": "v4.public.other", **response}))
    assert json.loads(command("claims", str(file)).stdout) == claims


def test_claims_refuses_a_token_as_an_argument_without_repeating_it(command):
    token = json.loads(command("grant", *FLAGS).stdout)["memoryToken"]
    assert token not in command("claims", token, exit_code=2).output
    assert "not a whole" in command("claims", input=token[:50], exit_code=1).stderr


def test_exit_codes_tell_a_refusal_from_an_outage(command):
    assert "--uid" in command("grant", *FLAGS[:4], exit_code=1).stderr
    assert "cannot read" in command("grant", "--manifest", "absent.yaml", exit_code=1).stderr
    assert "=read or =write" in command("grant", *FLAGS, "--shared", "agent", exit_code=2).stderr
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{dead.getsockname()[1]}"
        outage = command(
            "grant", *FLAGS, "--endpoint", endpoint, "--isolation", "colony", exit_code=75
        )
    assert outage.stdout == ""


def test_lifetimes(command):
    for ttl, seconds in {"1d": 86_400, "1h30m": 5400, " 1.5 h ": 5400, "600": 600}.items():
        expiry = json.loads(command("grant", *FLAGS, "--ttl", ttl).stdout)["expiresAt"]
        left = datetime.fromisoformat(expiry) - datetime.now(UTC)
        assert left.total_seconds() == pytest.approx(seconds, abs=100)
    assert "such as 90s" in command("grant", *FLAGS, "--ttl", "soon", exit_code=1).stderr
