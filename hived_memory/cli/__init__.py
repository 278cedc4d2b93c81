"""The `hived-memory` command. Each command imports what it needs when it runs, so help is quick."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from hived_memory.errors import HivedMemoryError, RetryableError

EXIT_REFUSED = 1
EXIT_TRY_AGAIN = 75  # EX_TEMPFAIL in sysexits.h
EXIT_BROKEN_PIPE = 141  # As if killed by SIGPIPE

_MODULES = {
    "demo": "demo",
    "keygen": "keygen",
    "grant": "grant",
    "claims": "grant",
    "doctor": "doctor",
    "stub": "servers",
    "guard": "servers",
    "run": "runs",
    "mcp": "mcp",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            # Or the interpreter would fail again as it flushes on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(EXIT_BROKEN_PIPE)
        except HivedMemoryError as error:
            text = "".join(
                char if char.isprintable() or char == "\n" else "?" for char in str(error)
            )
            click.echo(f"Error: {text}", err=True)
            ctx.exit(EXIT_TRY_AGAIN if isinstance(error, RetryableError) else EXIT_REFUSED)
        return result


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hived-memory")
def main() -> None:
    """Durable, fenced and isolated memory for hiveD Runs, on mindD.

    Settings come from HIVED_MEMORY_* variables. The exit code is 1 for a refusal, 2 for bad usage,
    and 75 when it is worth trying again.
    """
