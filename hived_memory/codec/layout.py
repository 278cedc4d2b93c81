"""An object's form: its class's name and its fields.

Rebuilding one runs no constructor and no validator. What a class needs is worked out once.
"""

import dataclasses
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any
from zlib import crc32

from hived_memory.errors import InvalidInputError

type Values = dict[str, Any]

GONE = "is stored, but the class no longer has it; put it back, or read the data without a type"


def mark_of(kind: type) -> str:
    """Tells a package's class from others of its name. It matters only if several are declared."""
    module = kind.__module__
    return f"#{crc32(module.encode()) & 0xFFFF:04x}" if "." in module else ""


class Layout:
    """How the objects of one class are taken apart and put together."""

    code, tag = 64, "$object"

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.name: str = kind.__name__ + mark_of(kind)

    def split(self, value: Any) -> list[Any]:
        """Its form, which starts with the class's name."""
        raise NotImplementedError

    def join(self, *form: Any) -> Any:
        """The object, from the items of its form."""
        raise NotImplementedError

    def data(self, value: Any) -> Any:
        """What a reader without the class gets."""
        return self.split(value)[1]

    def _misfit(self, field: str, problem: str) -> InvalidInputError:
        path = f"{self.kind.__name__}.{field:.80}"
        return InvalidInputError(f"the field {path!r} {problem}", path=path)

    def _completed(
        self, stored: Values, names: Collection[str], default: Callable[[str, Values], Any]
    ) -> Values:
        """The stored fields in the class's order, and defaults for those that it has gained."""
        for name in stored:
            if name not in names:
                raise self._misfit(name, GONE)
        fields: Values = {}
        for name in names:
            fields[name] = stored[name] if name in stored else default(name, fields)
            if fields[name] is dataclasses.MISSING:
                raise self._misfit(name, "was not stored; give it a default")
        return fields


def plain(
    name: str, data: Any, attributes: Any = None, given: Any = None, extra: Any = None, *_: Any
) -> Any:
    """An object for a reader without its class, from the items of its form."""
    return {**data, **extra} if extra else data


def attributes_of(kind: type, values: Values, fields: Collection[str]) -> Values:
    """What has been set on an object beside its fields, apart from caches."""
    return {
        name: value
        for name, value in values.items()
        if name not in fields
        and name not in ("__orig_class__", "__pydantic_private__", "__pydantic_extra__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }


class Wrapper(Layout):
    """An object that stands for one value: [name, value]."""

    code, tag = 65, "$wrapper"


CODES = (Layout.code, Wrapper.code)
TAGS = (Layout.tag, Wrapper.tag)
