"""The layouts of dataclasses, enums and the like, and which handler stores which type."""

import dataclasses
from enum import Enum, Flag
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

import msgspec

from hived_memory.codec import table
from hived_memory.codec.layout import GONE, Layout, Values, Wrapper, attributes_of
from hived_memory.codec.limits import Refusal
from hived_memory.codec.models import Model, RootModel, is_pydantic, pydantic_default
from hived_memory.errors import InvalidInputError

_new, _set = object.__new__, object.__setattr__
_WRAPPED = (str, int, float, bytes, list, dict, frozendict)

SLOTTED: set[type] = set()
"""A framework's classes that are nothing but their slots. Its integration adds them."""


def _slots(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(kind.__mro__)
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType and not name.startswith("__")
    }


class _Record(Layout):
    """A dataclass, or a class made with attrs: [name, fields, attributes?]."""

    def __init__(self, kind: Any, fields: dict[str, Any]) -> None:
        super().__init__(kind)
        self._fields, self._names = fields, frozenset(fields)
        self._slots = _slots(kind)
        self._is_simple = not self._slots and kind.__dictoffset__ != 0

    def split(self, value: Any) -> list[Any]:
        if self._is_simple and (values := value.__dict__).keys() == self._names:
            return [self.name, values]
        values = dict(getattr(value, "__dict__", ()))
        for name in self._slots:
            if (item := getattr(value, name, _new)) is not _new:
                values[name] = item
        fields = {}
        for name, field in self._fields.items():
            if name in values or hasattr(value, name):
                fields[name] = values[name] if name in values else getattr(value, name)
            elif getattr(field, "init", True):
                raise Refusal(f"lacks its field {name}; set it")
        if values.keys() <= self._names:
            return [self.name, fields]
        attributes = attributes_of(self.kind, values, fields)
        return [self.name, fields, attributes] if attributes else [self.name, fields]

    def join(self, _: str, fields: Values, attributes: Values | None = None, *model: Any) -> Any:
        if model:  # The class was pydantic's when this was stored.
            extra, private = (*model, None, None)[1:3]
            fields, attributes = fields | (extra or {}), (attributes or {}) | (private or {})
        if fields.keys() != self._names:
            names = [name for name in self._fields if name in fields or self._is_due(name)]
            fields = self._completed(fields, names, self._default)
        if attributes:
            fields = {**fields, **attributes}
        if not self._is_simple:
            return self._built(fields)
        value = _new(self.kind)
        _set(value, "__dict__", fields)
        return value

    def _built(self, fields: Values) -> Any:
        value = _new(self.kind)
        for name, item in fields.items():
            if slot := self._slots.get(name):
                slot.__set__(value, item)
            elif hasattr(value, "__dict__"):
                value.__dict__[name] = item
            else:
                raise self._misfit(name, GONE)
        return value

    def _is_due(self, name: str) -> bool:
        """A field that the constructor does not take may never have been set."""
        is_taken = getattr(self._fields[name], "init", True)
        return is_taken or self._default(name, {}) is not dataclasses.MISSING

    def _default(self, name: str, _: Values) -> Any:
        field = self._fields[name]
        default = field.default
        if hasattr(default, "is_required"):  # pydantic's Field, in a dataclass of pydantic's
            return pydantic_default(default, {})
        factory = getattr(field, "default_factory", None) or getattr(default, "factory", None)
        if callable(factory):
            return factory()
        is_missing = default is msgspec.NODEFAULT or type(default).__module__.startswith("attr.")
        return dataclasses.MISSING if is_missing else default


class _Struct(_Record):
    """msgspec's, which only its constructor can make. That is msgspec's code, not the class's."""

    def __init__(self, kind: Any) -> None:
        # Not msgspec.structs.fields(), which fails if any name in an annotation is undefined.
        names, defaults = kind.__struct_fields__, kind.__struct_defaults__
        required = [msgspec.NODEFAULT] * (len(names) - len(defaults))
        fields = (dataclasses.field(default=each) for each in (*required, *defaults))
        super().__init__(kind, dict(zip(names, fields, strict=True)))

    def _built(self, fields: Values) -> Any:
        return self.kind(**fields)


