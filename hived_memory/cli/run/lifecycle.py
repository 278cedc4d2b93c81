"""The commands that copy Runs, and those that end them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import click

from hived_memory.cli import output
from hived_memory.cli.run import arguments, views
from hived_memory.cli.run.console import Console, with_console
from hived_memory.errors import NotFoundError
from hived_memory.types import OUTCOMES

commands = click.Group()

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
_IF_UNWRITTEN = "If it has not written yet, pass --missing-ok"


@commands.command()
@arguments.uid
@click.argument("new_uid")
@click.option("--step", type=arguments.step_or_ref, help="By default, the latest.")
@with_console
def fork(console: Console, **given: Any) -> None:
    """Start a new Run from a step of another."""
    console.print(console.operator.fork(console.colony, **given), views.run)


@commands.command()
@arguments.uid
@_file
@with_console
def export(console: Console, uid: str, file: Path) -> None:
    """Write a Run's private memory to a file."""
    console.print(console.operator.export(console.colony, uid, file), views.exported)


@commands.command()
@_file
@click.option("--uid", metavar="UID", help="By default, the uid that the Run had.")
@with_console
def restore(console: Console, file: Path, uid: str | None) -> None:
    """Load an export as a new Run.

    It never overwrites a Run. If it fails, run it again.
    """
    console.print(console.operator.restore(console.colony, file, uid=uid), views.run)


@commands.command()
@arguments.uid
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Only this one and those before it."
)
@arguments.missing_ok
@with_console
def revoke(console: Console, uid: str, attempt: int | None, missing_ok: bool) -> None:
    """Refuse a Run's tokens, for reading too.

    Without --attempt that covers all attempts, later ones included, and cannot be undone.
    """
    with _suggesting(_IF_UNWRITTEN):
        revoked = console.operator.revoke(console.colony, uid, attempt, missing_ok=missing_ok)
    console.print(revoked, lambda it: views.revoked(it, attempt or "all"))


@commands.command()
@arguments.uid
@click.option("--outcome", type=click.Choice(OUTCOMES), help="How the Run ended.")
@arguments.missing_ok
@with_console
def close(console: Console, **given: Any) -> None:
    """Fence a Run for good, and ship its outbox.

    No attempt can resume it or write afterwards. Its memory stays readable.
    """
    with _suggesting(_IF_UNWRITTEN):
        console.print(console.operator.close(console.colony, **given), views.run)


@commands.command()
@arguments.uid
@click.option("--thorough", is_flag=True, help="Look through all of the Colony's events.")
@_yes
@with_console
def purge(console: Console, uid: str, thorough: bool, yes: bool) -> None:
    """Close a Run and erase its memory.

    Says what mindD could not erase. It is safe to repeat.
    """
    try:
        with _suggesting("If release 0.1.0 stored only logs for it, pass --thorough"):
            summary = views.summary(console.operator.info(console.colony, uid))
    except NotFoundError:
        if not thorough:
            raise
        summary = f"Only a look through the Colony's events can find Run {output.text(uid)}."
    if not yes:
        console.confirm(f"{summary} Erase its memory for good?")
    console.print(console.operator.purge(console.colony, uid, thorough=thorough), views.purged)


def _ago(text: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=arguments.duration(text))
    except OverflowError:
        raise click.BadParameter("reaches back past the year 1") from None


@commands.command()
@click.option("--keep", type=_ago, metavar="DURATION", required=True, help="Such as 30d or 12h.")
@click.option("--shared", is_flag=True, help="Also erase old events of shared logs and mailboxes.")
@click.option("--foreign", is_flag=True, help="Also erase old events of other mindD clients.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@_yes
@with_console
def retain(console: Console, keep: datetime, dry_run: bool, yes: bool, **whose: bool) -> None:
    """Erase the old transcripts and logs of closed Runs.

    mindD erases a Colony's events oldest first, so this stops at the first that must stay, such
    as an open Run's. It then says why, and exits with 1.
    """
    must_ask = not (dry_run or yes)
    report = console.operator.retain(
        console.colony, since=keep, dry_run=dry_run or must_ask, **whose
    )
    if report.erased and must_ask:
        events = output.counted(report.erased, "event")
        console.confirm(f"Erase {events} from before {output.time(keep)} for good?")
        report = console.operator.retain(console.colony, since=keep, **whose)
    console.print(report, partial(views.retained, dry_run=dry_run))
    if report.holds:
        raise click.exceptions.Exit(output.EXIT_REFUSED)


@contextmanager
def _suggesting(way_out: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise NotFoundError(f"{error}. {way_out}") from None
