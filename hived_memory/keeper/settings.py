"""The Keeper's settings, from keywords and from HIVED_MEMORY_* variables."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hived_memory import durations, mapping
from hived_memory.errors import ConfigError
from hived_memory.types import Isolation
lazy from hived_memory.tokens import SigningKey

MAX_TTL = 24 * 3600


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HIVED_MEMORY_", env_ignore_empty=True, str_strip_whitespace=True
    )

    endpoint: str
    signing_key: Any = Field(default=None, repr=False)
    signing_key_file: Annotated[str | Path | None, Field(repr=False)] = None
    isolation: Isolation = "run"
    ttl: float = Field(default=900, gt=0, le=MAX_TTL)
    namespaces: Annotated[dict[str, tuple[str, ...]], NoDecode] = {}
    """By `<block>` or `<colony>/<block>`: the namespace to use, then any more patterns to grant."""

    @classmethod
    def load(cls, **keywords: Any) -> Self:
        given = {name: value for name, value in keywords.items() if value is not None}
        if "signing_key" in given or "signing_key_file" in given:  # Either overrides both.
            given = {"signing_key": None, "signing_key_file": None, **given}
        try:
            return cls(**given)._with_one_key()
        except ValidationError as error:
            # Rebuilt, because pydantic's own message quotes the input, and so the key.
            problems = {
                str(problem["loc"][0]): problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            }
        raise ConfigError(
            "; ".join(
                f"{name}= or HIVED_MEMORY_{name.upper()}: {text}" for name, text in problems.items()
            )
        )

    def _with_one_key(self) -> Self:
        if self.signing_key and self.signing_key_file:
            raise ConfigError(
                "both HIVED_MEMORY_SIGNING_KEY and HIVED_MEMORY_SIGNING_KEY_FILE are set, or both "
                "signing_key= and signing_key_file=; unset one"
            )
        return self

    def key(self) -> SigningKey:
        if self.signing_key_file:
            return SigningKey.from_file(self.signing_key_file)
        if isinstance(self.signing_key, str | bytes):
            return SigningKey.parse(self.signing_key)
        raise ConfigError(
            "no signing key: pass signing_key= as text or bytes, or set HIVED_MEMORY_SIGNING_KEY "
            "or HIVED_MEMORY_SIGNING_KEY_FILE. `hived-memory keygen` makes one"
        )

    def namespaces_of(self, colony: str) -> dict[str, tuple[str, ...]]:
        """By block: the namespace that the Colony uses, then any more patterns it is granted."""
        default = (mapping.DEFAULT_NAMESPACE,)
        return {
            block: self.namespaces.get(f"{colony}/{block}") or self.namespaces.get(block, default)
            for block in mapping.BLOCKS
        }

    @field_validator("isolation", mode="before")
    @classmethod
    def _strip(cls, value: Any) -> Any:
        return value.strip() if isinstance(value, str) else value

    @field_validator("ttl", mode="before")
    @classmethod
    def _in_seconds(cls, value: Any) -> Any:
        if isinstance(value, str):
            with suppress(ValueError):
                return float(value)
            return durations.parse(value)
        return value.total_seconds() if isinstance(value, timedelta) else value

    @field_validator("namespaces", mode="before")
    @classmethod
    def _by_block(cls, value: Any) -> Any:
        """Also takes one name for every block, JSON, or `kv=scratchpad,episodic=events`."""
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = json.loads(value)
        elif isinstance(value, str) and "=" in value:
            pairs = (pair.partition("=") for pair in value.split(",") if pair.strip())
            value = {block.strip(): name for block, _, name in pairs}
        elif isinstance(value, str):
            value = dict.fromkeys(mapping.BLOCKS, value)
        if not isinstance(value, Mapping):
            return value
        return {key: [names] if isinstance(names, str) else names for key, names in value.items()}

    @field_validator("namespaces")
    @classmethod
    def _check_names(cls, value: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        for key, names in value.items():
            if key.rpartition("/")[2] not in mapping.BLOCKS:
                raise ValueError(f"{key!r} is not one of the blocks {', '.join(mapping.BLOCKS)}")
            stems = (*names[:1], *(pattern.removesuffix("*") for pattern in names[1:]))
            if not (stems and all(map(mapping.FILE_NAME.fullmatch, stems))):
                raise ValueError(
                    f"{key!r} needs the name of the namespace to use, of a-z, A-Z, 0-9, '_', '.' "
                    "and '-'. Globs may follow it in a list, as in ['hived', 'tool-*']"
                )
        return value
