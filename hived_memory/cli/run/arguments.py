"""The arguments and options that several commands under `hived-memory run` take."""

import re
from collections.abc import Callable
from typing import Any

import click

from hived_memory import durations

uid = click.argument("uid")
optional_uid = click.argument("uid", required=False)
scope = click.option(
    "--scope", metavar="SCOPE", help="In place of UID: session/NAME, agent/NAME or colony/NAME."
)
journal = click.option("--journal", "-j", metavar="NAME", help="This named journal.")
prefix = click.option("--prefix", default="", help="List only what starts with this.")
missing_ok = click.option("--missing-ok", is_flag=True, help="Even if the Run has not written yet.")

_COUNT = click.IntRange(min=0)
_after = click.option("--after", type=_COUNT, default=0, metavar="SEQ", help="Only later ones.")
_last = click.option("--last", "-n", type=_COUNT, metavar="N", help="Only the latest N.")
_types = click.option("--type", "types", metavar="TYPE", multiple=True, help="Can be repeated.")


def selection[Command: Callable[..., Any]](command: Command) -> Command:
    return _after(_last(_types(command)))


def duration(text: str) -> float:
    try:
        return durations.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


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
