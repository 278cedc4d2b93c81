"""A Run from start to end, through the commands, on a file that holds one Colony."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from click.testing import CliRunner

from hived_memory import Event, RunMemory, local
from hived_memory.cli import main


@pytest.fixture
def memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = {"session": "write"}
    grant = local("agent.db", run="nightly", colony="acme", session="chat", shared=shared)
    with RunMemory(grant) as memory:
        memory.resume()
        memory.commit({"turn": 1}, [Event("e")])
        yield memory


def run(*words, file="agent.db", exit_code=0):
    result = CliRunner().invoke(main, ["run", *words, "--endpoint", f"sqlite:///{file}"])
    assert result.exit_code == exit_code, result.output
    return result.output


def uids(*words):
    return [each["uid"] for each in json.loads(run("list", "--json", *words))]


def test_the_colony_is_needed_only_among_several(memory):
    assert uids() == ["nightly"]
    with RunMemory(local("agent.db", run="other")) as other:
        other.resume()
    assert "acme, local; choose one with --colony" in run("list", exit_code=2)
    assert uids("-c", "local") == ["other"]


def test_finding_failed_and_stuck_runs(memory):
    for uid, agent in (("broke", "agent"), ("busy", "scribe")):
        with RunMemory(local("agent.db", run=uid, colony="acme", agent=agent)) as other:
            other.resume()
    assert "closed (failed)" in run("close", "broke", "--outcome", "failed")
    assert "closed (failed)" in run("close", "broke")
    assert uids("--status", "failed") == uids("--status", "closed") == ["broke"]
    assert uids("--agent", "scribe") == ["busy"]
    assert uids("--idle", "10m") == []
    time.sleep(0.02)
    assert uids("--idle", "10ms") == ["busy", "nightly"]
    memory.journal("thread").resume()
    assert uids()[0] == "nightly"


def test_a_drone_hears_what_an_operator_sends(memory):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(memory.mailbox.read, wait=60)
        for _ in range(2):
            run("send", "nightly", '{"approved": true}', "--id", "a1")
        assert [(e.payload, e.author) for e in waiting.result()] == [({"approved": True}, None)]
    run("send", "nightly", "go ahead")
    run("send", "nightly", "42", "--text")
    assert "pass --text" in run("send", "nightly", "{approved: true}", exit_code=2)
    assert "stored nothing" in run("send", "nihgtly", "yes", exit_code=1)
    assert [entry.payload for entry in memory.mailbox.read()][1:] == ["go ahead", "42"]
    assert len(run("mail", "nightly").splitlines()) == 3
    run("close", "nightly")
    assert "is closed" in run("send", "nightly", "yes", exit_code=1)


@pytest.mark.parametrize(
    "owner", [("nightly",), ("--scope", "session/chat")], ids=["own", "shared"]
)
def test_listing_and_reading_the_blocks(memory, owner):
    scope = memory if len(owner) == 1 else memory.shared("session")
    scope.kv.put("plan\x1b[2J", {"cost": Decimal("1.5")})
    scope.kv.put("raw", b"as it is")
    scope.log("tools é").append(Event("called", 1), Event("called", 2))
    scope.artifacts.put("out/report.txt", b"All is well.")

    assert "plan\\u001b[2J" in run("kv", *owner)
    assert json.loads(run("kv", *owner, "plan\x1b[2J")) == {"cost": {"$decimal": "1.5"}}
    assert run("kv", *owner, "raw") == "as it is"
    assert "no key 'absent'" in run("kv", *owner, "absent", exit_code=1)
    assert run("log", *owner) == "tools é\n"
    assert run("log", *owner, "tools é", "-n", "1").endswith("agent/nightly  called  2\n")
    assert "12 B" in run("artifacts", *owner, "--prefix", "out/")
    assert run("artifacts", *owner, "out/report.txt") == "All is well."


def test_mail_in_a_shared_scope(memory):
    memory.shared("session").mailbox.send("reviewer", "please")
    assert run("mail", "--scope", "session/chat") == "reviewer\n"
    assert '"please"' in run("mail", "--scope", "session/chat", "--to", "reviewer")


def test_fork_export_and_restore(memory):
    memory.commit({"turn": 2})
    memory.knowledge.add("Bees dance.")
    assert "at step 1 with 1 event" in run("fork", "nightly", "retry", "--step", "1")
    assert "Left out: the Run's knowledge" in run("export", "nightly", "run.export")
    assert "at step 2" in run("restore", "run.export", file="new.db")
    assert "exists already" in run("restore", "run.export", file="new.db", exit_code=1)
    with RunMemory(local("new.db", run="nightly")) as restored:
        assert restored.resume().state == {"turn": 2}
