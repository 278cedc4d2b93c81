"""`hived-memory run kv`, `log`, `mail`, `artifacts` and `send`."""

import shutil
import sys
from typing import Any

import click

from hived_memory.cli.run_console import (
    Console,
    common,
    run,
    scope_option,
    selection,
    uid_and_rest,
    uid_argument,
)
from hived_memory.errors import NotFoundError

_prefix = click.option("--prefix", default="", help="List only what starts with this.")


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] [KEY]")
@scope_option
@_prefix
@common
def kv(words: tuple[str, ...], prefix: str, **given: Any) -> None:
    """List kv keys, or print one's value."""
    uid, keys = uid_and_rest(words, given["scope"], "at most one key")
    console = Console(**given)
    with (
        console.working() as operator,
        operator.open(console.colony, uid, scope=console.scope) as stored,
    ):
        found = stored.kv.get(*keys) if keys else stored.kv.list(prefix)
    if isinstance(found, list):
        console.print(found, console.views.items)
    elif found:
        console.print(found, console.views.item)
    else:
        raise NotFoundError(f"there is no key {keys[0]!r:.200}; leave it out to list the keys")


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] [NAME]")
@scope_option
@selection
@common
def log(
    words: tuple[str, ...], after: int, last: int | None, types: tuple[str, ...], **given: Any
) -> None:
    """List logs, or print one's events."""
    uid, names = uid_and_rest(words, given["scope"], "at most one log's name")
    console = Console(**given)
    with (
        console.working() as operator,
        operator.open(console.colony, uid, scope=console.scope) as stored,
    ):
        listed = [] if names else stored.log_names()
        logs = map(stored.log, names)
        entries = [
            e for each in logs for e in each.read(after=after, last=last, types=types or None)
        ]
    if names:
        console.print_entries(entries)
    else:
        console.print(listed, console.views.names)


@run.command()
@click.argument("uid", required=False)
@scope_option
@click.option("--to", metavar="UID", help="In a shared scope, the Run whose mail to print.")
@common
def mail(uid: str | None, to: str | None, **given: Any) -> None:
    """Print a Run's mail, or list who has some in a scope."""
    console, to = Console(**given), to or uid
    with (
        console.working() as operator,
        operator.open(console.colony, uid, scope=console.scope) as stored,
    ):
        messages, recipients = (stored.mail(to), []) if to else ([], stored.recipients())
    if to:
        console.print_entries(messages)
    else:
        console.print(recipients, console.views.names)


@run.command()
@click.argument("words", nargs=-1, metavar="[UID] [NAME]")
@scope_option
@_prefix
@common
def artifacts(words: tuple[str, ...], prefix: str, **given: Any) -> None:
    """List artifacts, or write one to standard output."""
    uid, names = uid_and_rest(words, given["scope"], "at most one artifact's name")
    console = Console(**given)
    if names and sys.stdout.isatty():  # A terminal would act on whatever the Run has stored.
        raise click.UsageError("an artifact can be any bytes; pipe it, or save it with > FILE")
    with console.patient_operator().open(console.colony, uid, scope=console.scope) as stored:
        if not names:
            console.print(stored.artifacts.list(prefix), console.views.artifacts)
            return
        with stored.artifacts.open(names[0]) as artifact:
            shutil.copyfileobj(artifact, sys.stdout.buffer)


@run.command()
@uid_argument
@click.argument("message")
@click.option("--text", "is_text", is_flag=True, help="Send it as text, even if it is valid JSON.")
@click.option("--id", metavar="ID", help="A message with the same id arrives only once.")
@click.option("--missing-ok", is_flag=True, help="Send it even if the Run has not written yet.")
@common
def send(
    uid: str, message: str, is_text: bool, id: str | None, missing_ok: bool, **given: Any
) -> None:
    """Leave a message in a Run's mailbox.

    MESSAGE is JSON, such as '{"approved": true}', or else plain text.
    """
    payload, console = message if is_text else _payload(message), Console(**given)
    with console.working() as operator:
        operator.send(console.colony, uid, payload, id=id, missing_ok=missing_ok)
    sent = f"Sent to Run {console.output.text(uid)}: {console.output.value(payload)}"
    console.print({"uid": uid, "payload": payload}, lambda _: click.echo(sent))


def _payload(message: str) -> object:
    import msgspec

    try:
        return msgspec.json.decode(message)
    except (ValueError, RecursionError) as error:
        if message.lstrip().startswith(("{", "[")):
            raise click.UsageError(f"MESSAGE: {error}; mend it, or pass --text") from None
        return message
