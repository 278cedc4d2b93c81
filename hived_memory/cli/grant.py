"""`hived-memory grant` and `hived-memory claims`"""

import json
import re
from typing import Any

import click

from hived_memory import text_files
from hived_memory.cli import options, output
from hived_memory.errors import InvalidInputError
from hived_memory.types import Access
lazy from hived_memory.grant import read_claims
lazy from hived_memory.keeper import manifest
lazy from hived_memory.keeper.issuer import Issuer

_TOKEN = re.compile(r"v4\.public\.[\w.-]+")
_MAX_TOKEN_FILE_BYTES = 8 * 1024 * 1024


@click.command()
@click.option(
    "--manifest",
    "manifests",
    metavar="FILE|-",
    multiple=True,
    help="hiveD's Run and AgentVersion, as you apply them or as `hived get` prints them. "
    "Can be repeated.",
)
@click.option("--run", "run_name", metavar="NAME", help="Which Run, if the manifest has several.")
@click.option("--colony", metavar="NAME", help="The Run's metadata.colony.")
@click.option("--agent", metavar="NAME", help="The Run's spec.agentRef.")
@click.option("--uid", metavar="UID", help="The Run's metadata.uid; not its name.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="From 1, the default.")
@click.option("--session", metavar="NAME", help="The Run's spec.sessionRef.")
@click.option("--parent-run", metavar="NAME", help="The Run's spec.parentRunRef.")
@click.option("--agent-version", metavar="NAME", help="The AgentVersion that the Run uses.")
@click.option("--hive", metavar="NAME", help="The Hive, for the token's hive claim.")
@options.blocks("Grant only these.  [default: those declared, or else all five]")
@options.shared("Also grant")
@click.option("--read-only", is_flag=True, help="Grant no writing at all.")
@click.option("--ttl", metavar="DURATION", help="Such as 90s or 1h30m, up to 1d.  [default: 15m]")
@options.settings
def grant(
    manifests: tuple[str, ...], shared: dict[str, Access], read_only: bool, **given: Any
) -> None:
    """Mint a Run's memory token.

    Prints the memory fields of hiveD's BootstrapResponse as JSON, with expiresAt. Flags supply
    what the manifest lacks. The key comes from a file, or from HIVED_MEMORY_SIGNING_KEY.
    """
    flags = manifest.Flags(**{name: given.pop(name) for name in manifest.Flags._fields})
    documents = [
        document
        for path in manifests
        for document in manifest.parse(
            _read(path, manifest.MAX_BYTES + 1), "standard input" if path == "-" else path
        )
    ]
    run, blocks = manifest.resolve(documents, flags)
    granted = Issuer(**given).grant(
        run, shared=shared, blocks=blocks, access="read" if read_only else "write"
    )
    expiry = {"expiresAt": granted.expires_at.isoformat().replace("+00:00", "Z")}
    click.echo(json.dumps(granted.to_bootstrap() | expiry, indent=2))


@click.command()
@click.argument("file", default="-")
def claims(file: str) -> None:
    """Show what a token says, without verifying it.

    FILE, or standard input, holds the token or what `grant` printed.
    """
    if "v4.public." in file:
        raise click.UsageError("other users can see an argument; pass the token on standard input")
    content = _read(file, _MAX_TOKEN_FILE_BYTES)
    try:
        text = text_files.decode(content)
    except ValueError as error:
        raise InvalidInputError(f"the token's file {error}") from None
    # A BootstrapResponse also holds an identityToken.
    token = _TOKEN.search(text, max(text.find('"memoryToken"'), 0))
    output.print_json(read_claims(token[0] if token else ""))


def _read(path: str, at_most: int) -> bytes:
    try:
        with click.open_file(path, "rb") as file:
            content: bytes = file.read(at_most)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    return content
