"""`hived-memory run ...`"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hived_memory import durations
from hived_memory.cli import EXIT_REFUSED, options
from hived_memory.errors import NotFoundError

if TYPE_CHECKING:
    from hived_memory.keeper.operator import Operator, Which

T = TypeVar("T")

_RETRY_FOR = 2.0  # Somebody is waiting, and the exit code tells a script to try again.
_STATUSES = ("open", "closed", "purged", "damaged", "unreadable")

_uid = click.argument("uid")
_any_uid = click.argument("uid", required=False)
_scope = click.option(
    "--scope", metavar="SCOPE", help="In place of UID: session/NAME, agent/NAME or colony/NAME."
)
_journal = click.option("--journal", "-j", metavar="NAME", help="This named journal.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


@click.group()
def run() -> None:
    """Read, close and purge Runs. UID is a Run's metadata.uid."""
    if isinstance(sys.stdout, TextIOWrapper):  # Users' text may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")


def _common(command: options.Command) -> options.Command:
    colony = click.option(
        "--colony",
        "-c",
        metavar="NAME",
        required=True,
        envvar="HIVED_MEMORY_COLONY",
        help="[env: HIVED_MEMORY_COLONY]",
    )
    return colony(options.as_json(options.settings(command)))


class _Console:
    """One command's Operator, and how its results are printed."""

    def __init__(
        self, as_json: bool, scope: str | None = None, journal: str | None = None, **settings: Any
    ) -> None:
        from hived_memory.cli import output, run_views
        from hived_memory.keeper.issuer import Issuer

        self.output, self.views = output, run_views
        self.as_json = as_json
        self.which: Which = {"scope": scope, "journal": journal}
        self._issuer = Issuer(**settings)

    @contextmanager
    def working(self) -> Iterator["Operator"]:
        """Shows progress, so nothing may be printed inside it."""
        from hived_memory.keeper.operator import Operator

        with self.output.progress() as progress:
            yield Operator(self._issuer, progress=progress, retry_for=_RETRY_FOR)

    def patient_operator(self) -> "Operator":
        from hived_memory.keeper.operator import Operator

        return Operator(self._issuer)

    def print(self, result: T, view: Callable[[T], None]) -> None:
        (self.output.print_json if self.as_json else view)(result)


def _uid_and_steps(
    words: tuple[str, ...], scope: str | None, *, least: int
) -> tuple[str | None, list[int | str]]:
    """With --scope there is no UID. After `least` steps or refs, one more may follow."""
    uid, steps = (None, words) if scope or not words else (words[0], words[1:])
    if not (uid or scope) or not least <= len(steps) <= least + 1:
        raise click.UsageError(f"give a UID or --scope, and then {least} or {least + 1} steps")
    return uid, [int(step) if re.fullmatch("[0-9]{1,19}", step.strip()) else step for step in steps]


def _ago(_: click.Context, __: click.Parameter, text: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=durations.parse(text))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    except OverflowError:
        raise click.BadParameter("reaches back past the year 1") from None


@run.command("list")
@click.option("--status", type=click.Choice(_STATUSES), help="Only these.")
@_common
def list_(colony: str, status: str | None, **given: Any) -> None:
    """List a Colony's Runs, the latest written first."""
    console = _Console(**given)
    with console.working() as operator:
        listed = [each for each in operator.runs(colony) if status in (None, each.status)]
    console.print(listed, lambda it: console.views.runs(it, status=status))


@run.command()
@_uid
@_common
def show(colony: str, uid: str, **given: Any) -> None:
    """Show a Run's attempts, step, sizes and outbox."""
    console = _Console(**given)
    with console.working() as operator:
        details = operator.show(colony, uid)
    console.print(details, console.views.details)


@run.command()
@_any_uid
@_scope
@click.option("--prefix", default="", help="Only names that start with this.")
@_common
def journals(colony: str, uid: str | None, scope: str | None, prefix: str, **given: Any) -> None:
    """List the named journals of a Run or a shared scope."""
    console = _Console(**given)
    with console.working() as operator:
        listed = operator.journals(colony, uid, scope=scope, prefix=prefix)
    console.print(listed, console.views.journals)


