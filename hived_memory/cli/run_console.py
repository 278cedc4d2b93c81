"""What the commands under `hived-memory run` share."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hived_memory.cli import options

if TYPE_CHECKING:
    from hived_memory.keeper.inspector import Which
    from hived_memory.keeper.operator import Operator
    from hived_memory.types import Entry

T = TypeVar("T")

_RETRY_FOR = 2.0  # Somebody is waiting, and the exit code tells a script to try again.

uid_argument = click.argument("uid")
scope_option = click.option(
    "--scope", metavar="SCOPE", help="In place of UID: session/NAME, agent/NAME or colony/NAME."
)


@click.group()
def run() -> None:
    """Read, copy, close and purge Runs. UID is a Run's metadata.uid."""
    if isinstance(sys.stdout, TextIOWrapper):  # Users' text may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")


def common(command: options.Command) -> options.Command:
    """The options that `Console` takes."""
    colony = click.option(
        "--colony",
        "-c",
        metavar="NAME",
        envvar="HIVED_MEMORY_COLONY",
        help="Not needed for a file that holds one.  [env: HIVED_MEMORY_COLONY]",
    )
    return colony(options.as_json(options.settings(command)))


def selection(command: options.Command) -> options.Command:
    count = click.IntRange(min=0)
    for option in (
        click.option(
            "--type", "types", metavar="TYPE", multiple=True, help="Only this; repeatable."
        ),
        click.option("--last", "-n", type=count, metavar="N", help="Only the latest N."),
        click.option(
            "--after", type=count, default=0, metavar="SEQ", help="Only those after this."
        ),
    ):
        command = option(command)
    return command


def step_or_ref(text: str) -> int | str:
    return int(text) if re.fullmatch("[0-9]{1,19}", text.strip()) else text


def uid_and_rest(
    words: tuple[str, ...], scope: str | None, what: str, *, least: int = 0
) -> tuple[str | None, tuple[str, ...]]:
    """With --scope there is no UID. Then come `least` arguments, or one more."""
    uid, rest = (None, words) if scope or not words else (words[0], words[1:])
    if not (uid or scope) or not least <= len(rest) <= least + 1:
        raise click.UsageError(f"give a UID or --scope, and then {what}")
    return uid, rest


class Console:
    """One command's Operator and Colony, and how its results are printed."""

    def __init__(
        self,
        colony: str | None,
        as_json: bool,
        scope: str | None = None,
        journal: str | None = None,
        **settings: Any,
    ) -> None:
        from hived_memory.cli import output, run_views
        from hived_memory.keeper.issuer import Issuer

        self.output, self.views = output, run_views
        self.as_json = as_json
        self.scope = scope
        self.which: Which = {"scope": scope, "journal": journal}
        self._issuer = Issuer(**settings)
        self.colony = colony or _only_colony(self._issuer.endpoint)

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

    def print_entries(self, entries: Iterable["Entry"]) -> None:
        for entry in entries:
            if self.as_json:
                self.output.print_json(entry, indent=None)
            else:
                self.views.entry(entry)


def _only_colony(endpoint_text: str) -> str:
    from hived_memory.clients.endpoint import Endpoint

    endpoint = Endpoint.parse(endpoint_text)
    if not endpoint.is_file:
        raise click.UsageError("Missing option '--colony' / '-c'.")
    from hived_memory.embedded.colonies import colonies_in
    from hived_memory.mapping import LOCAL_COLONY

    first, *others = colonies_in(Path(endpoint.address)) or [LOCAL_COLONY]
    if others:
        listed = ", ".join([first, *others][:20])
        raise click.UsageError(f"the file holds the Colonies {listed}; choose one with --colony")
    return first
