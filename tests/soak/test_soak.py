"""The soak, short and seeded; and the proof that it notices a broken build."""

import sys

import pytest

from tests.soak.plan import Plan
from tests.soak.soak import soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and setpriv")


def test_every_promise_holds_through_every_fault(tmp_path):
    report = soak(Plan(runs=12, seconds=4, seed=1), tmp_path)

    assert not report.violations, str(report)


def test_broken_fences_are_caught(tmp_path):
    only = "freeze_cell", "write_as_a_replaced_attempt", "revoke_an_attempt"

    report = soak(Plan(runs=8, seconds=0, seed=1, only=only, flaw="fences"), tmp_path)

    expected = {"stale commit", "step lost", "late write", "read after revoke"}
    assert expected <= {each.kind for each in report.violations}, str(report)


def test_calls_that_run_again_are_caught(tmp_path):
    only = ("replace_running_attempts",)

    report = soak(Plan(runs=8, seconds=0, seed=1, only=only, flaw="calls"), tmp_path)

    assert "call ran again" in {each.kind for each in report.violations}, str(report)
