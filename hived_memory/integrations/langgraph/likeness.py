"""Telling that a value is one already stored, without serializing it again."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

from langchain_core.messages import BaseMessage

from hived_memory.codec.packing import pack_plain
from hived_memory.integrations.langgraph.records import pack

# Shared by every likeness, which keeps a long thread's comparisons in the processor's cache.
_EMPTY: dict[type, object] = {list: [], dict: {}}

_fields_of, _extras_of = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


@dataclass(slots=True, repr=False)
class Likeness:
    """Some messages as they once were. It shares their strings, so those compare at once."""

    kinds: list[type]
    fields: list[dict[str, Any]]
    nested: list[tuple[int, Callable[[dict[str, Any]], object], bytes]]
    """`==` takes 1 for True and ignores the order of keys, so these are compared as bytes too."""

    @classmethod
    def of(cls, message: BaseMessage) -> "Likeness | None":
        """None if the message holds something whose changes a comparison could miss."""
        fields = dict(message.__dict__)
        if message.__pydantic_extra__ or message.__pydantic_private__ or not pack_plain(fields):
            return None
        names = []
        for name, value in fields.items():
            if type(value) in _EMPTY and not value:
                fields[name] = _EMPTY[type(value)]
            elif value is not None and type(value) is not str:
                fields[name] = deepcopy(value)
                names.append(name)
        if not names:
            return cls([type(message)], [fields], [])
        pick = itemgetter(*names)
        return cls([type(message)], [fields], [(0, pick, pack(pick(fields)))])

    @classmethod
    def joined(cls, singles: "list[Likeness]") -> "Likeness":
        return cls(
            [each.kinds[0] for each in singles],
            [each.fields[0] for each in singles],
            [(at, *nested[1:]) for at, each in enumerate(singles) for nested in each.nested],
        )

    def matches(self, items: list[Any]) -> bool:
        if list(map(type, items)) != self.kinds or any(map(_extras_of, items)):
            return False
        fields = list(map(_fields_of, items))
        try:
            return self.fields == fields and all(
                pack(pick(fields[at])) == packed for at, pick, packed in self.nested
            )
        except Exception:  # A field now holds something like an array, which is a change.
            return False
