"""Objects as a class name and fields. Rebuilding one runs no constructor and no validator.

What a class needs is worked out once, in its layout.
"""

import dataclasses
import sys
from collections.abc import Callable, Collection
from enum import Enum, Flag
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, TypeAlias
from zlib import crc32

import msgspec

from hived_memory.codec import table
from hived_memory.codec.limits import Refusal
from hived_memory.errors import InvalidInputError

Values: TypeAlias = dict[str, Any]

_new, _set = object.__new__, object.__setattr__
_WRAPPED = (str, int, float, bytes, list, dict)


class Layout:
    """How the objects of one class are taken apart and put together."""

    code, tag = 64, "$object"

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.name: str = kind.__name__
        if "." in kind.__module__:  # An SDK uses one name in many modules.
            self.name += f"#{crc32(kind.__module__.encode()) & 0xFFFF:04x}"

    def split(self, value: Any) -> list[Any]:
        """Its form, which starts with the class's name."""
        raise NotImplementedError

    def join(self, *form: Any) -> Any:
        """The object, from what follows the name."""
        raise NotImplementedError

    def data(self, value: Any) -> Any:
        """What a reader without the class gets."""
        return self.split(value)[1]

    def _misfit(self, field: str, problem: str) -> InvalidInputError:
        path = f"{self.kind.__name__}.{field:.80}"
        return InvalidInputError(f"the field {path!r} {problem}", path=path)

    def _completed(
        self, stored: Values, names: Collection[str], default: Callable[[str, Values], Any]
    ) -> Values:
        """The stored fields in the class's order, and defaults for those that it has gained."""
        for name in stored:
            if name not in names:
                raise self._misfit(name, GONE)
        fields: Values = {}
        for name in names:
            fields[name] = stored[name] if name in stored else default(name, fields)
            if fields[name] is dataclasses.MISSING:
                raise self._misfit(name, "was not stored; give it a default")
        return fields


GONE = "is stored, but the class no longer has it; put it back, or read the data without a type"


def plain(data: Any, attributes: Any = None, given: Any = None, extra: Any = None, *_: Any) -> Any:
    """An object for a reader without its class, from what follows the name in its form."""
    return {**data, **extra} if extra else data


