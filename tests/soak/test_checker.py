"""The checker names each kind of damage that a sound product never shows it."""

from dataclasses import replace

import pytest

from hived_memory import Run
from tests.soak.checker import RunLedger, check_answers, check_conversation, check_stored
from tests.soak.ledger import Acknowledged, Ran, Resumed, Returned, Said, Sent, Snooped, digest
from tests.soak.stored import Stored

RECORDS = [
    Resumed("r", 1, 1, 0, None, 0, digest(None), []),
    Sent("r", 1, 2, "first", None, 1, "one", ["a", "b"]),
    Acknowledged("r", 1, 3, "first", "ref"),
    Resumed("r", 2, 5, 4, "first", 1, "one", []),
    Sent("r", 2, 6, "second", "first", 2, "two", ["c"]),
    Acknowledged("r", 2, 7, "second", "ref"),
    Ran("r", 1, 3, 0, "pay", "unrecorded", "key"),
    Ran("r", 2, 7, 0, "pay", "recorded", "key"),
    Returned("r", 2, 8, 0, "pay", "recorded"),
]
EVENTS = [(1, 1, "a"), (2, 1, "b"), (3, 2, "c")]
STORED = Stored("second", [1, 2], {2: "two"}, EVENTS, {"r"}, [(0, "pay", "recorded")])
MAILS = [Ran("r", attempt, 9, 0, "mail", f"mail {attempt}", "other") for attempt in (1, 2)]


def verdict(more=(), on_wire="abc", **stored):
    ledger = RunLedger(Run("colony", "agent", "r", 2), [*RECORDS, *more])
    found = [*check_answers(ledger), *check_stored(ledger, replace(STORED, **stored), [*on_wire])]
    return {each.kind for each in found}


def test_a_sound_run_passes():
    assert not verdict()


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("event missing", {"on_wire": "ac"}),
        ("event doubled", {"on_wire": "abbc"}),
        ("events out of order", {"on_wire": "bac"}),
        ("event never committed", {"on_wire": "abcd"}),
        ("event missing", {"events": STORED.events[:2]}),
        ("event misnumbered", {"events": [*STORED.events[:2], (3, 1, "c")]}),
        ("step lost", {"last_write": "first"}),
        ("step lost", {"steps": [2]}),
        ("step lost", {"more": [Resumed("r", 2, 9, 8, "first", 1, "one", [])]}),
        ("wrong state", {"states": {2: "one"}}),
        ("wrong state", {"more": [Resumed("r", 2, 9, 8, "second", 2, "one", [])]}),
        ("stale resume", {"more": [Resumed("r", 1, 9, 8, "second", 2, "two", [])]}),
        (
            "stale commit",
            {"more": [Sent("r", 1, 8, "late", "second", 3, "x", [])], "last_write": "late"},
        ),
        ("call ran again", {"more": [Ran("r", 2, 9, 0, "pay", "again", "key")]}),
        ("call ran again", {"more": MAILS}),
        ("result lost", {"receipts": []}),
        ("wrong idempotency key", {"more": [Ran("r", 2, 9, 1, "pay", "next", "key")]}),
        ("seen across Runs", {"more": [Snooped("r", 2, 8, {"get": ["run/other/kv/secret"]})]}),
    ],
)
def test_damage_is_named(kind, damage):
    assert kind in verdict(**damage)


@pytest.mark.parametrize(
    ("kinds", "state", "lines"),
    [
        (set(), "b", [("a", 1, None, "r"), ("b", 2, "a", "other")]),
        ({"line lost"}, "b", [("a", 1, None, "r"), ("b", 2, None, "other")]),
        ({"line lost"}, "b", [("b", 1, None, "other")]),
        ({"line lost"}, "a", [("a", 1, None, "other")]),
        ({"wrong state"}, "a", [("a", 1, None, "r"), ("b", 2, "a", "other")]),
    ],
)
def test_damage_to_a_shared_journal_is_named(kinds, state, lines):
    ledger = RunLedger(Run("colony", "agent", "r", session="chat"), [Said("r", 1, 1, "a", 1)])
    assert {each.kind for each in check_conversation([ledger], state, lines)} == kinds
