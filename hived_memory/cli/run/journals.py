"""The commands that find Runs and read their journals."""

from typing import Any

import click

from hived_memory.cli import output
from hived_memory.cli.run import arguments, views
from hived_memory.cli.run.arguments import step_or_ref, uid_and_rest
from hived_memory.cli.run.console import Console, with_console
from hived_memory.errors import NotFoundError
from hived_memory.types import STATUSES

commands = click.Group()


@commands.command("list")
@click.option("--status", type=click.Choice(STATUSES), help="Only these.")
@click.option("--agent", metavar="NAME", help="Only this Agent's.")
@click.option("--idle", type=arguments.duration, help="Only open ones with no commit for so long.")
@with_console
def list_(console: Console, status: str | None, agent: str | None, idle: float | None) -> None:
    """List a Colony's Runs, the latest written first."""
    listed = console.operator.runs(console.colony, status=status, agent=agent, idle=idle)
    lack = "matches" if agent or idle else f"is {status}" if status else "has a journal or a kv key"
    console.print(listed, lambda it: views.runs(it, lack=lack))


@commands.command()
@arguments.uid
@with_console
def show(console: Console, uid: str) -> None:
    """Show a Run's attempts, step, sizes and outbox."""
    console.print(console.operator.show(console.colony, uid), views.details)


@commands.command()
@arguments.optional_uid
@arguments.scope
@arguments.prefix
@with_console
def journals(console: Console, **which: Any) -> None:
    """List the named journals of a Run or a shared scope."""
    console.print(console.operator.journals(console.colony, **which), views.journals)


@commands.command()
@arguments.optional_uid
@arguments.scope
@arguments.journal
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the Run is closed.")
@click.option("--wait", is_flag=True, help="Follow a Run that has not started yet.")
@arguments.selection
@with_console
def transcript(
    console: Console, follow: bool, wait: bool, after: int, last: int | None, **which: Any
) -> None:
    """Print a Run's events, one to a line."""
    operator, colony, uid = console.operator, console.colony, which["uid"]
    types = which.pop("types") or None
    newest, entries = [], []
    try:
        if follow or wait:  # Read first, so that following goes on from what was printed.
            newest = operator.transcript(colony, last=1, **which)
        entries = operator.transcript(colony, after=after, last=last, types=types, **which)
        if uid and not entries:
            run = operator.info(colony, uid)
            if run.status == "purged" or run.is_partly_purged:
                console.remark(f"Run {output.text(uid)} was purged, so its events are gone.")
    except NotFoundError:
        if not wait:
            raise
    console.print_entries(entries)
    if follow or wait:
        after = max([after, *(entry.seq for entry in newest + entries)])
        follower = console.patient_operator.follow
        console.print_entries(follower(colony, after=after, types=types, missing_ok=True, **which))


@commands.command()
@arguments.optional_uid
@arguments.scope
@arguments.journal
@with_console
def checkpoints(console: Console, **which: Any) -> None:
    """List the steps that a Run has committed."""
    console.print(console.operator.checkpoints(console.colony, **which), views.checkpoints)


@commands.command()
@click.argument("words", nargs=-1, metavar="[UID] [STEP]")
@arguments.scope
@arguments.journal
@with_console
def state(console: Console, words: tuple[str, ...], **which: Any) -> None:
    """Print a Run's state at a step or ref, or its latest."""
    uid, steps = uid_and_rest(words, which["scope"], "at most one step")
    checkpoint = console.operator.state(console.colony, uid, *map(step_or_ref, steps), **which)
    console.print(checkpoint, lambda it: click.echo(output.value(it.state, indent=2)))


@commands.command()
@click.argument("words", nargs=-1, metavar="[UID] BEFORE [AFTER]")
@arguments.scope
@arguments.journal
@with_console
def diff(console: Console, words: tuple[str, ...], **which: Any) -> None:
    """Show how the state changed between two steps.

    Each is a step or a ref. AFTER is the latest by default.
    """
    uid, steps = uid_and_rest(words, which["scope"], "one or two steps", least=1)
    changes = console.operator.diff(console.colony, uid, *map(step_or_ref, steps), **which)
    console.print(changes, views.changes)
