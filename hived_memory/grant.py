"""What the Keeper hands a Drone: an endpoint, and a token that says everything else."""

import base64
import os
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import msgspec

from hived_memory import mapping
from hived_memory.errors import ConfigError, InvalidInputError, TokenError
from hived_memory.types import Access, Run

_TOKEN = re.compile(r"v4\.public\.([\w-]+)(\.[\w-]*)?", re.ASCII)
_SIGNATURE_BYTES = 64


def read_claims(token: str) -> dict[str, Any]:
    """What a token says, whoever signed it. Only a server can tell whether it is true."""
    match = _TOKEN.fullmatch(token.strip()) if isinstance(token, str) else None
    try:
        if match:
            signed = base64.urlsafe_b64decode(match[1] + "==")
            return msgspec.json.decode(signed[:-_SIGNATURE_BYTES], type=dict[str, Any])
    except (ValueError, msgspec.MsgspecError, RecursionError):
        pass
    raise TokenError("this is not a whole PASETO v4.public token; pass the Keeper's memoryToken")


def claims_to_grant(
    run: Run,
    namespaces: Mapping[str, tuple[str, ...]],
    shared: Mapping[str, Access] | None,
    blocks: Collection[str] | None,
    access: Access,
) -> dict[str, Any]:
    """What the keywords of `Issuer.grant` and `local` come to."""
    if blocks is not None:
        if isinstance(blocks, str) or not blocks or not namespaces.keys() >= set(blocks):
            raise InvalidInputError(
                f"blocks must list some of {', '.join(mapping.BLOCKS)}; it is {blocks!r:.200}"
            )
        namespaces = {block: names for block, names in namespaces.items() if block in blocks}
    return mapping.run_claims(run, namespaces=namespaces, shared=shared or {}, access=access)


def with_lifetime(
    claims: Mapping[str, Any], *, issuer: str, now: float, ttl: float
) -> dict[str, Any]:
    return {
        **claims,
        "iss": issuer,
        "iat": datetime.fromtimestamp(now, UTC),
        "exp": datetime.fromtimestamp(now + ttl, UTC),
        "jti": secrets.token_hex(12),
    }


def unsigned_token(claims: Mapping[str, Any]) -> str:
    """A token for a data file, whose permissions stand in for a signature. No server takes it."""
    body = base64.urlsafe_b64encode(msgspec.json.encode(claims) + bytes(_SIGNATURE_BYTES))
    return f"v4.public.{body.rstrip(b'=').decode()}"


class RunClaims(msgspec.Struct, frozen=True):
    """The claims that a Drone acts on."""

    iss: str
    iat: datetime
    exp: datetime
    colony: str
    agent: str
    run: str
    attempt: int
    blocks: dict[str, str]
    ops: frozenset[str]
    key_prefixes: frozenset[str]
    read_prefixes: frozenset[str] = frozenset()
    session: str | None = None
    hive: str | None = None
    agent_version: str | None = msgspec.field(default=None, name="agentVersion")
    parent_run: str | None = msgspec.field(default=None, name="parentRun")


@dataclass(frozen=True)
class Grant:
    """One Run's access to memory. `Grant(endpoint, token)` rebuilds it anywhere."""

    endpoint: str
    token: str = field(repr=False)

    @cached_property
    def claims(self) -> RunClaims:
        """What the token says. Only a server can tell whether it is true."""
        try:
            return msgspec.convert(read_claims(self.token), RunClaims)
        except msgspec.ValidationError as error:
            raise TokenError(
                f"this is not a Run's memory token ({error}); get one from Issuer.grant"
            ) from None

    @property
    def expires_at(self) -> datetime:
        return self.claims.exp

    @cached_property
    def run(self) -> Run:
        claims = self.claims
        return Run(
            claims.colony,
            claims.agent,
            claims.run,
            claims.attempt,
            session=claims.session,
            hive=claims.hive,
            agent_version=claims.agent_version,
            parent_run=claims.parent_run,
        )

    def to_bootstrap(self) -> dict[str, Any]:
        """The memory fields of hiveD's BootstrapResponse, as protojson."""
        scope = mapping.Scope.of_run(self.run.uid)
        memory = {
            "endpoint": self.endpoint,
            "kvNamespace": self.claims.blocks.get("kv", ""),
            "episodicNamespace": self.claims.blocks.get("episodic", ""),
            "keyPrefix": scope.prefix,
            "sessionId": scope.transcript_session,
        }
        return {"memoryToken": self.token, "manifest": {"memory": memory}}


class _MemoryConfig(msgspec.Struct, rename="camel"):
    endpoint: str = ""
    key_prefix: str = ""


class _Manifest(msgspec.Struct):
    memory: _MemoryConfig = msgspec.field(default_factory=_MemoryConfig)


class _Bootstrap(msgspec.Struct, rename="camel"):
    memory_token: str
    manifest: _Manifest = msgspec.field(default_factory=_Manifest)
    checkpoint_ref: str = ""


def read_bootstrap(response: Mapping[str, Any] | str | bytes) -> tuple[Grant, str]:
    """The grant and the checkpoint reference in hiveD's BootstrapResponse."""
    try:
        if isinstance(response, str | bytes):
            raw = response.encode() if isinstance(response, str) else response
            response = msgspec.json.decode(raw.decode("utf-8-sig"))
        bootstrap = msgspec.convert(response, _Bootstrap)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InvalidInputError(
            f"this is not a BootstrapResponse as protojson, in lowerCamelCase: {error}"
        ) from None
    memory = bootstrap.manifest.memory
    endpoint = memory.endpoint or os.environ.get("HIVED_MIND_ADDR")
    if not endpoint:
        raise ConfigError("no memory endpoint: set manifest.memory.endpoint or HIVED_MIND_ADDR")
    grant = Grant(endpoint, bootstrap.memory_token)
    if memory.key_prefix not in ("", mapping.Scope.of_run(grant.run.uid).prefix):
        raise ConfigError(
            f"the memoryToken is for Run {grant.run.uid!r}, but the manifest's keyPrefix is "
            f"{memory.key_prefix!r}; grant the Run by its metadata.uid"
        )
    return grant, bootstrap.checkpoint_ref
