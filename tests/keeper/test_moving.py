"""Fork, export and restore."""

import os
import random
import stat
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import count, cycle
from pathlib import Path

import pytest

from hived_memory import (
    ConfigError,
    ConflictError,
    DataLossError,
    Event,
    HivedMemoryError,
    InvalidInputError,
    Issuer,
    NotFoundError,
    Operator,
    Run,
    RunClosedError,
    RunMemory,
    local,
)
from hived_memory.testing import Hive
from tests.journal.script import STATES, STEPS, take_steps, transcript_at

REPORT = random.Random(0).randbytes(1_200_000)


@pytest.fixture
def guarded():
    with Hive("postgres", guard=True) as running:
        yield running


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """The operator of a file. Its Runs have something of every kind; "nightly" in large sizes."""
    path = tmp_path_factory.mktemp("laptop") / "agent.db"
    operator = Operator(Issuer(endpoint=f"sqlite:///{path}"))
    for uid, size in (("nightly", 3_200_000), ("small", 10)):
        with RunMemory(local(path, run=uid, agent="scribe")) as memory:
            take_steps(memory, [])
            memory.transcript.append(*(Event("e", n) for n in range(40)), Event("x", "x" * size))
            memory.call("pay", memory.idempotency_key, "pay")
            memory.journal("notes").resume()
            memory.journal("notes").commit(date(2026, 1, 2), [Event("noted")])
            memory.kv.put("plan", {"steps": 3}, ttl=3600)
            memory.kv.put("k" * 2000, b"")
            memory.log("tools é").append(Event("called", b"\xff", id="1"), Event("idless"))
            memory.artifacts.put("out/report", REPORT[:size], content_type="text/plain")
            memory.artifacts.put("empty", b"")
            memory.knowledge.add("Bees dance.")
        operator.send("local", uid, {"approved": True})
    return operator


