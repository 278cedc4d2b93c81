"""`hived-memory keygen`"""

import os
from pathlib import Path

import click

from hived_memory.errors import ConfigError
lazy from hived_memory.tokens import SigningKey


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the secret key to this new, private file, and print just the public key.",
)
def keygen(out: Path | None) -> None:
    """Make a signing key.

    The secret key goes to the Keeper, or to the guard. The public key goes in
    auth.paseto.public_key_hexes of the server that is to trust it.
    """
    key = SigningKey.generate()
    if out is None:
        click.echo(f'secret_key_hex: "{key.secret_hex}"')
    else:
        try:
            descriptor = os.open(out, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise ConfigError(
                f"cannot create {out}: {error.strerror}; choose another file"
            ) from None
        with os.fdopen(descriptor, "w") as file:
            print(key.secret_hex, file=file)
    click.echo(f'public_key_hex: "{key.public_hex}"')
