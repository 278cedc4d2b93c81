"""Revoking, and what closing and purging do about live Cells and about other Runs' events."""

import logging
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from hived_memory import (
    Event,
    InvalidInputError,
    IsolationError,
    Issuer,
    NotFoundError,
    Operator,
    PermissionDeniedError,
    Run,
    RunClosedError,
    RunMemory,
    StaleAttemptError,
    local,
    mapping,
    rpcs,
)
from hived_memory.journal import records
from hived_memory.server.confinement import episodic
from hived_memory.testing import Hive
from tests.server.harness import GUARD_KEY, KEEPER_KEY, Lab, Spy

ACME = "acme"


def issuer_of(server, isolation="run"):
    key = KEEPER_KEY if isolation == "run" else GUARD_KEY
    return Issuer(endpoint=server.endpoint, signing_key=key.secret_hex, isolation=isolation)


@contextmanager
def colony(tmp_path, isolation):
    """An Issuer, a client that goes straight to mindD, and the Ranges that reach mindD."""
    ranges = []

    def record(handler, call, request):
        ranges.append(request)
        return handler(call, request)

    with Lab(tmp_path) as lab, pytest.MonkeyPatch.context() as patch:
        patch.setattr("hived_memory.server.guard.Guard.fence_trust", 0.05)
        mindd = lab.mindd(intercept=Spy(rpcs.EPISODIC_RANGE, record))
        server = lab.guard(mindd) if isolation == "run" else mindd
        yield issuer_of(server, isolation), lab.direct(mindd), ranges


def live_sessions(direct):
    return {e.session_id for e in direct(rpcs.EPISODIC_RANGE) if e.type != "hived.purged"}


@pytest.mark.parametrize("isolation", ["run", "colony"])
def test_no_job_on_one_run_reads_through_the_colony(tmp_path, isolation):
    with colony(tmp_path, isolation) as (issuer, direct, ranges):
        operator = Operator(issuer)
        direct.append("run/other/log/notes")
        with RunMemory(issuer.grant(Run(ACME, "agent", "a"))) as memory:
            for journal in (memory, memory.journal("side")):
                journal.resume()
                journal.commit(1, [Event("said")])
            memory.log("notes/é").append(Event("noted"))
        operator.send(ACME, "a", "hello")

        operator.show(ACME, "a")
        with pytest.raises(NotFoundError):
            operator.show(ACME, "typo")
        assert operator.export(ACME, "a", tmp_path / "a.export").log_events == 2
        operator.restore(ACME, tmp_path / "a.export", uid="copy")
        with operator.open(ACME, "copy") as stored:
            assert (stored.log_names(), stored.recipients()) == (["notes/é"], ["copy"])
        for uid in ("a", "copy"):
            report = operator.purge(ACME, uid)
            assert (report.events_tombstoned, report.is_fenced) == (4, isolation == "run")
        assert all(each.session_id or each.before_cursor for each in ranges)
        assert live_sessions(direct) == {"run/other/log/notes"}


@pytest.mark.parametrize("isolation", ["run", "colony"])
@pytest.mark.parametrize("has_head", [True, False])
def test_a_run_that_release_0_1_0_began_is_purged_whole(tmp_path, isolation, has_head, monkeypatch):
    monkeypatch.setattr(episodic, "_HIDDEN_PER_MILESTONE", 2)
    with colony(tmp_path, isolation) as (issuer, direct, _):
        for session in ("run/other/log/x", "run/a/log/old", *["run/other/log/x"] * 3):
            direct.append(session)
        if has_head:
            head = records.seal(records.Head(attempt=1, takeovers=(records.Takeover(1, 0, 0),)))
            for _ in range(2):
                direct.put("run/a/head/0123456789abcdef", b"HVJ\x01" + head[4:])
        with RunMemory(issuer.grant(Run(ACME, "agent", "a", attempt=2 - has_head))) as memory:
            memory.resume()
            memory.log("new").append(Event("noted"))
        assert Operator(issuer).purge(ACME, "a").events_tombstoned == 2
        assert live_sessions(direct) == {"run/other/log/x"}


@pytest.mark.parametrize("trace", ["kv", "log"])
def test_so_is_one_without_a_journal_whose_first_attempt_outlived_the_upgrade(tmp_path, trace):
    with colony(tmp_path, "run") as (issuer, direct, _):
        direct.append("run/a/log/old")
        (direct.put if trace == "kv" else direct.append)(f"run/a/{trace}/notes")
        with RunMemory(issuer.grant(Run(ACME, "agent", "a"))) as memory:
            memory.log("notes").append(Event("noted"))
        Operator(issuer).purge(ACME, "a")
        assert live_sessions(direct) == set()


def test_a_thorough_purge_finds_what_went_round_the_guard(tmp_path, monkeypatch):
    monkeypatch.setattr("hived_memory.keeper.sessions._CURSORS_AT_A_GLANCE", 1)
    with colony(tmp_path, "run") as (issuer, direct, _):
        operator = Operator(issuer)
        for uid in ("early", "late"):
            direct.append(f"run/{uid}/log/notes")
        assert operator.purge(ACME, "early").events_tombstoned == 1
        with pytest.raises(NotFoundError):
            operator.purge(ACME, "late")
        assert operator.purge(ACME, "late", thorough=True).events_tombstoned == 1
        assert live_sessions(direct) == set()


