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

from hived_memory.integrations.langgraph import leaves
from hived_memory.integrations.langgraph.likeness import Likeness, plain_bytes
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
            return self._store_items(serde, [value], depth)[0]
        if (packed := plain_bytes(value)) is None:
            return self._split(serde, value, depth)
        digest = xxh3_128_digest(packed, self._seed)
        if (ref := self._plain.get(digest)) is not None:
            return ref
        has_small_items = type(value) is list and len(packed) < _SMALLEST_ITEM * len(value)
        if len(packed) <= _LARGEST_WHOLE or (has_small_items and len(value) <= _FAN_OUT):
            ref = self._add(leaves.dump(serde, value))
        elif has_small_items:
            slices = [self.store(serde, each, depth) for each in _slices(value)]
            ref = self._tree(Shape.JOINED, slices)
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
        if kind is list:
            return self._tree(Shape.LIST, self._store_items(serde, value, depth))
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

    def _store_items(self, serde: SerializerProtocol, items: list[Any], depth: int) -> list[Ref]:
        """Every step runs this loop over every message, so it is kept lean."""
        refs = []
        kinds = {kind for kind in set(map(type, items)) if issubclass(kind, BaseMessage)}
        for item in items:
            if type(item) not in kinds:
                refs.append(self.store(serde, item, depth))
                continue
            # Only a hint of where to look: the likeness decides.
            hint = item.id or hash(str(item.content))
            known = self._messages.get(hint)
            if known and known[0].matches(item):
                refs.append(known[1])
                continue
            likeness = Likeness.of(item)  # First, so that a change made meanwhile shows next time.
            refs.append(self._store_whole(serde, item))
            if likeness:
                self._messages[hint] = likeness, refs[-1]
        return refs

    def _store_whole(self, serde: SerializerProtocol, value: object) -> Ref:
        leaf = leaves.dump(serde, value)
        if leaf not in self._refs:
            leaves.load(serde, leaf)  # Refuses now what a later attempt could not load.
        return self._add(leaf)

    def _tree(self, shape: Shape, refs: list[Ref]) -> Ref:
        """A long list is a tree, so that appending to it adds one short branch per level."""
        while len(refs) > _FAN_OUT:
            refs = [self._add(Branch(shape, tuple(each))) for each in _slices(refs)]
            shape = Shape.JOINED
        return self._add(Branch(shape, tuple(refs)))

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
