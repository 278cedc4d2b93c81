"""The soak, short and seeded; and the proof that it notices a broken build."""

import sys

import pytest

from tests.soak.plan import Plan
from tests.soak.soak import soak

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and setpriv"),
    pytest.mark.timeout(900),  # A soak keeps its own time, and says what it was waiting for.
]


def test_every_promise_holds_through_every_fault(tmp_path):
    report = soak(Plan(runs=12, seconds=2, seed=1), tmp_path)

    assert not report.violations, str(report)


@pytest.mark.parametrize(
    ("flaw", "faults", "expected"),
    [
        (
            "fences",
            ("freeze_cell", "write_as_a_replaced_attempt", "revoke_an_attempt"),
            {"stale commit", "step lost", "late write", "read after revoke"},
        ),
        ("calls", ("replace_running_attempts",), {"call ran again"}),
    ],
    ids=["fences", "calls"],
)
def test_a_broken_build_is_caught(tmp_path, flaw, faults, expected):
    """Where the faults land decides what harm a flaw does, so it may take another soak."""
    found = set()
    for seed in range(1, 6):
        plan = Plan(runs=6, cells=2, guards=(1,), seconds=0, seed=seed, only=faults, flaw=flaw)
        (folder := tmp_path / str(seed)).mkdir()
        report = soak(plan, folder)
        found |= {each.kind for each in report.violations}
        if expected <= found:
            break

    assert expected <= found, str(report)
