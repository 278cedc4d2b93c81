"""The commands for a Run's or a shared scope's kv, logs, mail and artifacts."""

import shutil
import sys
from typing import Any

import click
lazy import msgspec

from hived_memory.cli import output
from hived_memory.cli.run import arguments, views
from hived_memory.cli.run.arguments import uid_and_rest
from hived_memory.cli.run.console import Console, with_console
from hived_memory.errors import NotFoundError

commands = click.Group()


@commands.command()
@click.argument("words", nargs=-1, metavar="[UID] [KEY]")
@arguments.scope
@arguments.prefix
@with_console
def kv(console: Console, words: tuple[str, ...], scope: str | None, prefix: str) -> None:
    """List kv keys, or print one's value."""
    uid, keys = uid_and_rest(words, scope, "at most one key")
    with console.operator.open(console.colony, uid, scope=scope) as stored:
        if not keys:
            console.print(stored.kv.list(prefix), views.items)
        elif item := stored.kv.get(keys[0]):
            console.print(item, views.item)
        else:
            raise NotFoundError(f"there is no key {keys[0]!r:.200}; leave it out to list the keys")


@commands.command()
@click.argument("words", nargs=-1, metavar="[UID] [NAME]")
@arguments.scope
@arguments.selection
@with_console
def log(
    console: Console, words: tuple[str, ...], scope: str | None, types: tuple[str, ...], **span: Any
) -> None:
    """List logs, or print one's events."""
    uid, names = uid_and_rest(words, scope, "at most one log's name")
    with console.operator.open(console.colony, uid, scope=scope) as stored:
        if names:
            console.print_entries(stored.log(names[0]).read(types=types or None, **span))
        else:
            console.print(stored.log_names(), views.names)


@commands.command()
@arguments.optional_uid
@arguments.scope
@click.option("--to", metavar="UID", help="In a shared scope, the Run whose mail to print.")
@with_console
def mail(console: Console, uid: str | None, scope: str | None, to: str | None) -> None:
    """Print a Run's mail, or list who has some in a scope."""
    with console.operator.open(console.colony, uid, scope=scope) as stored:
        if recipient := to or uid:
            console.print_entries(stored.mail(recipient))
        else:
            console.print(stored.recipients(), views.names)


@commands.command()
@click.argument("words", nargs=-1, metavar="[UID] [NAME]")
@arguments.scope
@arguments.prefix
@with_console
def artifacts(console: Console, words: tuple[str, ...], scope: str | None, prefix: str) -> None:
    """List artifacts, or write one to standard output."""
    uid, names = uid_and_rest(words, scope, "at most one artifact's name")
    if names and sys.stdout.isatty():  # A terminal would act on whatever the Run has stored.
        raise click.UsageError("an artifact can be any bytes; pipe it, or save it with > FILE")
    with console.patient_operator.open(console.colony, uid, scope=scope) as stored:
        if names:
            with stored.artifacts.open(names[0]) as artifact:
                shutil.copyfileobj(artifact, sys.stdout.buffer)
        else:
            console.print(stored.artifacts.list(prefix), views.artifacts)


@commands.command()
@arguments.uid
@click.argument("message")
@click.option("--text", "is_text", is_flag=True, help="Send it as text, even if it is valid JSON.")
@click.option("--id", metavar="ID", help="A message with the same id arrives only once.")
@arguments.missing_ok
@with_console
def send(console: Console, uid: str, message: str, is_text: bool, **options: Any) -> None:
    """Leave a message in a Run's mailbox.

    MESSAGE is JSON, such as '{"approved": true}', or else plain text.
    """
    payload = message if is_text else _payload(message)
    console.operator.send(console.colony, uid, payload, **options)
    sent = f"Sent to Run {output.text(uid)}: {output.value(payload)}"
    console.print({"uid": uid, "payload": payload}, lambda _: click.echo(sent))


def _payload(message: str) -> object:
    try:
        return msgspec.json.decode(message)
    except (ValueError, RecursionError) as error:
        if message.lstrip().startswith(("{", "[")):
            raise click.UsageError(f"MESSAGE: {error}; mend it, or pass --text") from None
        return message
