"""Single values as bytes: through our codec, or through a serializer of the user's."""

import sys
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from msgspec.msgpack import Decoder

from hived_memory.codec import packing
from hived_memory.codec.classes import Classes, Undeclared
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph.records import Leaf

_OBJECT_EXTENSIONS = range(6)
_NONE = packing.encode(None)
_encoding_of = attrgetter("encoding")
_blocked: ContextVar[list[tuple[str, str]]] = ContextVar("blocked")


class Leaves(NamedTuple):
    declared: Classes
    serde: SerializerProtocol
    uses_serde: bool
    """Without it, `serde` only reads what release 0.1.0 stored."""

    def encode_each(self, values: list[Any]) -> list[bytes | None]:
        """In our codec; or None, for a value that only the serializer may know."""
        if len(values) == 1 and values[0] is None:  # The edge to the next node, twice in each step.
            return [_NONE]
        if not self.uses_serde:
            return [*packing.encode_each(values, self.declared)]
        try:
            return [*packing.encode_each(values)]
        except InvalidInputError:
            return [self.encode_each([each])[0] for each in values] if values[1:] else [None]

    def dump(self, value: object, encoded: bytes | None = None, what: str = "state") -> Leaf:
        if not self.uses_serde:
            return Leaf("", encoded or packing.encode(value, self.declared, what))
        encoding, data = self.serde.dumps_typed(value)
        self.load(leaf := Leaf(encoding, bytes(data)))  # Refuses now what would be refused later.
        return leaf

    def dump_each(self, values: list[Any]) -> list[Leaf]:
        if self.uses_serde:
            return list(map(self.dump, values))
        return [Leaf("", each) for each in packing.encode_each(values, self.declared)]

    def load_each(self, leaves: list[Leaf]) -> list[Any]:
        if any(map(_encoding_of, leaves)):
            return list(map(self.load, leaves))
        data = [packing.array_header(len(leaves)), *[leaf.data for leaf in leaves]]
        return self.load(Leaf("", b"".join(data)))  # type: ignore[no-any-return]

    def load(self, leaf: Leaf) -> Any:
        if leaf.encoding:
            return _load_strictly(self.serde, leaf)
        try:
            return packing.decode(leaf.data, self.declared)
        except Undeclared as missing:
            raise missing.error("the thread", "name it in the graph's schema") from None


def _load_strictly(serde: SerializerProtocol, leaf: Leaf) -> Any:
    """For a class that is blocked or missing, LangGraph's serializer loads the bare fields."""
    if type(serde) is EncryptedSerializer and "+" in leaf.encoding:
        encoding, cipher = leaf.encoding.split("+", 1)
        return _load_strictly(serde.serde, Leaf(encoding, serde.cipher.decrypt(cipher, leaf.data)))
    blocked: list[tuple[str, str]] = []
    token = _blocked.set(blocked)
    try:
        value = serde.loads_typed((leaf.encoding, leaf.data))
    finally:
        _blocked.reset(token)
    if blocked:
        raise InvalidInputError(
            "the graph's state holds a type that is not on LangGraph's allow-list, and would not "
            "come back as itself; if you trust it, pass HivedSaver "
            f"serde=JsonPlusSerializer(allowed_msgpack_modules={sorted(set(blocked))!r:.400})"
        )
    if leaf.encoding == "msgpack" and type(serde) is JsonPlusSerializer:
        _check_classes_exist(leaf.data)
    return value


def _check_class(code: int, data: memoryview) -> None:
    form = _check_classes_exist(data) if code in _OBJECT_EXTENSIONS else None
    if form and not hasattr(sys.modules.get(form[0]), form[1]):
        name = f"{form[0]}.{form[1]}"
        raise InvalidInputError(f"the serializer cannot import the class {name!r:.200}; define it")


_check_classes_exist = Decoder(ext_hook=_check_class).decode


def _note(event: SerdeEvent) -> None:
    if event["kind"].endswith("_blocked") and (blocked := _blocked.get(None)) is not None:
        blocked.append((event["module"], event["name"]))


register_serde_event_listener(_note)
