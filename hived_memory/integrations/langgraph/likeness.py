"""Telling that messages are ones already stored, without serializing them again."""

from itertools import chain, compress
from operator import attrgetter
from typing import Any

from hived_memory.codec import packing
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph.records import Ref

# Shared by every likeness, which keeps a long thread's comparisons in the processor's cache.
_EMPTY: dict[type, object] = {list: [], dict: {}, type(None): None}

_fields_of = attrgetter("__dict__")
_extras_of = attrgetter("__pydantic_extra__")


class Likeness:
    """Some messages as they once were. It shares their strings, so those compare at once."""

    def __init__(self) -> None:
        self.refs: list[Ref] = []
        self.whole: Ref = -1
        """The list of those refs."""
        self._fields: list[dict[str, Any]] = []
        self._kinds: list[type] = []
        self._is_nested: list[bool] = []
        """For each field of each message. These can change in place, so their bytes are kept."""
        self._nested = b""

    def starts(self, items: list[Any]) -> bool:
        items = items[: len(self._fields)]
        try:
            fields = list(map(_fields_of, items))
            if self._fields != fields or self._kinds != list(map(type, items)):
                return False
            return not any(map(_extras_of, items)) and (
                not self._nested or self._nested == self._encode(fields)
            )
        except Exception:  # It now holds something like an array, which is a change.
            return False

    def extend(self, messages: list[Any]) -> bool:
        """Says whether it could."""
        for message in messages:
            if message.__pydantic_extra__ or message.__pydantic_private__:
                return False
            fields = dict(message.__dict__)
            for name, value in fields.items():
                if is_empty := type(value) in _EMPTY and not value:
                    fields[name] = _EMPTY[type(value)]
                self._is_nested.append(not is_empty and type(value) is not str)
            self._fields.append(fields)
            self._kinds.append(type(message))
        try:
            self._nested = self._encode(self._fields) if True in self._is_nested else b""
        except InvalidInputError:
            return False
        return True

    def _encode(self, fields: list[dict[str, Any]]) -> bytes:
        values = chain.from_iterable(map(dict.values, fields))
        return packing.encode(list(compress(values, self._is_nested)))
