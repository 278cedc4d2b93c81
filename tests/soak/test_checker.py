"""The checker names each kind of damage that a sound product never shows it."""

from dataclasses import replace

import pytest

from hived_memory import Run
from tests.soak.checker import RunLedger, check_answers, check_stored
from tests.soak.ledger import Acknowledged, Resumed, Sent, Snooped, digest
from tests.soak.stored import Stored

RECORDS = [
    Resumed("r", 1, 1, 0, None, 0, digest(None), []),
    Sent("r", 1, 2, "first", None, 1, "one", ["a", "b"]),
    Acknowledged("r", 1, 3, "first", "ref"),
    Resumed("r", 2, 5, 4, "first", 1, "one", []),
    Sent("r", 2, 6, "second", "first", 2, "two", ["c"]),
    Acknowledged("r", 2, 7, "second", "ref"),
]
STORED = Stored("second", [1, 2], {2: "two"}, [(1, 1, "a"), (2, 1, "b"), (3, 2, "c")], {"r"})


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
        ("seen across Runs", {"more": [Snooped("r", 2, 8, {"get": ["run/other/kv/secret"]})]}),
    ],
)
def test_damage_is_named(kind, damage):
    assert kind in verdict(**damage)
