"""Which keys `hived-memory stub` trusts beside its config's, and how it remembers them."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from hived_memory.errors import ConfigError
from hived_memory.tokens import SigningKey, Verifier

KEY_VARIABLE = "HIVED_MEMORY_SIGNING_KEY"
KEY_FILE_VARIABLE = "HIVED_MEMORY_SIGNING_KEY_FILE"


class Keyring(NamedTuple):
    public_keys: tuple[str, ...]
    own_key: SigningKey | None
    """The key that the stub made, if the user has none: it is theirs to export."""


def keyring(data: Path | None, *, config_has_keys: bool) -> Keyring:
    """Beside a data file, FILE.key keeps the stub's own key and FILE.pub the environment's."""
    given = _from_environment()
    trusted = [given.public_hex] if given else []
    if config_has_keys:
        return Keyring(tuple(trusted), None)
    if not data:
        key = given or SigningKey.generate()
        return Keyring((key.public_hex,), None if given else key)

    secret_file, public_file = Path(f"{data}.key"), Path(f"{data}.pub")
    try:
        if not given and not secret_file.exists():
            _save(secret_file, SigningKey.generate().secret_hex)
        own = SigningKey.from_file(secret_file) if secret_file.exists() else None
        if own:
            trusted.append(own.public_hex)
        if given and trusted.count(given.public_hex) == 1:
            _save(public_file, given.public_hex)
        with suppress(FileNotFoundError):
            trusted.append(public_file.read_text(errors="replace").strip())
        Verifier(trusted)
    except (OSError, ConfigError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"cannot keep keys in {secret_file} and {public_file}: {cause}") from None
    return Keyring(tuple(dict.fromkeys(trusted)), None if given else own)


def _from_environment() -> SigningKey | None:
    secret, path = (os.environ.get(name, "").strip() for name in (KEY_VARIABLE, KEY_FILE_VARIABLE))
    if secret and path:
        raise ConfigError(f"both {KEY_VARIABLE} and {KEY_FILE_VARIABLE} are set; unset one")
    try:
        return SigningKey.parse(secret) if secret else SigningKey.from_file(path) if path else None
    except ConfigError as error:
        raise ConfigError(f"{KEY_VARIABLE if secret else KEY_FILE_VARIABLE}: {error}") from None


def _save(path: Path, key: str) -> None:
    """Whole or not at all, and readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(f"{key}\n")
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
