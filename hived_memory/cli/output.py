"""Printing for people and for programs. Whatever a user wrote is printed as text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import click
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

lazy from hived_memory.codec import tagging

EXIT_REFUSED = 1
EXIT_TRY_AGAIN = 75  # EX_TEMPFAIL in sysexits.h
EXIT_BROKEN_PIPE = 141  # As if killed by SIGPIPE


def plain(data: Any) -> Any:
    return tagging.for_display(data)


def text(words: str) -> str:
    """One line with nothing that a terminal would act on: the rest is escaped as in JSON."""
    if words.isprintable():
        return words
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in words)


def print_json(value: Any, *, indent: int | None = 2) -> None:
    click.echo(json.dumps(plain(value), indent=indent))


def value(data: Any, *, indent: int | None = None) -> str:
    """JSON for people, who would rather read é than its escape."""
    lines = json.dumps(plain(data), indent=indent, ensure_ascii=False).split("\n")
    return "\n".join(map(text, lines))


def time(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z" if moment else "-"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns that are never cut or wrapped, so a uid can be copied and a line can be grepped."""
    table = [headings, *([text(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*table, strict=True)]
    first, *rest = (
        "".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in table
    )
    click.echo("\n".join([click.style(first, bold=True), *rest]))


@contextmanager
def progress() -> Iterator[Callable[[str, int], None]]:
    """A spinner and a count on stderr, if that is a terminal. It is gone after the block."""
    if not sys.stderr.isatty():
        yield lambda what, count: None
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    terminal = Console(stderr=True)
    with Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as spinner:
        task = spinner.add_task("working")
        yield lambda what, count: spinner.update(task, description=f"{count:,} {what}")
