"""The keys that a token reaches, worked out once from its claims."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from hived_memory import mapping
from hived_memory.errors import InvalidInputError, TokenError
from hived_memory.fence import EVERY_ATTEMPT
from hived_memory.mapping import Scope
from hived_memory.types import Author

# Postgres reads a scan prefix as a LIKE pattern, and the fs driver reads an id as a path.
_KEY_PREFIX = re.compile(r"[^_%\\\0]+/")
_ARTIFACT_PREFIX = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9.-]*\.")
_NO_RUN = Scope("")


@dataclass(frozen=True, slots=True)
class Prefixes:
    """One spelling of a token's prefixes."""

    readable: tuple[str, ...] = ()
    """In byte order, and none inside another."""
    writable: tuple[str, ...] = ()
    """Longest first, so the first that matches a key is its scope."""

    @classmethod
    def ending_in(cls, separator: str, write: list[str], read: list[str]) -> Self:
        writable = {prefix for prefix in write if prefix.endswith(separator)}
        readable = writable.union(prefix for prefix in read if prefix.endswith(separator))
        return cls(_outermost(readable), tuple(sorted(writable, key=len, reverse=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Reach:
    keys: Prefixes = Prefixes()
    """For kv keys, episodic sessions and dedup keys, semantic ids and lease keys."""
    artifacts: Prefixes = Prefixes()
    author: Author | None = None
    """None for an operator."""
    is_operator: bool = False
    stamps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By writable prefix, the metadata that every write under it gets."""
    run: Scope = _NO_RUN
    """Whose fence the caller is held to, unless it is an operator."""
    attempt: int = 0
    """0 if the token names none."""

    @classmethod
    def from_claims(cls, claims: Mapping[str, Any]) -> Self:
        """Raises TokenError for claims that would confine nothing, or not exactly."""
        write = _prefix_list("key_prefixes", claims.get("key_prefixes"))
        read = _prefix_list("read_prefixes", claims.get("read_prefixes", []))
        if not write:
            raise TokenError("key_prefixes is empty, so it would confine nothing")
        is_operator = claims.get("operator") is True
        author = None if is_operator else _author(claims)
        keys = Prefixes.ending_in("/", write, read)
        artifacts = Prefixes.ending_in(".", write, read)
        scopes = {prefix: Scope(prefix) for prefix in artifacts.writable}
        for scope in map(Scope, keys.writable):
            scopes |= dict.fromkeys(scope.prefixes, scope)
        stamps = {prefix: _stamps(author, scope) for prefix, scope in scopes.items()}
        if not author:
            return cls(keys, artifacts, author, is_operator, stamps)
        if any(prefix.startswith(mapping.ALL_FENCES) for prefix in keys.readable):
            raise TokenError(f"only an operator's token may reach {mapping.ALL_FENCES}")
        return cls(keys, artifacts, author, False, stamps, _run(author, keys), _attempt(claims))


NOWHERE = Reach()


def _prefix_list(claim: str, prefixes: Any) -> list[str]:
    if not isinstance(prefixes, list) or not all(isinstance(each, str) for each in prefixes):
        raise TokenError(f"{claim} must be a list of strings")
    if not all(_KEY_PREFIX.fullmatch(p) or _ARTIFACT_PREFIX.fullmatch(p) for p in prefixes):
        raise TokenError(
            f"each of {claim} must be a name and its closing separator ('/', or '.' for "
            "artifacts), without '_', '%' or '\\'"
        )
    return prefixes


def _author(claims: Mapping[str, Any]) -> Author:
    author = Author(claims.get("agent", ""), claims.get("run", ""))
    try:
        mapping.check_name(author.agent, "the agent claim")
        mapping.check_name(author.run, "the run claim")
    except InvalidInputError as error:
        raise TokenError(str(error)) from None
    return author


def _run(author: Author, keys: Prefixes) -> Scope:
    """hiveD leaves open whether the run claim is a uid or a name. The key prefix holds the uid."""
    own = {mapping.run_of(prefix) for prefix in keys.writable} - {None}
    return (len(own) == 1 and own.pop()) or Scope.of_run(author.run)


def _attempt(claims: Mapping[str, Any]) -> int:
    attempt = claims.get("attempt", 0)
    if type(attempt) is not int or not 0 <= attempt <= EVERY_ATTEMPT:
        raise TokenError("the attempt claim must be a whole number, counted from 1")
    return attempt


def _stamps(author: Author | None, scope: Scope) -> dict[str, str]:
    if author:
        return mapping.stamps(author, scope)
    # An operator writes in a Run's name, and a prefix as wide as `run/` is no one scope.
    return {mapping.SCOPE_STAMP: scope.mark} if "/" in scope.mark else {}


def _outermost(prefixes: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for prefix in sorted(prefixes):
        if not kept or not prefix.startswith(kept[-1]):
            kept.append(prefix)
    return tuple(kept)
