"""Plain data as the `kind` that the caller asks for. Format 1 stored every typed state so."""

import dataclasses
from datetime import datetime
from typing import Any, get_origin, is_typeddict

import msgspec

from hived_memory.codec.objects import GONE, is_pydantic
from hived_memory.errors import InvalidInputError


def validate(data: Any, kind: Any) -> Any:
    name = getattr(kind, "__name__", kind)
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
        # Such as a union of dataclasses, whose objects are stored with their classes.
        if type(data) is (dict if _is_typed_dict(kind) else get_origin(kind)):
            return data
        raise InvalidInputError(
            f"the stored state is plain data, which the annotations of {name} cannot rebuild "
            f"({error}); {way_out}"
        ) from None
    if (gone := _dropped(data, state)) is not None:
        raise InvalidInputError(f"the field state{gone} {GONE}", path=f"state{gone}")
    return state


def _is_typed_dict(kind: Any) -> bool:
    return is_typeddict(kind) or hasattr(kind, "__required_keys__")


def _convert(kind: Any, data: Any) -> Any:
    if is_pydantic(kind):
        return kind.model_validate(data, strict=False, by_alias=False, by_name=True)
    if isinstance(data, get_origin(kind) or kind):
        return data
    if kind.__module__.startswith("pathlib"):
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
    if data is built or type(data) not in (dict, list, tuple):
        return None
    kept = _contents(built)
    if kept is None or isinstance(kept, dict) != (type(data) is dict):
        return None
    if len(kept) == len(data) and (type(data) is not dict or type(built) is dict):
        # Keys may have been converted, so go by position unless they are all still there.
        if type(data) is dict:
            is_by_key = data.keys() == kept.keys()
            kept = kept if is_by_key else dict(zip(data, kept.values(), strict=True))
    elif type(data) is not dict:
        return None
    for key, item in data.items() if type(data) is dict else enumerate(data):
        if type(data) is dict and key not in kept:
            below: str | None = ""
        else:
            below = _dropped(item, kept[key])
        if below is not None:
            is_field = type(data) is dict and type(built) is not dict
            return (f".{key!s:.40}" if is_field else f"[{key!r:.40}]") + below
    return None


def _contents(built: Any) -> Any:
    kind = type(built)
    if is_pydantic(kind):
        validators = kind.__pydantic_decorators__.model_validators.values()
        if any(each.info.mode != "after" for each in validators):
            return None  # It may have moved the old field itself.
        if kind.__pydantic_root_model__:
            return _contents(built.root)
        return {**vars(built), **(built.model_extra or {})}
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(built, each.name, None) for each in dataclasses.fields(kind)}
    return built if kind in (dict, list, tuple) else None
