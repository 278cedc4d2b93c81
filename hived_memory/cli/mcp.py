"""`hived-memory mcp`"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hived_memory.cli import options
from hived_memory.types import Run
lazy from hived_memory import mapping
lazy from hived_memory.clients.endpoint import Endpoint
lazy from hived_memory.grant import Grant
lazy from hived_memory.integrations.mcp import grants

_TOKEN = "HIVED_MEMORY_TOKEN"


@click.command()
@click.option(
    "--endpoint",
    metavar="ADDRESS",
    envvar="HIVED_MEMORY_ENDPOINT",
    help="The guard, the stub, mindD or sqlite:///FILE.  [env: HIVED_MEMORY_ENDPOINT]",
)
@click.option(
    "--token-file",
    metavar="FILE",
    envvar="HIVED_MEMORY_TOKEN_FILE",
    type=Path,
    help="A token or a BootstrapResponse, read again when it changes.  "
    "[env: HIVED_MEMORY_TOKEN_FILE]",
)
@click.option("--run", metavar="UID", help="The Run in a data file, which needs no token.")
@click.option("--colony", metavar="NAME", help="With --run.  [default: local]")
@click.option("--agent", metavar="NAME", help="With --run: the author.  [default: agent]")
@click.option("--session", metavar="NAME", help="With --run: the Run's Session.")
@options.shared("With --run: also serve")
@options.blocks("With --run: serve only these.  [default: all]")
@click.option("--read-only", is_flag=True, help="With --run: offer no tool that writes.")
def mcp(endpoint: str | None, token_file: Path | None, run: str | None, **of_run: Any) -> None:
    """Serve a Run's memory to an MCP client, over standard input and output.

    The grant is a token in HIVED_MEMORY_TOKEN or --token-file, or else --run in a data file.
    The server offers only the tools that the grant allows, and never takes the Run over.
    """
    try:
        from hived_memory.integrations.mcp import memory_server
    except ModuleNotFoundError as missing:
        raise click.ClickException(str(missing)) from None

    endpoint = endpoint and endpoint.strip()
    if run is None and any(of_run.values()):
        raise click.UsageError("a token says what it grants; the other options go with --run")
    if run is None:
        memory_server(_from_token(endpoint, token_file)).run()
    else:
        grant = _in_file(endpoint, run, **of_run)
        memory_server(lambda: grant).run()


def _from_token(endpoint: str | None, file: Path | None) -> Callable[[], Grant]:
    if file:
        return grants.TokenFile(file, endpoint)
    if not (token := os.environ.get(_TOKEN, "").strip()):
        raise click.UsageError(
            f"set {_TOKEN} or --token-file, or use --endpoint sqlite:///FILE with --run"
        )
    grant = grants.with_token(endpoint, token)
    return lambda: grant


def _in_file(endpoint: str | None, uid: str, **given: Any) -> Grant:
    if not (endpoint and Endpoint.parse(endpoint).is_file):
        raise click.UsageError("--run needs --endpoint sqlite:///FILE; a server needs a token")
    colony, agent = given["colony"] or mapping.LOCAL_COLONY, given["agent"] or "agent"
    run = Run(colony, agent, uid, session=given["session"])
    access: Any = "read" if given["read_only"] else "write"
    return grants.beside_run(endpoint, run, given["shared"], given["blocks"], access)