@pytest.fixture(scope="module")
def export(laptop, tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "a run é.export"
    exported = laptop.export("local", "nightly", path)
    assert (exported.journals, exported.log_events, exported.has_knowledge) == (2, 3, True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    return path


@pytest.fixture(scope="module")
def small_export(laptop, tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "small.export"
    laptop.export("local", "small", path)
    return path


def contents(operator, colony, uid):
    def entries(listed):
        return [(e.step, e.time, e.type, e.id, e.payload, e.author, e.duration) for e in listed]

    with operator.open(colony, uid) as stored:
        return {
            "checkpoints": operator.checkpoints(colony, uid),
            "states": [operator.state(colony, uid, step).state for step in (1, 4, STEPS)],
            "transcript": entries(operator.transcript(colony, uid)),
            "notes": operator.state(colony, uid, journal="notes"),
            "kv": [(i.key, i.value, i.author, bool(i.expires_at)) for i in stored.kv.list()],
            "logs": {name: entries(stored.log(name).read()) for name in stored.log_names()},
            "mail": entries(stored.mail(uid)),
            "artifacts": [
                (each.name, each.content_type, each.author, stored.artifacts.get(each.name))
                for each in stored.artifacts.list()
            ],
        }


@pytest.mark.parametrize(("old", "uid"), [("nightly", "nightly"), ("small", "another uid")])
def test_a_run_moves_from_a_laptop_into_a_cluster_and_goes_on(laptop, guarded, request, old, uid):
    export = request.getfixturevalue("export" if old == "nightly" else "small_export")
    cluster = Operator(guarded.issuer)
    assert cluster.restore("acme", export, uid=None if uid == old else uid).status == "open"
    assert contents(cluster, "acme", uid) == contents(laptop, "local", old)

    with RunMemory(guarded.grant(Run("acme", "scribe", uid))) as memory:
        assert memory.resume().state == STATES[STEPS]
        recorded = memory.call("pay", pytest.fail)
        assert (recorded == memory.idempotency_key("pay")) == (uid == "nightly")
        memory.log("tools é").append(Event("again", id="1"))
        assert len(memory.log("tools é").read()) == 2
        memory.commit([*STATES[STEPS], "on"], [Event("last")])
        assert memory.checkpoints.load().state[-1] == "on"
    with pytest.raises(InvalidInputError, match="exists already"):
        cluster.restore("acme", export, uid=uid)


def test_a_restore_that_dies_is_incomplete_until_it_is_repeated(laptop, small_export, hive):
    """Each try goes on from what the last one left, and dies two writes later."""
    operator = Operator(hive.issuer)
    for write, after in zip(count(1, 2), cycle([False, True])):
        fault = hive.faults.die(write, after=after)
        with suppress(HivedMemoryError):
            operator.restore("test", small_export, uid="copy")
        hive.faults.clear()
        if write == 1:  # Nothing is stored yet.
            continue
        if (status := operator.info("test", "copy").status) == "open":
            break
        assert (status, fault.struck.is_set()) == ("incomplete", True)
        with RunMemory(hive.grant(Run("test", "scribe", "copy"))) as memory:
            for read in (memory.resume, memory.transcript.read):
                with pytest.raises(DataLossError, match="incomplete"):
                    read()
    assert write > 20
    assert contents(operator, "test", "copy") == contents(laptop, "local", "small")


def test_a_damaged_or_foreign_file_is_refused_before_anything_is_stored(
    small_export, hive, tmp_path
):
    operator, path, data = Operator(hive.issuer), tmp_path / "bad", small_export.read_bytes()
    flipped = data[:-100] + bytes([data[-100] ^ 1]) + data[-99:]
    for content, error, advice in (
        (flipped, DataLossError, "damaged"),
        (data[:-1], DataLossError, "cut short"),
        (data[:21], DataLossError, "cut short"),
        (data + b"\n", DataLossError, "damaged"),
        (data[:20] + b"\x02" + data[21:], ConfigError, "upgrade"),
        (b"", InvalidInputError, "not an export"),
    ):
        path.write_bytes(content)
        with pytest.raises(error, match=advice):
            operator.restore("acme", path)
    with pytest.raises(ConfigError, match="cannot read"):
        operator.restore("acme", tmp_path / "absent")
    assert operator.runs("acme") == []


def test_an_export_replaces_nothing_but_an_export(laptop, tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InvalidInputError, match="not an export"):
        laptop.export("local", "nightly", path)
    with pytest.raises(ConfigError, match="cannot write"):
        laptop.export("local", "nightly", tmp_path / "absent" / "run")
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "mine")


def test_a_closed_run_stays_closed_and_as_short_as_retention_left_it(guarded, tmp_path):
    operator = Operator(guarded.issuer)
    with RunMemory(guarded.grant()) as memory:
        memory.resume()
        memory.commit("done", [Event("e")])
    operator.close("test", memory.run.uid, outcome="failed")
    operator.retain("test", since=datetime.now(UTC) + timedelta(days=1))
    operator.export("test", memory.run.uid, tmp_path / "run")

    restored = operator.restore("test", tmp_path / "run", uid="copy")
    assert (restored.status, restored.outcome, restored.events) == ("closed", "failed", 1)
    with (
        RunMemory(guarded.grant(Run("test", "agent", "copy"))) as copy,
        pytest.raises(RunClosedError),
    ):
        copy.resume()
    operator.fork("test", "copy", "retry")
    with RunMemory(guarded.grant(Run("test", "agent", "retry"))) as retry:
        assert (retry.resume().state, retry.transcript.read()) == ("done", [])


def test_a_fork_has_the_steps_up_to_its_own_and_then_diverges(hive):
    operator, steps = Operator(hive.issuer), {"first": 1, "middle": 4, "latest": None}
    with RunMemory(hive.grant()) as source:
        take_steps(source, [])
        source.call("pay", str, "paid")
        for uid, step in steps.items():
            assert operator.fork("test", source.run.uid, uid, step=step).step == (step or STEPS)
        source.commit("undisturbed")

    for uid, step in steps.items():
        last = step or STEPS
        with RunMemory(hive.grant(Run("test", "agent", uid))) as fork:
            resumed = fork.resume()
            assert (resumed.state, resumed.events) == (STATES[last], [])
            assert fork.call("pay", str, "anew") == "anew"
            fork.commit("diverged")
            fork.flush()
            states = [fork.checkpoints.load(n).state for n in (1, last + 1)]
            assert states == [STATES[1], "diverged"]
            assert [(e.payload, e.author.run) for e in fork.transcript.read()] == [
                *((event.payload, source.run.uid) for event in transcript_at(last)),
                ("anew", uid),
            ]


def test_a_fork_overwrites_nothing(guarded):
    operator = Operator(guarded.issuer)
    with RunMemory(guarded.grant()) as source, RunMemory(guarded.grant()) as other:
        source.resume()
        source.commit("one")
        other.kv.put("only a key", b"x")
    for uid in (source.run.uid, other.run.uid):
        with pytest.raises(InvalidInputError, match="exists already"):
            operator.fork("test", source.run.uid, uid)
    for step in (0, 2, "no ref"):
        with pytest.raises(NotFoundError):
            operator.fork("test", source.run.uid, "fork", step=step)
    assert len(operator.runs("test")) == 2


def test_the_golden_export_of_format_1_restores_whole(hive):
    golden = Path(__file__).parent.parent / "golden" / "export-1.bin"
    Operator(hive.issuer).restore("acme", golden)

    with RunMemory(hive.grant(Run("acme", "scribe", "nightly"))) as memory:
        assert memory.resume().state == {"pages": ["a" * 300, "b"]}
        assert memory.checkpoints.load(1).state == {"pages": ["a" * 300]}
        assert [e.payload for e in memory.transcript.read(types=["read"])] == [1, b"\xff"]
        assert memory.call("pay", pytest.fail) == date(2026, 1, 2)
        assert memory.journal("notes").resume().state == ("noted",)
        assert memory.kv.get("plan").value == {"steps": 3}
        assert [entry.payload for entry in memory.log("tools").read()] == ["search"]
        assert [entry.payload for entry in memory.mailbox.read()] == [{"approved": True}]
        assert memory.artifacts.get("out/report") == b"All is well."


def test_an_export_replaces_no_pipe_and_no_link(tmp_path):
    with RunMemory(local(tmp_path / "agent.db", run="r")) as memory:
        memory.kv.put("key", 1)
    operator = Operator(Issuer(endpoint=f"sqlite:///{tmp_path}/agent.db"))
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InvalidInputError, match="is not an export"):
        operator.export("local", "r", pipe)
    (link := tmp_path / "latest").symlink_to("monday")
    operator.export("local", "r", link)
    assert pipe.is_fifo()
    assert link.is_symlink()
    assert operator.restore("elsewhere", tmp_path / "monday").uid == "r"


def test_a_journal_that_is_deleted_during_an_export_is_not_called_damaged(tmp_path):
    issuer = Issuer(endpoint=f"sqlite:///{tmp_path}/agent.db")
    with RunMemory(local(tmp_path / "agent.db", run="r")) as memory:
        notes = memory.journal("notes")
        notes.resume()
        notes.commit(1, [Event("noted")])
        memory.flush()
        operator = Operator(
            issuer, progress=lambda *done: done == ("journals", 2) and notes.delete()
        )
        with pytest.raises(ConflictError, match="try again"):
            operator.export("local", "r", tmp_path / "r.export")
