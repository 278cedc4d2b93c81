"""Telling that messages are ones already stored, without serializing them again."""

import gc
from itertools import compress
from operator import attrgetter
from typing import Any

from msgpack import Packer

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
        self._kinds: list[type] = []
        self._values: list[Any] = []
        """Of each field of each message, end to end."""
        self._is_nested: list[bool] = []
        """For each of those. Such a one can change in place, so its bytes are kept."""
        self._nested = b""

    def starts(self, items: list[Any]) -> bool:
        items = items[: len(self._kinds)]
        if self._kinds != list(map(type, items)) or any(map(_extras_of, items)):
            return False
        # The dicts' values, in half the time. Were it to give anything else, nothing would match.
        values = gc.get_referents(*map(_fields_of, items))
        try:
            is_equal = self._values == values
            return is_equal and (not self._nested or self._nested == self._encode(values))
        except Exception:  # It now holds something like an array, which is a change.
            return False

    def extend(self, messages: list[Any]) -> bool:
        """Says whether it could."""
        for message in messages:
            if message.__pydantic_extra__ or message.__pydantic_private__:
                return False
            self._kinds.append(type(message))
            for value in [*message.__dict__.values()]:
                is_empty = type(value) in _EMPTY and not value
                self._values.append(_EMPTY[type(value)] if is_empty else value)
                self._is_nested.append(not is_empty and type(value) is not str)
        try:
            self._nested = self._encode(self._values) if True in self._is_nested else b""
        except InvalidInputError:
            return False
        return True

    def _encode(self, values: list[Any]) -> bytes:
        nested = list(compress(values, self._is_nested))
        try:  # Usually plain data, such as tool calls and token counts.
            return Packer(strict_types=True).pack(nested)  # type: ignore[no-any-return]
        except TypeError, ValueError, OverflowError:
            return packing.encode(nested)
