"""What Runs stored straight in mindD reads the same through a guard that is added later."""

from dataclasses import replace

import pytest

from hived_memory import Event, Issuer, LeaseHeldError, Run, RunMemory
from tests.server.harness import GUARD_KEY, KEEPER_KEY

RUN = Run("acme", "researcher", "r/1", session="chat")


def open_memory(server, isolation):
    issuer = Issuer(
        endpoint=server.endpoint, signing_key=KEEPER_KEY.secret_hex, isolation=isolation
    )
    return RunMemory(issuer.grant(RUN, shared={"session": "write"}))


def unvouched(entries):
    return [replace(entry, is_vouched=False) for entry in entries]


def contents(blocks):
    return {
        "kv": (blocks.kv.list(), blocks.kv.get("plan")),
        "episodic": unvouched(blocks.log("tools").read()),
        "semantic": blocks.knowledge.search("bees dance"),
        "artifact": (blocks.artifacts.list(), blocks.artifacts.get("report.json")),
    }


@pytest.mark.parametrize("driver", ["postgres", "s3"])
def test_nothing_has_to_move(lab, driver):
    mindd = lab.mindd(KEEPER_KEY, GUARD_KEY, driver=driver)
    before = lab.enter_context(open_memory(mindd, "colony"))
    before.resume()
    for step in (1, 2):
        before.commit({"step": step}, [Event("said", step)])
    before.flush()
    for blocks in (before, before.shared("session")):
        blocks.kv.put("plan", b"12345")
        blocks.log("tools").append(Event("called"))
        blocks.knowledge.add("bees dance")
        blocks.artifacts.put("report.json", b"{}")
        lab.enter_context(blocks.lease("door"))
    stored = [contents(before), contents(before.shared("session"))]
    assert all(found for scope in stored for found in scope.values())
    transcript = before.transcript.read()

    with open_memory(lab.guard(mindd), "run") as after:
        assert [contents(after), contents(after.shared("session"))] == stored
        for blocks in (after, after.shared("session")):
            with pytest.raises(LeaseHeldError), blocks.lease("door"):
                pass
        assert after.resume().state == {"step": 2}
        assert unvouched(after.transcript.read()) == transcript
        assert [entry.payload for entry in transcript] == [1, 2]