def _attributes(kind: type, values: Values, fields: Collection[str]) -> Values:
    """What has been set on an object beside its fields, apart from caches."""
    return {
        name: value
        for name, value in values.items()
        if name not in fields
        and name not in ("__orig_class__", "__pydantic_private__", "__pydantic_extra__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }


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
        attributes = _attributes(self.kind, values, fields)
        return [self.name, fields, attributes] if attributes else [self.name, fields]

    def join(self, fields: Values, attributes: Values | None = None) -> Any:
        if fields.keys() != self._names:
            names = [name for name in self._fields if name in fields or self._is_due(name)]
            fields = self._completed(fields, names, self._default)
        return self._built({**fields, **attributes} if attributes else fields)

    def _built(self, fields: Values) -> Any:
        value = _new(self.kind)
        if self._is_simple:
            _set(value, "__dict__", fields)
            return value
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
            return _pydantic_default(default, {})
        factory = getattr(field, "default_factory", None) or getattr(default, "factory", None)
        if callable(factory):
            return factory()
        is_missing = default is msgspec.NODEFAULT or type(default).__module__.startswith("attr.")
        return dataclasses.MISSING if is_missing else default


class _Struct(_Record):
    """msgspec's, which only its constructor can make. That is msgspec's code, not the class's."""

    def _built(self, fields: Values) -> Any:
        return self.kind(**fields)


class _NamedTuple(Layout):
    """[name, fields]."""

    def split(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise Refusal("has attributes beside its fields; make it a dataclass")
        return [self.name, dict(zip(self.kind._fields, value, strict=True))]

    def join(self, fields: Values) -> Any:
        if tuple(fields.keys()) != self.kind._fields:
            fields = self._completed(fields, self.kind._fields, self._default)
        return tuple.__new__(self.kind, fields.values())

    def _default(self, name: str, _: Values) -> Any:
        return self.kind._field_defaults.get(name, dataclasses.MISSING)


class _Model(Layout):
    """A pydantic model: [name, fields], or [name, fields, attributes, given, extra, private].

    `given` lists the fields that count as set.
    """

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._fields = dict(kind.model_fields)
        self._names = frozenset(self._fields)
        self._hidden = {name for name, field in self._fields.items() if field.exclude}
        self._is_root = kind.__pydantic_root_model__
        self._takes_extra = kind.model_config.get("extra") == "allow"
        self._private = getattr(kind, "__private_attributes__", {})

    def split(self, value: Any) -> list[Any]:
        fields, attributes = value.__dict__, None
        if fields.keys() != self._names:
            attributes = _attributes(self.kind, fields, self._names) or None
            if lacking := self._names - fields.keys():
                raise Refusal(f"lacks its field {min(lacking)}; set it")
            fields = {name: fields[name] for name in self._fields}
        given = value.__pydantic_fields_set__
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        if extra or private or attributes or given != self._names:
            return [self.name, fields, attributes, sorted(given), extra or None, private or None]
        return [self.name, fields]

    def join(
        self,
        fields: Values,
        attributes: Values | None = None,
        given: list[str] | None = None,
        extra: Values | None = None,
        private: Values | None = None,
    ) -> Any:
        value = _new(self.kind)
        _set(value, "__pydantic_fields_set__", set(fields if given is None else list.copy(given)))
        if fields.keys() != self._names:
            # What was extra may have become a field, as happens when an SDK is upgraded.
            gained = {name: extra.pop(name) for name in self._names & extra.keys()} if extra else {}
            fields = self._completed(fields | gained, self._fields, self._default)
        if extra and not self._takes_extra:
            raise self._misfit(next(iter(extra.keys())), GONE)
        if private or self._private:
            private = self._with_private_defaults({**(private or {})})
        _set(value, "__dict__", {**fields, **attributes} if attributes else fields)
        if not self._is_root:  # There these are no slots, and would land among the fields.
            _set(value, "__pydantic_extra__", {**(extra or {})} if self._takes_extra else None)
        if private or not self._is_root:
            _set(value, "__pydantic_private__", private)
        return value

    def data(self, value: Any) -> Any:
        """Without what the model keeps out of its own dumps."""
        fields = value.__dict__
        if self._hidden or fields.keys() != self._names:
            shown = self._names - self._hidden
            fields = {name: item for name, item in fields.items() if name in shown}
        return plain(fields, extra=value.__pydantic_extra__)

    def _default(self, name: str, earlier: Values) -> Any:
        return _pydantic_default(self._fields[name], earlier)

    def _with_private_defaults(self, private: Values) -> Values:
        for name, attribute in self._private.items():
            if name not in private:
                factory = attribute.default_factory
                default = factory() if factory else attribute.get_default()
                if default is not sys.modules["pydantic_core"].PydanticUndefined:
                    private[name] = default
        return private


def _pydantic_default(field: Any, earlier: Values) -> Any:
    if field.is_required():
        return dataclasses.MISSING
    return field.get_default(call_default_factory=True, validated_data=earlier)


class _Wrapper(Layout):
    """An object that stands for one value: [name, value]."""

    code, tag = 65, "$wrapper"


class _RootModel(_Wrapper, _Model):
    def split(self, value: Any) -> list[Any]:
        name, fields, *rest = super().split(value)
        return [name, fields["root"], *rest]

    def join(self, root: Any, *rest: Any) -> Any:
        return super().join({"root": root}, *rest)

    def data(self, value: Any) -> Any:
        return value.root


class _Enum(_Wrapper):
    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._members = {repr(member.value): member for member in kind.__members__.values()}

    def split(self, value: Any) -> list[Any]:
        if not isinstance(value, Flag) and value.name not in self.kind.__members__:
            raise Refusal(f"is not one of the members of {self.kind.__name__}; store its value")
        return [self.name, value.value]

    def join(self, value: Any) -> Any:
        if (member := self._members.get(repr(value))) is not None:
            return member
        for member in self._members.values():
            if member.value == value:
                return member
        if issubclass(self.kind, Flag) and type(value) is int:
            try:
                return self.kind(value)
            except ValueError:
                pass
        name = self.kind.__name__
        raise InvalidInputError(f"a stored {name} is no longer one of its members; put it back")

    def data(self, value: Any) -> Any:
        return value.value


class _Subclass(_Wrapper):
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

    def join(self, data: Any) -> Any:
        if type(data) is not self._base:
            raise TypeError("not the class's base")
        value = self._base.__new__(self.kind, data)
        if self._is_mutable:
            self._base.__init__(value, data)
        return value

    def data(self, value: Any) -> Any:
        if self._is_mutable:
            return self._base.copy(value)
        return self._base.__getnewargs__(value)[0]


def is_pydantic(kind: object) -> bool:
    models = sys.modules.get("pydantic.main")  # Nobody has a model without having imported it.
    return models is not None and isinstance(kind, type) and issubclass(kind, models.BaseModel)


def is_model(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or is_pydantic(kind)


def is_secret(kind: type) -> bool:
    return hasattr(kind, "get_secret_value")


def _layout(kind: Any) -> Layout | None:
    if issubclass(kind, Enum):
        return _Enum(kind)
    if is_pydantic(kind):
        return _RootModel(kind) if kind.__pydantic_root_model__ else _Model(kind)
    if is_model(kind) or hasattr(kind, "__attrs_attrs__"):
        _new(kind)  # Fails for a class that keeps data where we cannot see it.
        fields = dataclasses.fields(kind) if is_model(kind) else kind.__attrs_attrs__
        return _Record(kind, {field.name: field for field in fields})
    if issubclass(kind, msgspec.Struct) and not hasattr(kind, "__post_init__"):
        return _Struct(kind, {field.name: field for field in msgspec.structs.fields(kind)})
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
    except (TypeError, NameError):
        handler = None
    if handler is None:
        raise Refusal(
            f"is of type {kind.__name__}, which cannot be stored; convert it to plain data, "
            "a dataclass or a pydantic model"
        )
    return handler


CODES = (Layout.code, _Wrapper.code)
TAGS = (Layout.tag, _Wrapper.tag)