class _NamedTuple(Layout):
    """[name, fields]."""

    def split(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise Refusal("has attributes beside its fields; make it a dataclass")
        return [self.name, dict(zip(self.kind._fields, value, strict=True))]

    def join(self, _: str, fields: Values) -> Any:
        if tuple(fields.keys()) != self.kind._fields:
            fields = self._completed(fields, self.kind._fields, self._default)
        return tuple.__new__(self.kind, fields.values())

    def _default(self, name: str, _: Values) -> Any:
        return self.kind._field_defaults.get(name, dataclasses.MISSING)


class _Enum(Wrapper):
    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._members = {repr(member._value_): member for member in kind.__members__.values()}

    def split(self, value: Any) -> list[Any]:
        if not isinstance(value, Flag) and value._name_ not in self.kind.__members__:
            raise Refusal(f"is not one of the members of {self.kind.__name__}; store its value")
        return [self.name, value._value_]

    def join(self, _: str, value: Any) -> Any:
        if (member := self._members.get(repr(value))) is not None:
            return member
        for member in self._members.values():
            if member._value_ == value:
                return member
        if issubclass(self.kind, Flag) and type(value) is int:
            try:
                return self.kind(value)
            except ValueError:
                pass
        name = self.kind.__name__
        raise InvalidInputError(f"a stored {name} is no longer one of its members; put it back")

    def data(self, value: Any) -> Any:
        return value._value_


class _Subclass(Wrapper):
    """A subclass of a built-in type that adds only behaviour."""

    def __init__(self, kind: Any, base: Any) -> None:
        super().__init__(kind)
        self._base = base
        self._is_mutable = base in (list, dict)
        base.__new__(kind)  # Fails for a class that keeps data where we cannot see it.

    def split(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise Refusal(
                f"is of type {self.kind.__name__}, and has attributes that would be lost; "
                f"convert it to {self._base.__name__}"
            )
        return [self.name, self.data(value)]

    def join(self, _: str, data: Any) -> Any:
        if type(data) is not self._base:
            raise TypeError("not the class's base")
        value = self._base.__new__(self.kind, data)
        if self._is_mutable:
            self._base.__init__(value, data)
        return value

    def data(self, value: Any) -> Any:
        if self._is_mutable:
            return self._base.copy(value)
        return self._base(self._base.__getnewargs__(value)[0])


def is_model(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or is_pydantic(kind)


def is_secret(kind: type) -> bool:
    return hasattr(kind, "get_secret_value")


def _layout(kind: Any) -> Layout | None:
    if issubclass(kind, Enum):
        return _Enum(kind)
    if is_pydantic(kind):
        return RootModel(kind) if kind.__pydantic_root_model__ else Model(kind)
    if is_model(kind) or hasattr(kind, "__attrs_attrs__"):
        _new(kind)  # Fails for a class that keeps data where we cannot see it.
        fields = dataclasses.fields(kind) if is_model(kind) else kind.__attrs_attrs__
        return _Record(kind, {field.name: field for field in fields})
    if kind in SLOTTED:
        return _Record(kind, {name: dataclasses.field(default=None) for name in _slots(kind)})
    if issubclass(kind, msgspec.Struct) and not hasattr(kind, "__post_init__"):
        return _Struct(kind)
    if issubclass(kind, tuple) and hasattr(kind, "_field_defaults"):
        return _NamedTuple(kind)
    base = next((each for each in kind.__mro__ if each in _WRAPPED or table.row_of(each)), None)
    return _Subclass(kind, base) if base in _WRAPPED and not _slots(kind) else None


@lru_cache(maxsize=4096)
def handler_of(kind: type) -> table.Row | Layout:
    """What stores values of exactly this type."""
    if is_secret(kind):
        raise Refusal(
            f"is a {kind.__name__}, and secrets are not stored; keep it outside the value"
        )
    try:
        handler = table.row_of(kind) or _layout(kind)
    except TypeError, NameError:
        handler = None
    if handler is None:
        raise Refusal(
            f"is of type {kind.__name__}, which cannot be stored; convert it to plain data, "
            "a dataclass or a pydantic model"
        )
    return handler
