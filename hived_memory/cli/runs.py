"""`hived-memory run`: the commands that read journals, and those that end Runs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import click

from hived_memory import durations
from hived_memory.cli import EXIT_REFUSED, run_blocks, run_copies
from hived_memory.cli.run_console import (
    Console,
    common,
    run,
    scope_option,
    selection,
    step_or_ref,
    uid_and_rest,
    uid_argument,
)
from hived_memory.errors import NotFoundError
from hived_memory.types import Outcome, Status

__all__ = ["run", "run_blocks", "run_copies"]  # Importing these adds their commands.

_any_uid = click.argument("uid", required=False)
_journal = click.option("--journal", "-j", metavar="NAME", help="This named journal.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
_missing_ok = click.option(
    "--missing-ok", is_flag=True, help="Fence it even if it has not written yet."
)
_IF_UNWRITTEN = "If it has not written yet, pass --missing-ok"


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else durations.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _ago(context: click.Context, parameter: click.Parameter, text: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=_duration(context, parameter, text) or 0)
    except OverflowError:
        raise click.BadParameter("reaches back past the year 1") from None


@run.command("list")
@click.option(
    "--status", type=click.Choice([*get_args(Status), *get_args(Outcome)]), help="Only these."
)
@click.option("--agent", metavar="NAME", help="Only this Agent's.")
@click.option(
    "--idle",
    metavar="DURATION",
    callback=_duration,
    help="Only open ones with no commit for this long.",
)
@common
def list_(status: str | None, agent: str | None, idle: float | None, **given: Any) -> None:
    """List a Colony's Runs, the latest written first."""
    console = Console(**given)
    with console.working() as operator:
        listed = operator.runs(console.colony, status=status, agent=agent, idle=idle)
    lack = "matches" if agent or idle else f"is {status}" if status else "has a journal or a kv key"
    console.print(listed, lambda it: console.views.runs(it, lack=lack))


@run.command()
@uid_argument
@common
def show(uid: str, **given: Any) -> None:
    """Show a Run's attempts, step, sizes and outbox."""
    console = Console(**given)
    with console.working() as operator:
        details = operator.show(console.colony, uid)
    console.print(details, console.views.details)


@run.command()
@_any_uid
@scope_option
@click.option("--prefix", default="", help="Only names that start with this.")
@common
def journals(uid: str | None, scope: str | None, prefix: str, **given: Any) -> None:
    """List the named journals of a Run or a shared scope."""
    console = Console(**given)
    with console.working() as operator:
        listed = operator.journals(console.colony, uid, scope=scope, prefix=prefix)
    console.print(listed, console.views.journals)


@run.command()
@_any_uid
@scope_option
@_journal
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the Run is closed.")
@click.option("--wait", is_flag=True, help="Follow a Run that has not started yet.")
@selection
@common
def transcript(
    uid: str | None,
    follow: bool,
    wait: bool,
    after: int,
    last: int | None,
    types: tuple[str, ...],
    **given: Any,
) -> None:
    """Print a Run's events, one to a line."""
    console = Console(**given)
    entries, read_up_to, purged = [], 0, ""
    try:
        with console.working() as operator:
            if follow or wait:
                newest = operator.transcript(console.colony, uid, last=1, **console.which)
                read_up_to = newest[0].seq if newest else 0
            entries = operator.transcript(
                console.colony, uid, after=after, last=last, types=types or None, **console.which
            )
            if uid and not entries:
                found = operator.info(console.colony, uid)
                if found.status == "purged" or found.is_partly_purged:
                    purged = f"Run {console.output.text(uid)} was purged, so its events are gone."
    except NotFoundError:
        if not wait:
            raise
    if purged:
        click.echo(purged, err=True)
    console.print_entries(entries)
    if follow or wait:
        after = max(after, read_up_to, *(entry.seq for entry in entries[-1:]))
        console.print_entries(
            console.patient_operator().follow(
                console.colony,
                uid,
                after=after,
                types=types or None,
                missing_ok=True,
                **console.which,
            )
        )


