"""`hived-memory run fork`, `export` and `restore`."""

from pathlib import Path
from typing import Any

import click

from hived_memory.cli.run_console import Console, common, run, step_or_ref, uid_argument

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@run.command()
@uid_argument
@click.argument("new_uid")
@click.option("--step", type=step_or_ref, metavar="STEP", help="Or a ref. By default, the latest.")
@common
def fork(uid: str, new_uid: str, step: int | str | None, **given: Any) -> None:
    """Start a new Run from a step of another."""
    console = Console(**given)
    with console.working() as operator:
        forked = operator.fork(console.colony, uid, new_uid, step=step)
    console.print(forked, lambda it: click.echo(console.views.summary(it)))


@run.command()
@uid_argument
@_file
@common
def export(uid: str, file: Path, **given: Any) -> None:
    """Write a Run's private memory to a file."""
    console = Console(**given)
    with console.working() as operator:
        exported = operator.export(console.colony, uid, file)
    console.print(exported, console.views.exported)


@run.command()
@_file
@click.option("--uid", metavar="UID", help="By default, the uid that the Run had.")
@common
def restore(file: Path, uid: str | None, **given: Any) -> None:
    """Load an export as a new Run.

    It never overwrites a Run. If it fails, run it again.
    """
    console = Console(**given)
    with console.working() as operator:
        restored = operator.restore(console.colony, file, uid=uid)
    console.print(restored, lambda it: click.echo(console.views.summary(it)))
