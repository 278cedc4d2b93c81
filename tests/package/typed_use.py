"""The public API as the docs use it. `make lint` has mypy check this file; nothing runs it.

An ignore comment marks a call that mypy must refuse, since strict mode reports an unused one.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, assert_type

import hived_memory as hm
from hived_memory.testing import Hive


@dataclass
class State:
    turn: int = 0


def pay(cents: int, *, key: str) -> str:
    return f"{cents} {key}"


async def ask(prompt: str) -> State:
    return State(len(prompt))


def grants(access: hm.Access, isolation: hm.Isolation) -> None:
    issuer = hm.Issuer(endpoint="host:7777", isolation=isolation, ttl="15m", tls=hm.TLS())
    run = hm.Run("acme", "researcher", "uid", attempt=2, session="chat")
    grant = issuer.grant(run, shared={"session": access}, blocks=["kv"], access=access)
    assert_type(hm.Grant(grant.endpoint, grant.token).expires_at, datetime)
    assert_type(grant.claims, hm.RunClaims)
    assert_type(hm.local(Path("agent.db"), run="nightly", shared={"agent": "read"}), hm.Grant)
    issuer.grant(run, access="all")  # type: ignore[arg-type]


def journals(grant: hm.Grant) -> None:
    with hm.RunMemory(grant, types=[State], renew=lambda: grant, timeout=5) as memory:
        assert_type(memory.resume(), hm.Resumed[Any])
        assert_type(memory.resume(State).state, State | None)
        assert_type(memory.commit(State(), [hm.Event("thought", 1, role="assistant")]), str)
        assert_type(memory.call("pay", pay, 5, key=memory.idempotency_key("pay")), str)
        assert_type(memory.call_at_most_once("mail", len, "text"), int)
        memory.call("pay", pay, "five", key="k")  # type: ignore[arg-type]

        assert_type(memory.transcript, hm.Transcript)
        assert_type(memory.transcript.read(last=5, types=["thought"]), list[hm.Entry])
        assert_type(next(memory.transcript.follow()).author, hm.Author | None)
        assert_type(memory.checkpoints, hm.Checkpoints)
        assert_type(memory.checkpoints.list(), list[hm.CheckpointInfo])
        assert_type(memory.checkpoints.load(), hm.Checkpoint[Any])
        assert_type(memory.checkpoints.load(kind=State).state, State)
        assert_type(memory.checkpoints.load(3, kind=State), hm.Checkpoint[State])

        assert_type(memory.journal("notes"), hm.Journal)
        assert_type(memory.journal("notes").call("count", len, "text"), int)
        assert_type(memory.journal_names(prefix="no"), list[str])
        chat = memory.shared("session").journal("chat")
        assert_type(chat, hm.SharedJournal)
        assert_type(chat.delete(), bool)
        chat.call("count", len, "text")  # type: ignore[attr-defined]
        memory.refresh("token")
        memory.flush()
    hm.RunMemory(grant, timout=5)  # type: ignore[call-arg]


def blocks(memory: hm.RunMemory) -> None:
    team: hm.SharedMemory = memory.shared("session")
    kv: hm.KV = team.kv
    assert_type(kv.put("plan", {"steps": 3}, ttl=timedelta(hours=1), if_version=0), int)
    assert_type(kv.get("plan"), hm.Item | None)
    assert_type(kv.get_many(["plan"]), dict[str, hm.Item])
    assert_type(kv.list("p"), list[hm.Item])
    assert_type(kv.update("visits", lambda count: (count or 0) + 1), hm.Item)
    assert_type(kv.delete("plan"), bool)

    log: hm.Log = memory.log("tools")
    log.append(hm.Event("called", id="call-1"))
    assert_type(log.read(after=3), list[hm.Entry])
    inbox: hm.Inbox = memory.mailbox
    assert_type(inbox.read(wait=60), list[hm.Entry])
    mailbox: hm.Mailbox = team.mailbox
    mailbox.send("uid", {"please": "review"}, id="once")

    knowledge: hm.Knowledge = memory.knowledge
    assert_type(knowledge.add("Bees dance.", id="dance", metadata={"year": "1946"}), str)
    knowledge.add_many([hm.Document("Bees waggle.", supersedes=["dance"]), "Ants leave trails."])
    assert_type(knowledge.search("bees", top_k=1, where={"year": {"<": 2000}}), list[hm.Hit])

    artifacts: hm.Artifacts = memory.artifacts
    stored = artifacts.put("report", Path("report.txt"), progress=lambda done, total: None)
    assert_type(stored, hm.ArtifactInfo)
    assert_type(artifacts.get("report", offset=7, length=4), bytes)
    assert_type(artifacts.open("report"), io.BufferedReader)
    assert_type(artifacts.stat("report"), hm.ArtifactInfo | None)

    with team.lease("plan", ttl=10, wait=5) as lease:
        assert_type(lease, hm.Lease)
        assert_type(lease.is_held, bool)


async def on_asyncio(bootstrap: str) -> None:
    async with hm.AsyncRunMemory.from_bootstrap(bootstrap) as memory:
        assert_type((await memory.resume(State)).state, State | None)
        assert_type(await memory.call("ask", ask, "why"), State)
        assert_type(await memory.call_at_most_once("pay", pay, 5, key="k"), str)
        assert_type(memory.transcript, hm.AsyncTranscript)
        async for entry in memory.transcript.follow():
            assert_type(entry, hm.Entry)
        assert_type(memory.checkpoints, hm.AsyncCheckpoints)
        assert_type(await memory.checkpoints.load(kind=State), hm.Checkpoint[State])
        assert_type(memory.journal("notes"), hm.AsyncJournal)

        team: hm.AsyncSharedMemory = memory.shared("session")
        assert_type(team.journal("chat"), hm.AsyncSharedJournal)
        assert_type(team.kv, hm.AsyncKV)
        assert_type(await team.kv.get("plan"), hm.Item | None)
        assert_type(team.log("tools"), hm.AsyncLog)
        assert_type(memory.mailbox, hm.AsyncInbox)
        assert_type(team.mailbox, hm.AsyncMailbox)
        assert_type(team.knowledge, hm.AsyncKnowledge)
        assert_type(team.artifacts, hm.AsyncArtifacts)
        async with team.artifacts.open("report") as reader, team.lease("plan") as lease:
            assert_type(reader, hm.AsyncArtifactReader)
            assert_type(lease, hm.AsyncLease)


def operations(operator: hm.Operator, colony: str, uid: str, outcome: hm.Outcome) -> None:
    assert_type(operator.runs(colony, status="failed", idle=600), list[hm.RunInfo])
    assert_type(operator.info(colony, uid).status, hm.Status)
    details: hm.RunDetails = operator.show(colony, uid)
    assert_type(details.attempts, tuple[hm.Attempt, ...])
    assert_type(details.usage, dict[str, hm.Usage])
    assert_type(operator.journals(colony, scope="session/chat"), list[hm.JournalInfo])
    assert_type(operator.transcript(colony, uid, journal="notes"), list[hm.Entry])
    assert_type(operator.follow(colony, uid), Iterator[hm.Entry])
    assert_type(operator.state(colony, uid, 1), hm.Checkpoint[Any])
    assert_type(operator.diff(colony, uid, 1, 2), list[hm.Change])
    with operator.open(colony, uid) as stored:
        assert_type(stored, hm.StoredMemory)
    operator.send(colony, uid, {"approved": True})
    assert_type(operator.fork(colony, uid, "new", step=7), hm.RunInfo)
    assert_type(operator.export(colony, uid, "run.export"), hm.Exported)
    assert_type(operator.restore(colony, Path("run.export")), hm.RunInfo)
    assert_type(operator.close(colony, uid, outcome=outcome), hm.RunInfo)
    assert_type(operator.purge(colony, uid), hm.Purged)
    retained: hm.Retained = operator.retain(colony, since=datetime.now(UTC))
    assert_type(retained.holds, tuple[hm.Hold, ...])


def errors(error: hm.HivedMemoryError) -> None:
    assert_type((error.run, error.attempt, error.step), tuple[str | None, int | None, int | None])
    assert_type((error.key, error.path, error.status), tuple[str | None, str | None, str | None])


def the_test_kit() -> None:
    with Hive() as hive:
        for run in hive.kill_at_every_write(lambda bootstrap: None):
            assert_type(hive.grant(run, attempt=2), hm.Grant)