@run.command()
@_any_uid
@_scope
@_journal
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the Run is closed.")
@click.option("--wait", is_flag=True, help="Follow a Run that has not started yet.")
@click.option(
    "--after",
    type=click.IntRange(min=0),
    default=0,
    metavar="SEQ",
    help="Only events after this one.",
)
@click.option("--last", "-n", type=click.IntRange(min=0), metavar="N", help="Only the latest N.")
@click.option("--type", "types", metavar="TYPE", multiple=True, help="Only this; repeatable.")
@_common
def transcript(
    colony: str,
    uid: str | None,
    follow: bool,
    wait: bool,
    after: int,
    last: int | None,
    types: tuple[str, ...],
    **given: Any,
) -> None:
    """Print a Run's events, one to a line."""
    console = _Console(**given)
    entries, read_up_to, purged = [], 0, ""
    try:
        with console.working() as operator:
            if follow or wait:
                newest = operator.transcript(colony, uid, last=1, **console.which)
                read_up_to = newest[0].seq if newest else 0
            entries = operator.transcript(
                colony, uid, after=after, last=last, types=types or None, **console.which
            )
            if uid and not entries and operator.info(colony, uid).status == "purged":
                purged = f"Run {console.output.text(uid)} was purged, so its events are gone."
    except NotFoundError:
        if not wait:
            raise
    if purged:
        click.echo(purged, err=True)

    def print_entry(entry: Any) -> None:
        if console.as_json:
            console.output.print_json(entry, indent=None)
        else:
            console.views.entry(entry)

    for entry in entries:
        print_entry(entry)
    if follow or wait:
        after = max(after, read_up_to, *(entry.seq for entry in entries[-1:]))
        for entry in console.patient_operator().follow(
            colony, uid, after=after, types=types or None, missing_ok=True, **console.which
        ):
            print_entry(entry)


@run.command()
@_any_uid
@_scope
@_journal
@_common
def checkpoints(colony: str, uid: str | None, **given: Any) -> None:
    """List the steps that a Run has committed."""
    console = _Console(**given)
    with console.working() as operator:
        listed = operator.checkpoints(colony, uid, **console.which)
    console.print(listed, console.views.checkpoints)


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] [STEP]")
@_scope
@_journal
@_common
def state(colony: str, words: tuple[str, ...], **given: Any) -> None:
    """Print a Run's state at a step or ref, or its latest."""
    uid, steps = _uid_and_steps(words, given["scope"], least=0)
    console = _Console(**given)
    with console.working() as operator:
        checkpoint = operator.state(colony, uid, *steps, **console.which)
    console.print(checkpoint, lambda it: click.echo(console.output.value(it.state, indent=2)))


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] BEFORE [AFTER]")
@_scope
@_journal
@_common
def diff(colony: str, words: tuple[str, ...], **given: Any) -> None:
    """Show how the state changed between two steps.

    Each is a step or a ref. AFTER is the latest by default.
    """
    uid, steps = _uid_and_steps(words, given["scope"], least=1)
    console = _Console(**given)
    with console.working() as operator:
        changes = operator.diff(colony, uid, *steps, **console.which)
    console.print(changes, console.views.changes)


@run.command()
@_uid
@click.option("--missing-ok", is_flag=True, help="Fence it even if it has not written yet.")
@_common
def close(colony: str, uid: str, missing_ok: bool, **given: Any) -> None:
    """Fence a Run for good, and ship its outbox.

    No attempt can resume it or commit afterwards. Its memory stays readable.
    """
    console = _Console(**given)
    try:
        with console.working() as operator:
            closed = operator.close(colony, uid, missing_ok=missing_ok)
    except NotFoundError as error:
        raise NotFoundError(f"{error}. If it has not written yet, pass --missing-ok") from None
    console.print(closed, lambda it: click.echo(console.views.summary(it)))


@run.command()
@_uid
@_yes
@_common
def purge(colony: str, uid: str, yes: bool, **given: Any) -> None:
    """Close a Run and erase its memory.

    Says what mindD could not erase. It is safe to repeat.
    """
    console = _Console(**given)
    with console.working() as operator:
        found = operator.info(colony, uid)
    if not yes:
        _confirm(f"{console.views.summary(found)} Erase its memory for good?")
    with console.working() as operator:
        report = operator.purge(colony, uid)
    was_open = found.status in ("open", "damaged")
    console.print(report, lambda it: console.views.purged(it, was_open=was_open))


@run.command()
@click.option(
    "--keep", "since", metavar="DURATION", required=True, callback=_ago, help="Such as 30d or 12h."
)
@click.option("--shared", is_flag=True, help="Also erase old events of shared logs and mailboxes.")
@click.option("--foreign", is_flag=True, help="Also erase old events of other mindD clients.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@_yes
@_common
def retain(
    colony: str,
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
    console = _Console(**given)

    def cut(*, dry_run: bool) -> Any:
        with console.working() as operator:
            return operator.retain(
                colony, since=since, shared=shared, foreign=foreign, dry_run=dry_run
            )

    report = cut(dry_run=dry_run or not yes)
    if report.erased and not (dry_run or yes):
        events = console.output.counted(report.erased, "event")
        _confirm(f"Erase {events} from before {console.output.time(since)} for good?")
        report = cut(dry_run=False)
    console.print(report, lambda it: console.views.retained(it, dry_run=dry_run))
    if report.holds:
        raise click.exceptions.Exit(EXIT_REFUSED)


def _confirm(question: str) -> None:
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise click.ClickException("nothing was erased; answer y, or pass --yes") from None
