"""What reading msgpack and reading JSON share: rebuilding objects, and surviving damage."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from hived_memory.codec import layout
from hived_memory.codec.classes import Classes
from hived_memory.codec.limits import Refusal
from hived_memory.codec.table import Fields
from hived_memory.errors import DataLossError, InvalidInputError

DAMAGE = (
    *(msgspec.DecodeError, re.error, ValueError, TypeError, LookupError, AttributeError),
    *(ArithmeticError, RecursionError, OSError, SyntaxError, MemoryError, Warning, Refusal),
)
"""What parsers and the table's constructors raise for data that we never wrote."""


class Joins(dict[str, Callable[..., Any]]):
    """By a class's stored name, what makes an object out of the items of its form."""

    classes: Classes | None = None
    is_hashable = False
    """Whether an object's fields must do as a key, or as a member of a set."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        if type(name) is not str:
            raise TypeError("not a class's name")
        if self.classes is not None:
            return self.setdefault(name, self.classes.layout(name).join)
        return self.setdefault(name, _hashable if self.is_hashable else layout.plain)


def read(attempt: Callable[[Joins], Any], classes: Classes | None, what: str) -> Any:
    """Without `classes`, each object comes back as its fields."""
    joins = Joins()
    joins.classes = classes
    try:
        try:
            return attempt(joins)
        except TypeError, msgspec.DecodeError:  # A dict as a member of a set, or as a key.
            if classes is not None:
                raise
        joins.clear()
        joins.is_hashable = True
        return attempt(joins)
    except InvalidInputError:
        raise
    except ImportError as error:
        raise InvalidInputError(f"{what} needs the package {error.name}; install it") from None
    except DAMAGE:
        raise DataLossError(f"{what} is not in a form that this version reads") from None


def _hashable(*form: Any) -> Any:
    data = layout.plain(*form)
    return Fields(data) if type(data) is dict else data
