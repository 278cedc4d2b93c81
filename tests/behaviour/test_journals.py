import pytest

from hived_memory import (
    ConflictError,
    Event,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    StaleAttemptError,
    UsageError,
)

NAMES = sorted(["notes", "notes/2", "no_%\\\0", "Notes é", "no" * 500])


def test_named_journals_are_apart(memory):
    with pytest.raises(UsageError, match=r"resume\(\).*'notes'"):
        memory.journal("notes").commit(1)
    with pytest.raises(InvalidInputError, match="journal's name"):
        memory.journal("")
    for name in NAMES:
        memory.journal(name).resume()
        memory.journal(name).commit(name, [Event("e", name)])
    memory.flush()

    assert memory.resume().state is None
    for name in NAMES:
        journal = memory.journal(name)
        assert (journal.resume().state, journal.transcript.read()[0].payload) == (name, name)
    for prefix in ("", "no", "no_", "nono", "no" * 100, "x"):
        assert memory.journal_names(prefix=prefix) == [n for n in NAMES if n.startswith(prefix)]
    assert memory.kv.list() == []


def test_a_deleted_name_starts_afresh(memory):
    notes = memory.journal("notes")
    assert not notes.delete()
    notes.resume()
    old_ref = notes.commit("old", [Event("e", "old")])
    notes.call("k", lambda: "old")
    memory.flush()
    assert (notes.delete(), notes.delete(), memory.journal_names()) == (True, False, [])

    assert (notes.transcript.read(), notes.checkpoints.list()) == ([], [])
    assert (notes.resume().step, memory.journal_names()) == (0, ["notes"])
    notes.commit("new", [Event("e", "new")])
    assert notes.call("k", lambda: "new") == "new"
    memory.flush()
    assert [entry.payload for entry in notes.transcript.read()] == ["new", "new"]
    with pytest.raises(NotFoundError):
        notes.checkpoints.load(old_ref)


def test_a_shared_journal_passes_between_runs_and_keeps_its_authors(team):
    (first, first_run), (second, second_run) = team("planner"), team("coder")
    reader = team(access="read")[0].journal("chat")
    first.journal("chat").resume()
    first.journal("chat").commit(1, [Event("said", "plan")])
    assert second.journal("chat").resume().state == 1
    second.journal("chat").commit(2, [Event("said", "code")])

    for _ in range(2):
        with pytest.raises(ConflictError, match=r"another writer.*resume\(\)"):
            first.journal("chat").commit(3)
    first.kv.put("still", b"works")
    assert first.journal("chat").resume().state == 2
    assert [tuple(entry.author) for entry in reader.transcript.read()] == [
        ("planner", first_run.uid),
        ("coder", second_run.uid),
    ]
    assert not hasattr(reader, "call")
    for write in (reader.resume, reader.delete):
        with pytest.raises(PermissionDeniedError):
            write()


def test_resuming_any_journal_fences_the_attempts_before(hive, open_memory):
    run = hive.run(session="chat-7")

    def attempt(number):
        return open_memory(hive.grant(run, attempt=number, shared={"session": "write"}))

    old = attempt(1)
    old.resume()
    old.journal("notes").resume()
    old.commit("a named resume leaves the Run's own writer be")
    attempt(2).journal("other").resume()

    for write in (
        lambda: old.commit("late"),
        attempt(1).journal("notes").resume,
        attempt(1).journal("notes").delete,
        attempt(1).journal("new").resume,
        attempt(1).shared("session").journal("chat").resume,
    ):
        with pytest.raises(StaleAttemptError, match="attempt 2"):
            write()
    assert old.journal_names() == ["notes", "other"]
