"""A backend's `options`. Those that start with `stub_` stage what mindD's surroundings can do."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hived_memory.errors import ConfigError
from hived_memory.server.config import Seconds
from hived_memory.server.stub.store import Namespace


def is_staged(options: Mapping[str, Any], failure: str) -> bool:
    return options.get("stub_failure") == failure


def seconds(namespace: Namespace, option: str, default: float) -> float:
    if not (given := namespace.options.get(option)):
        return default
    try:
        return TypeAdapter[float](Seconds).validate_python(given) or default
    except ValidationError:
        raise ConfigError(
            f"backend {namespace.backend!r}: options.{option} must be a duration, such as 250ms"
        ) from None
