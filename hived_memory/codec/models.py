"""Dataclasses and pydantic models as state.

They are stored as plain data, with no class name in it, and rebuilt from the type that the caller
passes to `resume`. A commit rehearses that, so what would not come back is refused up front.
"""

import dataclasses
import sys
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar, get_origin

import msgspec

from hived_memory.codec.packing import TOO_DEEP, Refusal
from hived_memory.errors import InvalidInputError

T = TypeVar("T")

_KEPT_AS_THEY_ARE = (bytes, datetime)


def is_model(value: object) -> bool:
    kind = type(value)
    return dataclasses.is_dataclass(kind) or _is_pydantic(kind)


def check_kind(kind: object) -> None:
    if kind is not None and not isinstance(kind, type) and get_origin(kind) is None:
        raise InvalidInputError("pass the state's class itself, as in resume(State)")


def to_plain(model: object) -> Any:
    try:
        plain = _dump(model)
        _require_same(model, _load(plain, type(model)))
    except RecursionError:
        raise Refusal(TOO_DEEP).error("state") from None
    except Refusal as refusal:
        raise refusal.error("state") from None
    return plain


def from_plain(plain: Any, kind: type[T]) -> T:
    try:
        return _load(plain, kind)
    except Refusal as refusal:
        name = getattr(kind, "__name__", kind)
        raise InvalidInputError(
            f"the stored state{''.join(refusal.path)} does not fit {name}; "
            "give new fields defaults, or read it without a type and convert it"
        ) from None


def _is_pydantic(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")  # Nobody has a model without having imported it.
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def _dump(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, builtin_types=_KEPT_AS_THEY_ARE, enc_hook=_dump_other)
    except (TypeError, ValueError):
        raise Refusal("contains itself, or holds something that has no plain form") from None


def _dump_other(value: Any) -> Any:
    if _is_pydantic(type(value)):
        return value.model_dump(round_trip=True, by_alias=False, warnings=False)
    return str(value)  # Right for paths and URLs. The rehearsal catches the rest.


def _load(plain: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(plain, kind, builtin_types=_KEPT_AS_THEY_ARE, dec_hook=_load_other)
    except msgspec.ValidationError as error:
        # Only the place is passed on: the rest of the message can quote the value.
        refusal = Refusal("does not fit its declared type, so it would fail at resume")
        for problem in getattr(error.__cause__, "errors", list)()[:1]:  # pydantic has the rest
            refusal.path += (f".{part!s:.40}" for part in reversed(problem["loc"]))
        _, found, place = str(error).rpartition(" - at `$")
        if found:
            refusal.path.append(place.removesuffix("`"))
        raise refusal from None
    except (TypeError, NameError) as error:
        raise Refusal(f"has a type that cannot be rebuilt from its annotations: {error}") from None


def _load_other(kind: Any, plain: Any) -> Any:
    if _is_pydantic(kind):
        return kind.model_validate(plain, strict=False, by_alias=False, by_name=True)
    if kind is object:
        return plain
    if kind.__module__.startswith("pathlib"):
        return kind(plain)
    raise TypeError


def _require_same(original: Any, rebuilt: Any) -> None:
    """Stricter than ==, for which a Counter is a dict; but 0 may come back as a declared 0.0."""
    kind = type(original)
    if kind is not type(rebuilt) and not (kind is int and type(rebuilt) is float):
        raise Refusal(
            f"is of type {kind.__name__} but would come back as {type(rebuilt).__name__}; "
            "declare its type, or convert it to plain data"
        )
    parts: Iterable[tuple[Any, Any, Any]] = ()
    if kind in (list, tuple) and len(original) == len(rebuilt):
        parts = zip(range(len(original)), original, rebuilt, strict=True)
    elif kind in (dict, set, frozenset) and set(map(type, original)) != set(map(type, rebuilt)):
        raise Refusal("has keys or members that would come back as another type; declare theirs")
    elif kind is dict and original.keys() == rebuilt.keys():
        parts = ((key, item, rebuilt[key]) for key, item in original.items())
    elif is_model(original):
        twin = _attributes(rebuilt)
        parts = ((name, item, twin.get(name)) for name, item in _attributes(original).items())
    elif original != rebuilt and (original == original or rebuilt == rebuilt):  # Unless both NaN.
        raise Refusal("would come back with another value; store it as plain data")
    for key, item, twin_item in parts:
        if item is not twin_item:
            try:
                _require_same(item, twin_item)
            except Refusal as refusal:
                if kind in (list, tuple, dict):
                    raise refusal.at(key) from None
                refusal.path.append(f".{key}")
                raise


def _attributes(model: Any) -> dict[str, Any]:
    """Its fields, and whatever else has been set on it, apart from caches."""
    if _is_pydantic(type(model)):
        declared = {**(model.__pydantic_extra__ or {}), **(model.__pydantic_private__ or {})}
    else:
        declared = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    for name, value in getattr(model, "__dict__", {}).items():
        if name not in declared and type(getattr(type(model), name, None)) is not cached_property:
            declared[name] = value
    return declared
