"""Operators read named journals, and close, purge and retention cover them."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from hived_memory import (
    Event,
    InvalidInputError,
    NotFoundError,
    Operator,
    RunClosedError,
    RunMemory,
)
from hived_memory.cli import main
from hived_memory.testing import Hive
from tests.support import stored_keys

SOON = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def hive():
    with Hive("postgres", guard=True) as running:
        yield running


@pytest.fixture
def operator(hive):
    return Operator(hive.issuer)


def join(hive, run=None, **options):
    run = run or hive.run(session="chat 7")
    return RunMemory(hive.grant(run, shared={"session": "write"}), **options)


def write(journal, *states):
    journal.resume()
    for state in states:
        journal.commit(state, [Event("e", state)])


def test_reading_a_private_and_a_shared_journal(hive, operator):
    with join(hive) as memory:
        write(memory.journal("notes"), {"n": 1}, {"n": 2})
        memory.journal("notes").call("pay", str, "paid")
        write(memory.shared("session").journal("chat"), {"n": 3}, {"n": 4})
    uid = memory.run.uid

    def command(*words):
        result = CliRunner().invoke(main, ["run", *words, "-c", "test"], env=hive.environment)
        assert result.exit_code == 0, result.output
        return result.output

    assert (operator.info("test", uid).journals, operator.info("test", uid).step) == (1, 0)
    assert operator.runs("test") == [operator.info("test", uid)]
    assert operator.show("test", uid).usage["transcript"].records == 3
    assert operator.state("test", uid, 1, journal="notes").state == {"n": 1}
    assert "call pay took" in command("transcript", uid, "--journal", "notes")
    shared = ("--scope", "session/chat 7")
    assert json.loads(command("journals", *shared, "--json"))[0]["name"] == "chat"
    assert json.loads(command("state", *shared, "-j", "chat", "1")) == {"n": 3}
    assert "3 -> 4" in command("diff", *shared, "-j", "chat", "1")
    assert len(command("checkpoints", *shared, "-j", "chat").splitlines()) == 3
    with pytest.raises(NotFoundError, match="no journal 'chat'"):
        operator.transcript("test", uid, journal="chat")
    with pytest.raises(InvalidInputError, match="no shared scope"):
        operator.transcript("test", scope="session", journal="chat")


def test_the_guard_vouches_only_for_what_its_author_shipped(hive, operator):
    with join(hive) as first:
        write(first.shared("session").journal("chat"), 1)
        first.flush()
        fault = hive.faults.die(1, op="episodic.append")
        first.shared("session").journal("chat").commit(2, [Event("e", 2)])
        assert fault.struck.wait(60)
    with join(hive) as second:
        write(second.shared("session").journal("chat"), 3)
    entries = operator.transcript("test", scope="session/chat 7", journal="chat")
    assert [(entry.author.run, entry.is_vouched) for entry in entries] == [
        (first.run.uid, True),
        (first.run.uid, False),
        (second.run.uid, True),
    ]


@pytest.mark.parametrize("end", ["close", "purge"])
def test_ending_a_run_ends_its_private_journals_alone(hive, operator, end):
    with join(hive) as memory:
        run, notes = memory.run, memory.journal("notes")
        write(notes, "a secret")
        write(memory.shared("session").journal("chat"), 1)
        memory.flush()
        getattr(operator, end)("test", run.uid)
        with pytest.raises(RunClosedError):
            notes.commit("late")
    with join(hive, run) as late:
        for journal in (late.journal("new"), late.shared("session").journal("chat")):
            with pytest.raises(RunClosedError):
                journal.resume()
        assert late.journal_names() == ["notes"] * (end == "close")
    assert operator.info("test", run.uid).is_settled
    assert any(b"secret" in value for value in stored_keys(hive, run).values()) == (end == "close")
    with join(hive) as successor:
        assert successor.shared("session").journal("chat").resume().state == 1


def test_retention_spares_what_a_shared_journal_needs_to_resume(hive, operator):
    with join(hive) as memory:
        write(memory.journal("notes"), 1)
        memory.flush()
        write(chat := memory.shared("session").journal("chat"), 1, 2)
        memory.flush()
        chat.transcript.append(Event("since the last state"))
    operator.close("test", memory.run.uid)

    first, second = (operator.retain("test", since=SOON, shared=each) for each in (False, True))
    assert (first.erased, first.holds[0].kind) == (1, "shared")
    assert (second.erased, second.held_back, second.holds[0].kind) == (2, 1, "journal")
    with join(hive) as successor:
        chat = successor.shared("session").journal("chat")
        assert chat.resume().events == chat.transcript.read() != []
