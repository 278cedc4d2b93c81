"""The soak, short and seeded; and the proof that it notices a broken fence."""

import sys

import pytest

from tests.soak.plan import Plan
from tests.soak.soak import soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and setpriv")


def test_every_promise_holds_through_every_fault(tmp_path):
    report = soak(Plan(runs=12, seconds=4, seed=1), tmp_path)

    assert not report.violations, str(report)


def test_a_broken_fence_is_caught(tmp_path):
    plan = Plan(
        runs=8, seconds=0, seed=1, only=("freeze_cell",), cell_module="tests.soak.unfenced_cell"
    )

    report = soak(plan, tmp_path)

    assert {"stale commit", "step lost"} <= {each.kind for each in report.violations}, str(report)