@run.command()
@_any_uid
@scope_option
@_journal
@common
def checkpoints(uid: str | None, **given: Any) -> None:
    """List the steps that a Run has committed."""
    console = Console(**given)
    with console.working() as operator:
        listed = operator.checkpoints(console.colony, uid, **console.which)
    console.print(listed, console.views.checkpoints)


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] [STEP]")
@scope_option
@_journal
@common
def state(words: tuple[str, ...], **given: Any) -> None:
    """Print a Run's state at a step or ref, or its latest."""
    uid, steps = uid_and_rest(words, given["scope"], "at most one step")
    console = Console(**given)
    with console.working() as operator:
        checkpoint = operator.state(console.colony, uid, *map(step_or_ref, steps), **console.which)
    console.print(checkpoint, lambda it: click.echo(console.output.value(it.state, indent=2)))


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] BEFORE [AFTER]")
@scope_option
@_journal
@common
def diff(words: tuple[str, ...], **given: Any) -> None:
    """Show how the state changed between two steps.

    Each is a step or a ref. AFTER is the latest by default.
    """
    uid, steps = uid_and_rest(words, given["scope"], "one or two steps", least=1)
    console = Console(**given)
    with console.working() as operator:
        changes = operator.diff(console.colony, uid, *map(step_or_ref, steps), **console.which)
    console.print(changes, console.views.changes)


@run.command()
@uid_argument
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Only this one and those before it."
)
@_missing_ok
@common
def revoke(uid: str, attempt: int | None, missing_ok: bool, **given: Any) -> None:
    """Refuse a Run's tokens, for reading too.

    Without --attempt that covers all attempts, later ones included, and cannot be undone.
    """
    console = Console(**given)
    with _suggesting(_IF_UNWRITTEN), console.working() as operator:
        revoked = operator.revoke(console.colony, uid, attempt, missing_ok=missing_ok)
    console.print(revoked, lambda it: console.views.revoked(it, attempt or "all"))


@run.command()
@uid_argument
@click.option("--outcome", type=click.Choice(get_args(Outcome)), help="How the Run ended.")
@_missing_ok
@common
def close(uid: str, outcome: Outcome | None, missing_ok: bool, **given: Any) -> None:
    """Fence a Run for good, and ship its outbox.

    No attempt can resume it or write afterwards. Its memory stays readable.
    """
    console = Console(**given)
    with _suggesting(_IF_UNWRITTEN), console.working() as operator:
        closed = operator.close(console.colony, uid, outcome=outcome, missing_ok=missing_ok)
    console.print(closed, lambda it: click.echo(console.views.summary(it)))


@run.command()
@uid_argument
@click.option("--thorough", is_flag=True, help="Look through all of the Colony's events.")
@_yes
@common
def purge(uid: str, thorough: bool, yes: bool, **given: Any) -> None:
    """Close a Run and erase its memory.

    Says what mindD could not erase. It is safe to repeat.
    """
    console = Console(**given)
    summary = f"Only a look through the Colony's events can find Run {console.output.text(uid)}."
    with (
        _suggesting("If release 0.1.0 stored only logs for it, pass --thorough"),
        suppress(*[NotFoundError] * thorough),
        console.working() as operator,
    ):
        summary = console.views.summary(operator.info(console.colony, uid))
    if not yes:
        _confirm(f"{summary} Erase its memory for good?")
    with console.working() as operator:
        report = operator.purge(console.colony, uid, thorough=thorough)
    console.print(report, console.views.purged)


@run.command()
@click.option(
    "--keep", "since", metavar="DURATION", required=True, callback=_ago, help="Such as 30d or 12h."
)
@click.option("--shared", is_flag=True, help="Also erase old events of shared logs and mailboxes.")
@click.option("--foreign", is_flag=True, help="Also erase old events of other mindD clients.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@_yes
@common
def retain(
    since: datetime,
    shared: bool,
    foreign: bool,
    dry_run: bool,
    yes: bool,
    **given: Any,
) -> None:
    """Erase the old transcripts and logs of closed Runs.

    mindD erases a Colony's events oldest first, so this stops at the first that must stay, such
    as an open Run's. It then says why, and exits with 1.
    """
    console = Console(**given)

    def cut(*, dry_run: bool) -> Any:
        with console.working() as operator:
            return operator.retain(
                console.colony, since=since, shared=shared, foreign=foreign, dry_run=dry_run
            )

    report = cut(dry_run=dry_run or not yes)
    if report.erased and not (dry_run or yes):
        events = console.output.counted(report.erased, "event")
        _confirm(f"Erase {events} from before {console.output.time(since)} for good?")
        report = cut(dry_run=False)
    console.print(report, lambda it: console.views.retained(it, dry_run=dry_run))
    if report.holds:
        raise click.exceptions.Exit(EXIT_REFUSED)


@contextmanager
def _suggesting(way_out: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise NotFoundError(f"{error}. {way_out}") from None


def _confirm(question: str) -> None:
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise click.ClickException("nothing was erased; answer y, or pass --yes") from None
