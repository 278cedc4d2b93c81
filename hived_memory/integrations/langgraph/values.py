"""Channel values as trees whose parts are each stored once, however many checkpoints hold them."""

import copy
import secrets
from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from xxhash import xxh3_128_digest

from hived_memory.codec.packing import pack_plain
from hived_memory.integrations.langgraph import leaves
from hived_memory.integrations.langgraph.likeness import Likeness
from hived_memory.integrations.langgraph.records import Branch, Leaf, Ref, Shape

_FAN_OUT = 32
_LARGEST_WHOLE = 1024
_SMALLEST_ITEM = 64
_DEEPEST_SPLIT = 12
_SEND = ("langgraph.types", "Send")


class Values:
    """`on_new` hears of each part that is added, in the order of their refs."""

    def __init__(self, on_new: Callable[[Leaf | Branch], None]) -> None:
        self.parts: list[Leaf | Branch] = []
        self._on_new = on_new
        self._messages: dict[Hashable, tuple[Likeness, Ref]] = {}
        self._message_slices: dict[Hashable, tuple[Likeness, Ref]] = {}
        self._plain: dict[bytes, Ref] = {}
        self._seed = secrets.randbits(64)

    def load(self, serde: SerializerProtocol, ref: Ref) -> Any:
        """A fresh copy, which shares nothing with any other."""
        part = self.parts[ref]
        if isinstance(part, Leaf):
            return leaves.load(serde, part)
        loaded = [self.load(serde, each) for each in part.parts]
        match part.shape:
            case Shape.LIST:
                return loaded
            case Shape.JOINED:
                return list(chain.from_iterable(loaded))
            case Shape.DICT:
                return dict(zip(*loaded, strict=True))
            case Shape.SNAPSHOT:
                return _DeltaSnapshot(*loaded)
            case Shape.SEND:
                send, send.arg = loaded
                return send

    def store(self, serde: SerializerProtocol, value: Any, depth: int = 0) -> Ref:
        if isinstance(value, BaseMessage):
            return self._store_message(serde, value)[1]
        if (packed := pack_plain(value)) is None:
            return self._split(serde, value, depth)
        digest = xxh3_128_digest(packed, self._seed)
        if (ref := self._plain.get(digest)) is not None:
            return ref
        has_small_items = type(value) is list and len(packed) < _SMALLEST_ITEM * len(value)
        if len(packed) <= _LARGEST_WHOLE or (has_small_items and len(value) <= _FAN_OUT):
            ref = self._add(leaves.dump(serde, value))
        elif has_small_items:
            ref = self._join([self.store(serde, each, depth) for each in _slices(value)])
        else:
            ref = self._split(serde, value, depth)
        self._plain[digest] = ref
        return ref

    def adopt(self, source: "Values", ref: Ref, adopted: dict[Ref, Ref]) -> Ref:
        """Copy a value from `source`. `adopted` remembers what has been copied."""
        if ref not in adopted:
            part = source.parts[ref]
            if isinstance(part, Branch):
                parts = [self.adopt(source, each, adopted) for each in part.parts]
                part = Branch(part.shape, tuple(parts))
            adopted[ref] = self._add(part)
        return adopted[ref]

    def is_snapshot(self, ref: Ref) -> bool:
        part = self.parts[ref]
        return isinstance(part, Branch) and part.shape is Shape.SNAPSHOT

    def _split(self, serde: SerializerProtocol, value: Any, depth: int) -> Ref:
        kind, depth = type(value), depth + 1
        if depth > _DEEPEST_SPLIT:
            return self._store_whole(serde, value)
        if kind is list and value:
            return self._join([self._store_slice(serde, each, depth) for each in _slices(value)])
        if kind is dict and all(type(key) is str for key in value):
            shape, parts = Shape.DICT, [list(value), list(value.values())]
        elif kind is _DeltaSnapshot:
            shape, parts = Shape.SNAPSHOT, [value.value]
        elif (kind.__module__, kind.__name__) == _SEND:  # Its argument is often the whole state.
            empty = copy.copy(value)
            empty.arg = None
            refs = self._store_whole(serde, empty), self.store(serde, value.arg, depth)
            return self._add(Branch(Shape.SEND, refs))
        else:
            return self._store_whole(serde, value)
        return self._add(Branch(shape, tuple([self.store(serde, each, depth) for each in parts])))

    def _store_slice(self, serde: SerializerProtocol, items: list[Any], depth: int) -> Ref:
        """Each checkpoint brings every message again, so they are compared a slice at a time."""
        hint = _hint(items[0]) if isinstance(items[0], BaseMessage) else None
        if (known := self._message_slices.get(hint)) and known[0].matches(items):
            return known[1]
        stored = [
            self._store_message(serde, item)
            if isinstance(item, BaseMessage)
            else (None, self.store(serde, item, depth))
            for item in items
        ]
        ref = self._add(Branch(Shape.LIST, tuple([ref for _, ref in stored])))
        if len(singles := [likeness for likeness, _ in stored if likeness]) == _FAN_OUT:
            self._message_slices[hint] = Likeness.joined(singles), ref
        return ref

    def _store_message(
        self, serde: SerializerProtocol, message: BaseMessage
    ) -> tuple[Likeness | None, Ref]:
        if (known := self._messages.get(hint := _hint(message))) and known[0].matches([message]):
            return known
        likeness = Likeness.of(message)  # First, so that a change made meanwhile shows next time.
        ref = self._store_whole(serde, message)
        if likeness:
            self._messages[hint] = likeness, ref
        return likeness, ref

    def _store_whole(self, serde: SerializerProtocol, value: object) -> Ref:
        leaf = leaves.dump(serde, value)
        if leaf not in self._refs:
            leaves.load(serde, leaf)  # Refuses now what a later attempt could not load.
        return self._add(leaf)

    def _join(self, lists: list[Ref]) -> Ref:
        """A long list is a tree, so that appending to it adds one short branch per level."""
        while len(lists) > 1:
            lists = [self._add(Branch(Shape.JOINED, tuple(each))) for each in _slices(lists)]
        return lists[0]

    def _add(self, part: Leaf | Branch) -> Ref:
        if (ref := self._refs.get(part)) is None:
            self._on_new(part)
            ref = self._refs[part] = len(self.parts)
            self.parts.append(part)
        return ref

    @cached_property
    def _refs(self) -> dict[Leaf | Branch, Ref]:
        """Made at the first write, which spares a process that only reads."""
        return {part: ref for ref, part in enumerate(self.parts)}


def _slices(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _FAN_OUT] for start in range(0, len(items), _FAN_OUT)]


def _hint(message: BaseMessage) -> Hashable:
    """Only where to look for a likeness, which then decides."""
    return message.id or hash(str(message.content))
