"""Where the server's grant comes from. No source starts an attempt."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hived_memory import mapping, text_files
from hived_memory.errors import ConfigError, TokenError
from hived_memory.grant import (
    Grant,
    claims_to_grant,
    read_bootstrap,
    unsigned_token,
    with_lifetime,
)
from hived_memory.types import Access, Run

_NAMESPACES = dict.fromkeys(mapping.BLOCKS, (mapping.DEFAULT_NAMESPACE,))
_FOREVER = 1000 * 365 * 86_400
_NO_ATTEMPT = 0
_LARGEST_FILE = 8 * 1024 * 1024


def beside_run(
    endpoint: str,
    run: Run,
    shared: Mapping[str, Access],
    blocks: Collection[str] | None,
    access: Access,
) -> Grant:
    """For a data file. It is of no attempt, so it replaces none, and none replaces it."""
    claims = claims_to_grant(run, _NAMESPACES, shared, blocks, access) | {"attempt": _NO_ATTEMPT}
    claims = with_lifetime(claims, issuer=mapping.ISSUERS["run"], now=time.time(), ttl=_FOREVER)
    return Grant(endpoint, unsigned_token(claims))


class TokenFile:
    """Holds a token or a BootstrapResponse, and is read for each use."""

    def __init__(self, path: Path, endpoint: str | None) -> None:
        self._path, self._endpoint = path, endpoint
        self._grant = self._read()

    def __call__(self) -> Grant:
        # It may be half rewritten. The last token serves for as long as it lasts.
        with suppress(ConfigError, TokenError, ValueError):
            self._grant = self._read()
        return self._grant

    def _read(self) -> Grant:
        try:
            with self._path.open("rb") as file:
                text = text_files.decode(file.read(_LARGEST_FILE)).strip()
        except OSError as error:
            raise ConfigError(f"cannot read the token file: {error.strerror}") from None
        except ValueError as error:
            raise ConfigError(f"the token file {error}") from None
        if text.startswith("{"):
            grant, _ = read_bootstrap(text)
            return replace(grant, endpoint=self._endpoint or grant.endpoint)
        return with_token(self._endpoint, text)


def with_token(endpoint: str | None, token: str) -> Grant:
    if not endpoint:
        raise ConfigError("a token needs an endpoint; set HIVED_MEMORY_ENDPOINT or --endpoint")
    grant = Grant(endpoint, token)
    _ = grant.claims  # A damaged token is refused here.
    return grant
