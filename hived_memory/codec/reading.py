"""What reading msgpack and reading JSON share: rebuilding objects, and surviving damage."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from hived_memory.codec import objects
from hived_memory.codec.classes import Classes
from hived_memory.codec.table import Fields
from hived_memory.errors import DataLossError, InvalidInputError

Rebuild: TypeAlias = Callable[[Any], Any]
"""From an object's form to the object."""

DAMAGE = (
    *(msgspec.DecodeError, re.error, ValueError, TypeError, LookupError, AttributeError),
    *(ArithmeticError, RecursionError, OSError, SyntaxError, MemoryError, Warning),
)
"""What parsers and the table's constructors raise for data that we never wrote."""


def read(attempt: Callable[[Rebuild], Any], classes: Classes | None, what: str) -> Any:
    try:
        if classes is not None:
            return attempt(_rebuilder(classes))
        try:
            return attempt(_as_data)
        except TypeError:  # An object was a key or in a set, which a dict cannot be.
            return attempt(as_hashable_data)
    except InvalidInputError:
        raise
    except ImportError as error:
        raise InvalidInputError(f"{what} needs the package {error.name}; install it") from None
    except DAMAGE:
        raise DataLossError(f"{what} is not in a form that this version reads") from None


def _rebuilder(classes: Classes) -> Rebuild:
    joins: dict[str, Callable[..., Any]] = {}

    def rebuild(form: Any) -> Any:
        name = list.pop(form, 0)
        if (join := joins.get(name)) is None:
            join = joins[name] = classes.layout(name).join
        return join(*form)

    return rebuild


def _as_data(form: Any) -> Any:
    list.pop(form, 0)
    return objects.plain(*form)


def as_hashable_data(form: Any) -> Any:
    data = _as_data(form)
    return Fields(data) if type(data) is dict else tuple(data) if type(data) is list else data
