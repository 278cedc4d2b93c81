"""Printing for people and for programs. Whatever a user wrote is printed as text."""

import base64
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import click

_LONGEST_INT_BITS = 10_000  # Python refuses to write much longer ones in decimal.


def text(words: str) -> str:
    """One line with nothing that a terminal would act on: the rest is escaped as in JSON."""
    if words.isprintable():
        return words
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in words)


def plain(value: Any) -> Any:
    """Results and states as JSON data. What JSON has no form for is tagged, as {"$bytes": ...}."""
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, int) and value.bit_length() > _LONGEST_INT_BITS:
        return {"$int": hex(value)}
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, set | frozenset):
        return {"$set": sorted(map(plain, value), key=repr)}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return dict(zip(value, map(plain, value.values()), strict=True))
        return {"$map": list(map(plain, value.items()))}
    if isinstance(value, list | tuple):
        return plain(value._asdict()) if hasattr(value, "_asdict") else list(map(plain, value))
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return value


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
    from rich.cells import cell_len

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
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as spinner:
        task = spinner.add_task("working")
        yield lambda what, count: spinner.update(task, description=f"{count:,} {what}")
