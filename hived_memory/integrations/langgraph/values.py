"""Channel values as trees whose parts are each stored once, however many checkpoints hold them."""

import copy
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send
from xxhash import xxh3_128_digest

from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.likeness import Likeness
from hived_memory.integrations.langgraph.records import Branch, Leaf, Part, Ref, Shape

# A saver is handed these and must hand them back, and no public name or function makes one.
DeltaSnapshot = _DeltaSnapshot

_FAN_OUT = 32
_LARGEST_WHOLE = 1024
_SMALLEST_ITEM = 64
_DEEPEST_SPLIT = 12


class Parts(dict[Ref, Part]):
    def load(self, leaves: Leaves, ref: Ref) -> Any:
        """A fresh copy, which shares nothing with any other."""
        if isinstance(part := self[ref], Leaf):
            return leaves.load(part)
        loaded = self.load_each(leaves, part.parts)
        match part.shape:
            case Shape.LIST:
                return loaded
            case Shape.JOINED:
                return [*each for each in loaded]
            case Shape.DICT:
                return dict(zip(*loaded, strict=True))
            case Shape.SNAPSHOT:
                return DeltaSnapshot(*loaded)
            case Shape.SEND:
                send, send.arg = loaded
                return send

    def load_each(self, leaves: Leaves, refs: Collection[Ref]) -> list[Any]:
        parts: list[Any] = [self[ref] for ref in refs]
        if Branch in map(type, parts):
            return [self.load(leaves, ref) for ref in refs]
        return leaves.load_each(parts)

    def under(self, refs: Iterable[Ref]) -> dict[Ref, Part]:
        """All that these values are made of, each part after its own."""
        found: dict[Ref, Part] = {}
        pending = list(refs)
        while pending:
            if (ref := pending.pop()) not in found:
                found[ref] = part = self[ref]
                pending += part.parts if isinstance(part, Branch) else ()
        return dict(sorted(found.items()))


