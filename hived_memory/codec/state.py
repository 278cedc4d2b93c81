"""A state as msgpack, and back."""

from contextlib import suppress
from typing import Any, TypeAliasType, TypeForm, get_origin

from hived_memory.codec import annotations, layout, packing, validation
from hived_memory.codec.classes import Classes, Undeclared
from hived_memory.codec.objects import is_model
from hived_memory.errors import InvalidInputError


def check_kind(kind: object) -> None:
    if kind is not None and not isinstance(kind, type | TypeAliasType) and get_origin(kind) is None:
        raise InvalidInputError("pass the state's class itself, as in resume(State)")


def encode(state: object, classes: Classes) -> bytes:
    """A whole state that is a model declares itself."""
    kind = type(state)
    if kind is not dict and is_model(kind):
        classes = classes.including(kind)
    return packing.encode(state, classes)


def decode(encoded: bytes, classes: Classes, kind: TypeForm[Any] | None = None) -> Any:
    """A whole state that is an object is plain data, unless `kind` or `types` has its class."""
    classes = classes.including(kind)
    whole = packing.whole_object(encoded)
    try:
        if whole is None:
            state = packing.decode(encoded, classes)
        elif _is_wanted(whole[0], classes, kind):
            return packing.decode(encoded, classes)
        else:
            state = decode_plain(encoded)
            if kind is not None and type(state) is dict:
                with suppress(Undeclared):  # Its class was renamed, but perhaps not those inside.
                    state = layout.plain(*packing.decode(whole[1], classes))
    except Undeclared as missing:
        raise missing.error("the stored state", "pass the state's class to resume") from None
    return state if kind is None else validation.validate(state, kind)


def decode_plain(encoded: bytes) -> Any:
    """For readers that have no classes: each object comes back as its fields."""
    return packing.decode(encoded)


def _is_wanted(name: str, classes: Classes, kind: Any) -> bool:
    try:
        stored = (classes.listed if kind is None else classes).layout(name).kind
    except Undeclared:
        return False
    return any(wanted in stored.__mro__ for wanted in annotations.outermost(kind))
