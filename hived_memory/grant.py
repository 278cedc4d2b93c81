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
from hived_memory.bootstrap import Bootstrap, Manifest
from hived_memory.errors import ConfigError, InvalidInputError, TokenError
from hived_memory.types import Access, Run

_TOKEN = re.compile(r"v4\.public\.([\w-]+)(\.[\w-]*)?", re.ASCII)
_SIGNATURE_BYTES = 64


def read_claims(token: str) -> dict[str, Any]:
    """What a token says, whoever signed it. Only a server can tell whether it is true."""
    match = _TOKEN.fullmatch(token.strip()) if isinstance(token, str) else None
    try:
        if match:
            signed = base64.urlsafe_b64decode(match[1])
            return msgspec.json.decode(signed[:-_SIGNATURE_BYTES], type=dict[str, Any])
    except ValueError, msgspec.MsgspecError, RecursionError:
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


def with_confinement(claims: dict[str, Any]) -> dict[str, Any]:
    """The claims of a token that a Keeper minted by hiveD's ADRs alone, with ours added.

    Such a token names its Run, and has neither `aud` nor `blocks`. It reaches that Run's prefix, or
    those in its `key_prefixes`. Any other token's claims come back as they are.
    """
    if "aud" in claims or "blocks" in claims or "operator" in claims or not claims.get("run"):
        return claims
    try:
        listed = msgspec.convert(claims.get("key_prefixes") or [], list[str])
        scopes = [*map(mapping.Scope, listed)] or [mapping.Scope.of_run(claims["run"])]
    except (msgspec.ValidationError, InvalidInputError) as error:
        raise TokenError(f"bad run or key_prefixes claim: {error}") from None
    second_spellings = [each.artifact_prefix for each in scopes if each.prefix.count("/") == 2]
    prefixes = [*(scope.prefix for scope in scopes), *second_spellings]
    return claims | {"aud": mapping.AUDIENCE, "key_prefixes": prefixes}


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
    _manifest: Manifest | None = field(default=None, repr=False, compare=False, kw_only=True)
    """From a BootstrapResponse. It supplies what a token of hiveD's own does not say."""

    @cached_property
    def claims(self) -> RunClaims:
        """What the token says. Only a server can tell whether it is true."""
        claims = read_claims(self.token)
        try:
            if self._manifest and "blocks" not in claims:
                claims = with_confinement(self._manifest.completed(claims))
                claims["blocks"] = self._manifest.blocks(claims)
            return msgspec.convert(claims, RunClaims)
        except msgspec.ValidationError as error:
            raise TokenError(
                f"this is not a Run's memory token ({error}); get one from Issuer.grant, or pass "
                "hiveD's whole BootstrapResponse to from_bootstrap"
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


def refreshed(grant: Grant, token: str | Grant) -> Grant:
    """`grant` with a later token, which may lean on the same manifest."""
    text, manifest = (token.token, token._manifest) if isinstance(token, Grant) else (token, None)
    return Grant(grant.endpoint, text, _manifest=manifest or grant._manifest)


def read_bootstrap(response: Mapping[str, Any] | str | bytes) -> tuple[Grant, str]:
    """The grant and the checkpoint reference in hiveD's BootstrapResponse."""
    bootstrap = Bootstrap.read(response)
    manifest = bootstrap.manifest
    endpoint = manifest.memory.endpoint or os.environ.get("HIVED_MIND_ADDR")
    if not endpoint:
        raise ConfigError("no memory endpoint: set manifest.memory.endpoint or HIVED_MIND_ADDR")
    grant = Grant(endpoint, bootstrap.memory_token, _manifest=manifest)
    manifest.check(grant.run, grant.claims.blocks)
    if mapping.Scope.of_run(grant.run.uid).prefix not in grant.claims.key_prefixes:
        raise ConfigError("the memoryToken's key_prefixes leave out the Run's own prefix; add it")
    if bootstrap.resume and not (
        manifest.run.status.attempt or "attempt" in read_claims(grant.token)
    ):
        raise ConfigError(
            "the response says to resume, but not which attempt this is; have the Keeper set "
            "manifest.run.status.attempt"
        )
    return grant, bootstrap.checkpoint_ref
