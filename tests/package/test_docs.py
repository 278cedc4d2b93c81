"""The docs' Python blocks and the examples run, and the docs' links lead somewhere."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(path):
    return path.name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_a_pages_python_runs(page, hive, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable, value in hive.environment.items():
        monkeypatch.setenv(variable, value)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], str(page), "exec"), namespace)
    for function_name, function in namespace.copy().items():
        if function_name.startswith("test_"):
            assert list(inspect.signature(function).parameters) == ["hive"]
            function(hive)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_links_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text()))
    for target, anchor in links:
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("drone", {"paid 17, paid 23": 1}),
        ("shared_plan", {"inspector heard from harvester": 1, "brood frames": 1, "capped": 1}),
        ("transcript_writer", {"message": 3, "words": 3}),
    ],
)
def test_an_example_runs(example, printed, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert {text: output.count(text) for text in printed} == printed
