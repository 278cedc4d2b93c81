"""Values as JSON, with a tag such as {"$bytes": "aGk="} for each type that JSON lacks."""

import json
from datetime import datetime
from itertools import chain
from math import isfinite
from typing import Any

import msgspec

from hived_memory.codec import arrays, diagnosis, reading, survey, table
from hived_memory.codec.classes import Classes
from hived_memory.codec.layout import TAGS, Layout
from hived_memory.codec.limits import MAX_DEPTH, TOO_DEEP, Refusal
from hived_memory.codec.objects import handler_of, is_secret

_LONGEST_INT_BITS = 10_000  # Python refuses to write much longer ones in decimal.
_LONG_CONTAINER = 24
_MASK = "**********"

# Past these, a value may hold itself or the same parts over and over, and is checked for that.
_USUAL_DEPTH = 24
_USUAL_ITEMS = 2**20

_CONSTANTS = frozenset({type(None), bool})
_CONSTANTS_AND_TEXT = _CONSTANTS | {str}
_JSON = _CONSTANTS_AND_TEXT | {int, float, list, dict}
_READERS = {row.tag: row.read for row in table.ROWS}

_to_json = msgspec.json.Encoder().encode


def encode(value: object, what: str, *, exact: bool) -> tuple[bool, bytes]:
    """Whether it needed a tag, and its JSON. Without `exact`, an object becomes its data."""
    speller = _Speller(value, what, exact)
    try:
        data = _to_json(speller.spell_all())
        # More of these than we made means that one of the user's keys may look like a tag.
        if not speller.tags or data.count(b'{"$') == speller.tags:
            return speller.tags > 0, data
    except UnicodeEncodeError:
        pass
    speller.is_careful, speller.as_they_are = True, _CONSTANTS
    return True, _to_json(speller.spell_all())


def decode(data: bytes, classes: Classes | None, what: str) -> Any:
    """Without `classes`, each object comes back as its fields."""

    def attempt(joins: reading.Joins) -> Any:
        mapping = table.Fields if joins.is_hashable else None

        def read(found: dict[str, Any]) -> Any:
            if len(found) == 1:
                [(key, form)] = found.items()
                if key in TAGS:
                    return joins[form[0]](*form)
                if key.startswith("$$"):
                    found = {key[1:]: form}
                elif key.startswith("$"):
                    return _READERS[key](dict(form) if type(form) is mapping else form)
            return mapping(found) if mapping else found

        return json.JSONDecoder(object_hook=read).decode(str(data, "utf-8"))

    return reading.read(attempt, classes, what)


def for_display(value: object) -> Any:
    """JSON data for the commands' output, which nothing reads back."""
    return _DisplaySpeller(value, "the result", exact=False).spell_all()


class _Speller:
    """Makes a copy of a value out of the types that JSON has."""

    tags = 0
    is_careful = False
    """Keys that look like tags and lone surrogates are rare, and wait for a second try."""
    as_they_are = _CONSTANTS_AND_TEXT
    _items = 0
    _is_checked = False

    def __init__(self, root: object, what: str, exact: bool) -> None:
        self._root, self._what, self._exact = root, what, exact

    def spell_all(self) -> Any:
        try:
            return self._spell(self._root, 0)
        except (Refusal, RecursionError) as error:
            self._check()
            refusal = error if isinstance(error, Refusal) else Refusal(TOO_DEEP)
            raise refusal.error(self._what) from None

    def _check(self) -> None:
        if not self._is_checked:
            self._is_checked = True
            diagnosis.check(self._root, self._what, exact=self._exact)

    def _spell(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is not dict and kind is not list:
            return self._spell_other(value, kind, depth)
        if depth > _USUAL_DEPTH or self._items > _USUAL_ITEMS:
            self._check()
        self._items += len(value)
        if len(value) > _LONG_CONTAINER and not self.is_careful and self._is_json(value, depth):
            return value
        copy, as_they_are, depth = value.copy(), self.as_they_are, depth + 1
        if kind is list:
            pairs: Any = enumerate(copy)
        else:
            for key in copy:
                if type(key) is not str or self.is_careful:
                    return self._spell_keys_too(copy, depth)
            pairs = copy.items()
        for key, item in pairs:
            kind = type(item)
            if not (
                kind in as_they_are
                or (kind is int and item.bit_length() <= _LONGEST_INT_BITS)
                or (kind is float and isfinite(item))
            ):
                copy[key] = self._spell(item, depth)
        return copy

    def _is_json(self, value: Any, depth: int) -> bool:
        """For a long list or dict, this is quicker than copying it."""
        for level, kinds, dicts in survey.levels([value], self._check):
            if not kinds <= _JSON or not set(map(type, chain.from_iterable(dicts))) <= {str}:
                return False
            if depth > MAX_DEPTH or not _are_usual(survey.only({int, float}, level, kinds)):
                return False
            depth += 1
        return True

    def _spell_keys_too(self, mapping: dict[Any, Any], depth: int) -> Any:
        keys, items = [], []
        for key, item in mapping.items():
            keys.append(self._spell(key, depth))
            items.append(self._spell(item, depth))
        if not all(type(key) is str for key in keys) or len(set(keys)) < len(keys):
            self.tags += 1
            return {table.MAP.tag: list(map(list, zip(keys, items, strict=True)))}
        if self.is_careful and len(keys) == 1 and keys[0].startswith("$"):
            keys[0] = "$" + keys[0]
        return dict(zip(keys, items, strict=True))

    def _spell_other(self, value: Any, kind: type, depth: int) -> Any:
        if kind in self.as_they_are or (kind is str and not table.has_surrogate(value)):
            return value
        if kind is int and value.bit_length() <= _LONGEST_INT_BITS:
            return value
        if kind is float and isfinite(value):
            return value
        if not self._exact and is_secret(kind):
            return _MASK
        handler = handler_of(kind)
        if not self._exact:
            if kind is table.Fields:
                return self._spell(dict(value), depth)
            if isinstance(handler, Layout):
                return self._spell(handler.data(value), depth + 2)
            if handler is table.NUMPY_SCALAR and type(data := arrays.as_builtin(value)) is not kind:
                return self._spell(data, depth)
        self.tags += 1
        form = self._spell(handler.split(value), depth + 1)
        if handler is table.SET or handler is table.FROZENSET:
            form.sort(key=repr)
        return {handler.tag: form}


def _are_usual(numbers: list[float]) -> bool:
    """Whether all are finite, and none is huge."""
    try:
        return isfinite(sum(numbers, 0.0))
    except OverflowError:
        return False


class _DisplaySpeller(_Speller):
    is_careful = True

    def _spell_other(self, value: Any, kind: type, depth: int) -> Any:
        if kind is tuple:
            return self._spell(list(value), depth)
        if kind is datetime:
            return value.isoformat().replace("+00:00", "Z")
        if kind is frozenset:
            value, kind = set(value), set
        return super()._spell_other(value, kind, depth)

    def _check(self) -> None:
        """What was read has no cycle, and may be at the limit of depth before it is wrapped."""
