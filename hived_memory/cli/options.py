"""The options that the Keeper's commands share."""

from collections.abc import Callable
from typing import Any

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

SETTINGS = {
    "endpoint": ("ADDRESS", "The guard, the stub, mindD or sqlite:///FILE."),
    "signing_key_file": ("FILE", "The Keeper's secret key."),
    "isolation": ("run|colony", "colony is for mindD without the guard."),
    "namespaces": ("SPEC", "One name, or BLOCK=NAME,..."),
}
"""Keywords of `Issuer`. The key itself is never an argument, which `ps` would show."""


def settings[Command: Callable[..., Any]](command: Command) -> Command:
    for name, (metavar, text) in reversed(SETTINGS.items()):
        flag, variable = f"--{name.replace('_', '-')}", f"HIVED_MEMORY_{name.upper()}"
        command = click.option(flag, metavar=metavar, help=f"{text}  [env: {variable}]")(command)
    return command


def blocks[Command: Callable[..., Any]](text: str) -> Callable[[Command], Command]:
    def split(_: click.Context, __: click.Parameter, names: str | None) -> list[str] | None:
        return None if names is None else names.replace(",", " ").split()

    return click.option("--blocks", metavar="BLOCK,...", callback=split, help=text)


def shared[Command: Callable[..., Any]](text: str) -> Callable[[Command], Command]:
    return click.option(
        "--shared",
        metavar="SCOPE=read|write",
        multiple=True,
        callback=_access_by_scope,
        help=f"{text} session, agent or colony/NAME. Can be repeated.",
    )


def _access_by_scope(_: object, __: object, given: tuple[str, ...]) -> dict[str, str]:
    scopes: dict[str, str] = {}
    for each in given:
        scope, _equals, access = each.rpartition("=")
        if not scope or access not in ("read", "write"):
            raise click.BadParameter(f"{each!r} must end in =read or =write, as in session=write")
        if scopes.setdefault(scope, access) != access:
            raise click.BadParameter(f"{scope!r} is given as both read and write")
    return scopes
