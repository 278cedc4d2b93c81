"""Telling that a value is one already stored, without serializing it again."""

from copy import deepcopy
from operator import itemgetter

import msgspec
from langchain_core.messages import BaseMessage

from hived_memory.integrations.langgraph.records import pack
from hived_memory.journal.state import is_plain

# Shared by every likeness, which keeps a long thread's comparisons in the processor's cache.
_EMPTY: dict[type, object] = {list: [], dict: {}}


def plain_bytes(value: object) -> bytes | None:
    """Bytes that only this value has, or None if it is more than msgpack's own types."""
    try:
        packed = pack(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
        return None
    return packed if is_plain(value) else None


class Likeness:
    """A message's fields as they once were. It shares their strings, so those compare at once."""

    __slots__ = ("_fields", "_kind", "_nested", "_packed")

    def __init__(self, message: BaseMessage) -> None:
        self._kind = type(message)
        self._fields = fields = dict(message.__dict__)
        nested = []
        for name, value in fields.items():
            if value is None or type(value) is str:
                continue
            if type(value) in _EMPTY and not value:
                fields[name] = _EMPTY[type(value)]
            else:
                fields[name] = deepcopy(value)
                nested.append(name)
        # `==` takes 1 for True and ignores the order of keys, so these are compared as bytes too.
        self._nested = itemgetter(*nested) if nested else None
        self._packed = pack(self._nested(fields)) if self._nested else b""

    @classmethod
    def of(cls, message: BaseMessage) -> "Likeness | None":
        """None if the message holds something whose changes a comparison could miss."""
        if message.__pydantic_extra__ or message.__pydantic_private__:
            return None
        return cls(message) if plain_bytes(message.__dict__) else None

    def matches(self, message: BaseMessage) -> bool:
        fields = message.__dict__
        try:
            return (
                self._fields == fields
                and self._kind is type(message)
                and not message.__pydantic_extra__
                and (not self._nested or self._packed == pack(self._nested(fields)))
            )
        except Exception:  # A field now holds something like an array, which is a change.
            return False
