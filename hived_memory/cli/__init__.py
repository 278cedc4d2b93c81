"""The `hived-memory` command. Each command imports what it needs when it runs, so help is quick."""

import os
import sys
from typing import Any

import click

from hived_memory.cli import demo, doctor, grant, keygen, mcp, run, servers
from hived_memory.cli.output import EXIT_BROKEN_PIPE, EXIT_REFUSED, EXIT_TRY_AGAIN
from hived_memory.errors import HivedMemoryError, RetryableError


class _Commands(click.Group):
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


@click.group(
    cls=_Commands,
    commands=[
        *(demo.demo, keygen.keygen, grant.grant, grant.claims, doctor.doctor),
        *(servers.stub, servers.guard, run.group, mcp.mcp),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hived-memory")
def main() -> None:
    """Durable, fenced and isolated memory for hiveD Runs, on mindD.

    Settings come from HIVED_MEMORY_* variables. The exit code is 1 for a refusal, 2 for bad usage,
    and 75 when it is worth trying again.
    """
