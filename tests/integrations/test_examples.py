import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAID_ONCE = ["paying 17", "paying 23", "Both are paid."]


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("pydantic_ai_agent", PAID_ONCE),
        ("openai_agent", [*PAID_ONCE, "has 6 items"]),
        ("mcp_client", ["clover by the mill"]),
    ],
)
def test_an_example_runs(example, printed, capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    runpy.run_path(f"examples/{example}.py", run_name="__main__")
    output = capfd.readouterr().out
    assert [output.count(text) for text in printed] == [1] * len(printed)
