"""The options that the Keeper's commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def settings(command: Command) -> Command:
    """Each is a keyword of `Issuer`. The key itself is never an argument, which `ps` would show."""
    for flag, metavar, text in (
        ("--namespaces", "SPEC", "One name, or BLOCK=NAME,..."),
        ("--isolation", "run|colony", "colony is for mindD without the guard."),
        ("--signing-key-file", "FILE", "The Keeper's secret key."),
        ("--endpoint", "ADDRESS", "The guard, the stub, mindD or sqlite:///FILE."),
    ):
        variable = f"HIVED_MEMORY_{flag[2:].upper().replace('-', '_')}"
        command = click.option(flag, metavar=metavar, help=f"{text}  [env: {variable}]")(command)
    return command


def blocks(text: str) -> Callable[[Command], Command]:
    def split(_: click.Context, __: click.Parameter, names: str | None) -> list[str] | None:
        return None if names is None else names.replace(",", " ").split()

    return click.option("--blocks", metavar="BLOCK,...", callback=split, help=text)