class Values:
    """Adds to the `parts` of one volume."""

    def __init__(self, parts: Parts, next_ref: Ref) -> None:
        self.next_ref = max(next_ref, max(parts, default=-1) + 1)
        self.unstored: dict[Ref, Part] = {}
        self._parts = parts
        self._refs = {part: ref for ref, part in parts.items()}
        self._by_digest: dict[bytes, Ref] = {}
        """Spares splitting a value again, and a serializer that encrypts would never repeat."""
        self._slices: dict[Hashable, Likeness] = {}

    def store(self, leaves: Leaves, channels: Sequence[tuple[str, Any]]) -> list[Ref]:
        try:
            return self._store_each(leaves, [value for _, value in channels], 0)
        except InvalidInputError:
            for name, value in channels:  # The same error, with the path from its channel.
                leaves.dump(
                    value.value if type(value) is DeltaSnapshot else value,
                    what=f"state[{name!r:.80}]",
                )
            raise

    def adopt(self, parts: dict[Ref, Part]) -> dict[Ref, Ref]:
        """Copy another thread's parts, and return their refs here."""
        refs: dict[Ref, Ref] = {}
        for ref, part in parts.items():
            if isinstance(part, Branch):
                part = Branch(part.shape, tuple([refs[each] for each in part.parts]))
            refs[ref] = self._add(part)
        return refs

    def _store_each(self, leaves: Leaves, values: list[Any], depth: int) -> list[Ref]:
        is_split = [depth < _DEEPEST_SPLIT and _is_split_unseen(each) for each in values]
        whole = [value for value, split in zip(values, is_split, strict=True) if not split]
        encodings = iter(leaves.encode_each(whole) if whole else ())
        return [
            self._split(leaves, value, depth + 1)
            if split
            else self._store(leaves, value, next(encodings), depth)
            for value, split in zip(values, is_split, strict=True)
        ]

    def _store(self, leaves: Leaves, value: Any, encoded: bytes | None, depth: int) -> Ref:
        digest = xxh3_128_digest(encoded) if encoded else b""
        if not digest or (ref := self._by_digest.get(digest)) is None:
            is_worthwhile = type(value) in (list, dict) and bool(value) and depth < _DEEPEST_SPLIT
            if is_worthwhile and encoded:
                items = min(len(value), _FAN_OUT) if type(value) is list else len(value)
                is_worthwhile = len(encoded) > max(_LARGEST_WHOLE, _SMALLEST_ITEM * items)
            if is_worthwhile:
                ref = self._split(leaves, value, depth + 1)
            else:
                ref = self._add(leaves.dump(value, encoded))
            self._by_digest[digest] = ref
        return ref

    def _split(self, leaves: Leaves, value: Any, depth: int) -> Ref:
        if type(value) is list:
            slices = _slices(value.copy())
            if is_message(type(value[0])):
                return self._join([self._store_messages(leaves, each, depth) for each in slices])
            if len(slices) > 1:
                return self._join(self._store_each(leaves, slices, depth))
            shape, parts = Shape.LIST, slices[0]
        elif type(value) is dict:
            if leaves.uses_serde and set(map(type, value)) != {str}:
                return self._add(leaves.dump(value))  # In a list, it may change such keys.
            shape, parts = Shape.DICT, [list(value := value.copy()), list(value.values())]
        elif type(value) is Send:  # Its argument is often the whole state.
            empty = copy.copy(value)
            empty.arg = None
            refs = self._add(leaves.dump(empty)), *self._store_each(leaves, [value.arg], depth)
            return self._branch(Shape.SEND, refs)
        else:
            shape, parts = Shape.SNAPSHOT, [value.value]
        return self._branch(shape, self._store_each(leaves, parts, depth))

    def _store_messages(self, leaves: Leaves, items: list[Any], depth: int) -> Ref:
        """Each checkpoint brings every message again, so they are compared a slice at a time."""
        hint, known = self._recall(items)
        refs = known.refs
        if new := items[len(refs) :]:
            # First, so that a change made meanwhile shows next time.
            is_known = all(map(is_message, map(type, new))) and known.extend(new)
            written = self._recall(new)[1].refs if refs else []  # By the task that made them.
            refs += written + self._store_each(leaves, new[len(written) :], depth)
            known.whole = self._branch(Shape.LIST, refs)
            if not is_known:
                return known.whole
        self._slices[hint] = known
        return known.whole

    def _recall(self, items: list[Any]) -> tuple[Hashable, Likeness]:
        """Take out what is known of the first of these messages, and say where it belongs."""
        hint = getattr(items[0], "id", None) or str(getattr(items[0], "content", ""))
        known = self._slices.pop(hint, None)
        return hint, known if known and known.starts(items) else Likeness()

    def _join(self, lists: list[Ref]) -> Ref:
        """A long list is a tree, so that appending to it adds one short branch per level."""
        while len(lists) > 1:
            lists = [self._branch(Shape.JOINED, each) for each in _slices(lists)]
        return lists[0]

    def _branch(self, shape: Shape, refs: Iterable[Ref]) -> Ref:
        return self._add(Branch(shape, tuple(refs)))

    def _add(self, part: Part) -> Ref:
        if (ref := self._refs.get(part)) is None:
            ref, self.next_ref = self.next_ref, self.next_ref + 1
            self._parts[ref] = self.unstored[ref] = part
            self._refs[part] = ref
        return ref


def is_message(kind: type) -> bool:
    return BaseMessage in kind.__mro__  # Several times quicker than pydantic's issubclass.


def _is_split_unseen(value: Any, reach: int = 3) -> bool:
    """Whether it leads to messages, which would take long to encode only to find them known."""
    if (kind := type(value)) is list:
        return bool(value) and (is_message(type(value[0])) or type(value[0]) is Send)
    if kind is dict and reach and len(value) <= _FAN_OUT:
        return any(_is_split_unseen(each, reach - 1) for each in value.copy().values())
    return kind is Send or kind is DeltaSnapshot


def _slices(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _FAN_OUT] for start in range(0, len(items), _FAN_OUT)]