def test_the_status_is_purged_only_at_the_end(hive):
    operator, run = Operator(hive.issuer), hive.run()
    with RunMemory(hive.grant(run, blocks=["episodic", "artifact"])) as memory:
        memory.log("secret name").append(Event("noted"))
        memory.artifacts.put("report", b"x")
    hive.faults.die(1, op="artifact.delete")
    with pytest.raises(PermissionDeniedError):
        operator.purge(run.colony, run.uid)
    (listed,) = operator.runs(run.colony)
    assert (listed.status, listed.is_partly_purged) == ("closed", True)
    assert operator.purge(run.colony, run.uid).artifacts == 1
    assert operator.info(run.colony, run.uid).status == "purged"


def test_log_names_go_once_retention_has_erased_their_events(tmp_path):
    with colony(tmp_path, "run") as (issuer, direct, _):
        operator = Operator(issuer)
        with RunMemory(issuer.grant(Run(ACME, "agent", "a"))) as memory:
            memory.log("secret").append(Event("noted"))
        operator.purge(ACME, "a")
        operator.retain(ACME, since=datetime.now(UTC))
        operator.purge(ACME, "a")
        kept = direct(rpcs.KV_SCAN, key_prefix=mapping.ALL_FENCES, include_values=True)
        assert kept and not any(b"secret" in item.value for item in kept)


def test_a_replaced_attempt_stops_shipping_quietly_and_gives_its_lease_back(hive, caplog):
    run = hive.run()
    with RunMemory(hive.grant(run, attempt=2)) as new:
        with RunMemory(hive.grant(run)) as old, old.lease("door", ttl=600):
            old.resume()
            shipping = hive.faults.pause(1, op="episodic.append")
            old.commit("mine", [Event("said", n) for n in range(3)])
            assert shipping.struck.wait(60)
            new.kv.put("k", b"v")
            shipping.release()
            with pytest.raises(StaleAttemptError):
                old.flush()
            with pytest.raises(StaleAttemptError):
                old.kv.put("k", b"late")
        assert new.resume().state == "mine"
        new.flush()
        assert [entry.payload for entry in new.transcript.read()] == [0, 1, 2]
        with new.lease("door"):
            assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


def test_revoke(hive):
    operator, run = Operator(hive.issuer), hive.run(session="chat")
    with RunMemory(hive.grant(run, shared={"session": "write"})) as memory:
        with pytest.raises(NotFoundError):
            operator.revoke(run.colony, run.uid)
        memory.shared("session").kv.put("k", b"v")
        with pytest.raises(InvalidInputError, match="count from 1"):
            operator.revoke(run.colony, run.uid, 0)
        assert operator.revoke(run.colony, run.uid, attempt=2).status == "open"
        with pytest.raises(PermissionDeniedError, match="revoked"):
            memory.shared("session").kv.get("k")
    operator.revoke(run.colony, run.uid, attempt=1)
    assert operator.show(run.colony, run.uid).revoked == 2
    with RunMemory(hive.grant(run, attempt=3)) as memory:
        memory.resume()
        operator.revoke(run.colony, run.uid)
        with pytest.raises(PermissionDeniedError, match="revoked"):
            memory.commit(1)
    assert operator.show(run.colony, run.uid).revoked == "all"
    assert operator.close(run.colony, run.uid).status == "closed"


def test_revoke_says_so_where_there_is_no_guard():
    with Hive("postgres") as hive, pytest.raises(IsolationError, match="nothing was revoked"):
        Operator(hive.issuer).revoke("test", "leaked", missing_ok=True)


def test_local_starts_above_the_fence(tmp_path):
    path, export = tmp_path / "agent.db", tmp_path / "run.export"
    issuer = Issuer(endpoint=f"sqlite:///{path}")
    operator = Operator(issuer)

    def step(uid):
        with RunMemory(local(path, run=uid)) as memory:
            memory.commit(memory.resume().step)
            return memory.run.attempt

    with RunMemory(issuer.grant(Run("local", "agent", "a", attempt=5))) as memory:
        memory.kv.put("k", b"v")
        assert step("a") == 6
        with pytest.raises(StaleAttemptError):
            memory.kv.put("k", b"late")
    operator.revoke("local", "a", 9)
    with RunMemory(local(path, run="a", access="read")) as reader:
        assert reader.kv.get("k").value == b"v"
    assert step("a") == 10

    operator.revoke("local", "a")
    with pytest.raises(PermissionDeniedError, match="fork"):
        local(path, run="a")
    operator.fork("local", "a", "forked")
    operator.export("local", "a", export)
    operator.restore("local", export, uid="restored")
    assert step("forked") == step("restored") == 1

    operator.close("local", "forked")
    operator.export("local", "forked", export)
    operator.restore("local", export, uid="closed")
    with RunMemory(local(path, run="closed")) as memory, pytest.raises(RunClosedError):
        memory.kv.put("k", b"v")
