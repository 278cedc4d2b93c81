"""What the commands under `hived-memory run` share."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import wraps
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import click

import hived_memory
from hived_memory.cli import options, output
from hived_memory.cli.run import views
from hived_memory.types import Entry
lazy from hived_memory.clients.endpoint import Endpoint
lazy from hived_memory.embedded.colonies import colonies_in
lazy from hived_memory.mapping import LOCAL_COLONY

_RETRY_FOR = 2.0  # Somebody is waiting, and the exit code tells a script to try again.


class Console:
    """One command's Operator and Colony. It shows progress until something is printed."""

    def __init__(self, issuer: hived_memory.Issuer, colony: str | None, as_json: bool) -> None:
        self.colony = colony or _only_colony(issuer.endpoint)
        self.patient_operator = hived_memory.Operator(issuer)
        self._issuer = issuer
        self._as_json = as_json
        self._progress = click.get_current_context().with_resource(ExitStack())
        self._show_progress()

    def print[T](self, result: T, view: Callable[[T], None]) -> None:
        self._progress.close()
        (output.print_json if self._as_json else view)(result)

    def print_entries(self, entries: Iterable[Entry]) -> None:
        self._progress.close()
        for entry in entries:
            if self._as_json:
                output.print_json(entry, indent=None)
            else:
                views.entry(entry)

    def remark(self, words: str) -> None:
        self._progress.close()
        click.echo(words, err=True)

    def confirm(self, question: str) -> None:
        self._progress.close()
        try:
            click.confirm(question, abort=True, err=True)
        except click.Abort:
            raise click.ClickException("nothing was erased; answer y, or pass --yes") from None
        self._show_progress()

    def _show_progress(self) -> None:
        progress = self._progress.enter_context(output.progress())
        self.operator = hived_memory.Operator(self._issuer, progress=progress, retry_for=_RETRY_FOR)


def with_console(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that every command has, and passes the `Console` that they describe."""

    @click.option(
        "--colony",
        "-c",
        metavar="NAME",
        envvar="HIVED_MEMORY_COLONY",
        help="Not needed for a file that holds one.  [env: HIVED_MEMORY_COLONY]",
    )
    @options.as_json
    @options.settings
    @wraps(command)
    def invoke(colony: str | None, as_json: bool, **given: Any) -> None:
        if isinstance(sys.stdout, TextIOWrapper):  # Users' text may not fit its encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        issuer = hived_memory.Issuer(**{name: given.pop(name) for name in options.SETTINGS})
        command(Console(issuer, colony, as_json), **given)

    return invoke


def _only_colony(endpoint_text: str) -> str:
    endpoint = Endpoint.parse(endpoint_text)
    if not endpoint.is_file:
        raise click.UsageError("Missing option '--colony' / '-c'.")
    first, *others = colonies_in(Path(endpoint.address)) or [LOCAL_COLONY]
    if others:
        listed = ", ".join([first, *others][:20])
        raise click.UsageError(f"the file holds the Colonies {listed}; choose one with --colony")
    return first
