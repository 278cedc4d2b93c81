"""The layouts of pydantic's models. Nothing here imports pydantic."""

import dataclasses
import sys
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

from hived_memory.codec.layout import GONE, Layout, Values, Wrapper, attributes_of, plain
from hived_memory.codec.limits import Refusal

_new, _set = object.__new__, object.__setattr__


class Model(Layout):
    """A pydantic model: [name, fields], or [name, fields, attributes, given, extra, private].

    `given` lists the fields that count as set.
    """

    def __init__(self, kind: Any) -> None:
        super().__init__(kind)
        self._fields = dict(kind.model_fields)
        self._names = frozenset(self._fields)
        self._hidden = {name for name, field in self._fields.items() if field.exclude}
        self._set_given = _setter(kind, "__pydantic_fields_set__")
        self._set_extra = _setter(kind, "__pydantic_extra__")
        self._set_private = _setter(kind, "__pydantic_private__")
        self._takes_extra = kind.model_config.get("extra") == "allow"
        self._private = getattr(kind, "__private_attributes__", {})

    def split(self, value: Any) -> list[Any]:
        fields, attributes = value.__dict__, None
        if fields.keys() != self._names:
            attributes = attributes_of(self.kind, fields, self._names) or None
            if lacking := self._names - fields.keys():
                raise Refusal(f"lacks its field {min(lacking)}; set it")
            fields = {name: fields[name] for name in self._fields}
        given = value.__pydantic_fields_set__
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        if extra and not self._takes_extra:
            raise Refusal("has extra fields, which its class does not allow; set extra='allow'")
        if extra or private or attributes or given != self._names:
            return [self.name, fields, attributes, sorted(given), extra or None, private or None]
        return [self.name, fields]

    def join(
        self,
        _: str,
        fields: Values,
        attributes: Values | None = None,
        given: list[str] | None = None,
        extra: Values | None = None,
        private: Values | None = None,
    ) -> Any:
        value = _new(self.kind)
        self._set_given(value, set(fields if given is None else list.copy(given)))
        if fields.keys() != self._names:
            # What was extra may have become a field, as happens when an SDK is upgraded.
            gained = {name: extra.pop(name) for name in self._names & extra.keys()} if extra else {}
            fields = self._completed(fields | gained, self._fields, self._default)
        if extra and not self._takes_extra:
            raise self._misfit(next(iter(extra.keys())), GONE)
        if private or self._private:
            private = self._with_private_defaults({**(private or {})})
        _set(value, "__dict__", {**fields, **attributes} if attributes else fields)
        self._set_extra(value, {**(extra or {})} if self._takes_extra else None)
        self._set_private(value, private)
        return value

    def data(self, value: Any) -> Any:
        """Without what the model keeps out of its own dumps."""
        fields = value.__dict__
        if self._hidden or fields.keys() != self._names:
            shown = self._names - self._hidden
            fields = {name: item for name, item in fields.items() if name in shown}
        return plain(self.name, fields, extra=value.__pydantic_extra__)

    def _default(self, name: str, earlier: Values) -> Any:
        return pydantic_default(self._fields[name], earlier)

    def _with_private_defaults(self, private: Values) -> Values:
        for name, attribute in self._private.items():
            if name not in private:
                factory = attribute.default_factory
                default = factory() if factory else attribute.get_default()
                if default is not sys.modules["pydantic_core"].PydanticUndefined:
                    private[name] = default
        return private


def _setter(kind: type, name: str) -> Callable[[Any, Any], Any]:
    if isinstance(slot := getattr(kind, name, None), MemberDescriptorType):
        return slot.__set__
    return lambda value, item: item and _set(value, name, item)  # A RootModel has None instead.


def pydantic_default(field: Any, earlier: Values) -> Any:
    if field.is_required():
        return dataclasses.MISSING
    return field.get_default(call_default_factory=True, validated_data=earlier)


class RootModel(Wrapper, Model):
    def split(self, value: Any) -> list[Any]:
        name, fields, *rest = super().split(value)
        return [name, fields["root"], *rest]

    def join(self, name: str, root: Any, *rest: Any) -> Any:
        return super().join(name, {"root": root}, *rest)

    def data(self, value: Any) -> Any:
        return value.root


def is_pydantic(kind: object) -> bool:
    models = sys.modules.get("pydantic.main")  # Nobody has a model without having imported it.
    return models is not None and isinstance(kind, type) and issubclass(kind, models.BaseModel)
