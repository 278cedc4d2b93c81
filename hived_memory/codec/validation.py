"""Plain data as the `kind` that the caller asks for. Format 1 stored every typed state so."""

import dataclasses
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from datetime import datetime
from typing import Any, NoExtraItems, get_origin

import msgspec

from hived_memory.codec import annotations, survey
from hived_memory.codec.layout import GONE
from hived_memory.codec.limits import Refusal
from hived_memory.codec.models import is_pydantic
from hived_memory.errors import InvalidInputError

_PLAIN = {type(None), bool, int, float, str, bytes, list, dict, tuple, set, frozenset, datetime}
_CONTAINERS = {dict, frozendict, list, tuple, Mapping, MutableMapping, Sequence, MutableSequence}


def validate(data: Any, kind: Any) -> Any:
    outer = {dict if hasattr(it, "__required_keys__") else it for it in annotations.outermost(kind)}
    is_container = isinstance(data, tuple(outer & _CONTAINERS))
    if is_container and not _is_plain(data):
        return data  # Stored exactly. Converting would refuse a subclass, or flatten a Counter.
    name = kind.__name__ if isinstance(kind, type) else kind
    way_out = "read it without a type and convert it"
    try:
        state = msgspec.convert(data, kind, builtin_types=(bytes, datetime), dec_hook=_convert)
    except msgspec.ValidationError as error:
        place = _place_of(error)
        raise InvalidInputError(
            f"the stored state{place} does not fit {name}; give new fields defaults, or {way_out}",
            path=f"state{place}",
        ) from None
    except (TypeError, NameError) as error:
        if is_container:  # Such as a TypedDict with a union of dataclasses, while it holds none.
            return data
        raise InvalidInputError(
            f"the stored state is plain data, which the annotations of {name} cannot rebuild "
            f"({error}); {way_out}"
        ) from None
    if (gone := _dropped(data, state)) is not None:
        if is_container and _takes_extra_items(kind):
            return data
        raise InvalidInputError(f"the field state{gone} {GONE}", path=f"state{gone}")
    return state


def _takes_extra_items(kind: Any) -> bool:
    """msgspec drops the keys that a TypedDict does not list, even if it allows others."""
    inside = annotations.declared_by([annotations.Declaration(kind)])
    return any(getattr(it, "__extra_items__", NoExtraItems) is not NoExtraItems for it in inside)


def _is_plain(data: Any) -> bool:
    try:
        return all(kinds <= _PLAIN for _, kinds, _ in survey.levels([data], lambda: None))
    except Refusal:  # Deeper than we write.
        return False


def _convert(kind: Any, data: Any) -> Any:
    if isinstance(data, get_origin(kind) or kind):
        return data
    if is_pydantic(kind):
        return kind.model_validate(data, strict=False, by_alias=False, by_name=True)
    if kind.__module__ == "pathlib":
        return kind(data)
    raise TypeError


def _place_of(error: msgspec.ValidationError) -> str:
    """Only the place is passed on: the rest of the message can quote the value."""
    _, found, place = str(error).rpartition(" - at `$")
    place = place.removesuffix("`") if found else ""
    for problem in getattr(error.__cause__, "errors", list)()[:1]:  # pydantic has the rest
        place += "".join(f".{part!s:.40}" for part in problem["loc"])
    return place


def _dropped(data: Any, built: Any) -> str | None:
    """The path of a key that validation left out, as it does with a field that was renamed."""
    if data is built or not isinstance(data, Mapping | list | tuple):
        return None
    built = built.root if getattr(type(built), "__pydantic_root_model__", False) else built
    kept, is_dict = _contents(built), isinstance(data, Mapping)
    if kept is None or is_dict != isinstance(kept, Mapping):
        return None
    if kept is built and is_dict and len(kept) == len(data) and kept.keys() != set(data):
        kept = dict(zip(data, kept.values(), strict=True))  # The keys were converted.
    for key in data if is_dict else range(min(len(data), len(kept))):
        below = "" if is_dict and key not in kept else _dropped(data[key], kept[key])
        if below is not None:
            is_field = is_dict and kept is not built
            return (f".{key!s:.40}" if is_field else f"[{key!r:.40}]") + below
    return None


def _contents(built: Any) -> Any:
    kind = type(built)
    if is_pydantic(kind):
        validators = kind.__pydantic_decorators__.model_validators.values()
        if any(each.info.mode != "after" for each in validators):
            return None  # It may have moved the old field itself.
        return {**vars(built), **(built.model_extra or {})}
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(built, each.name, None) for each in dataclasses.fields(kind)}
    if issubclass(kind, msgspec.Struct):
        fields = dict(
            zip(kind.__struct_encode_fields__, msgspec.structs.astuple(built), strict=True)
        )
        return fields | {kind.__struct_config__.tag_field: None}
    if hasattr(kind, "__attrs_attrs__"):
        return {each.name: getattr(built, each.name, None) for each in kind.__attrs_attrs__}
    return built if kind in (dict, frozendict, list, tuple) else None
