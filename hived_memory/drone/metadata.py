"""A document's metadata on mindD, which stores and compares only strings, and `where` on it.

A number, a boolean or None is stored as its text, so it matches the string that spells it. A list
is a mark under its key, and a stamp for each item. One more stamp gives the values back as given.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

from hived_memory import mapping
from hived_memory._wire import semantic as wire
from hived_memory.codec.arrays import as_builtin
from hived_memory.errors import InvalidInputError, LimitError

MAX_LIST_ITEMS = 1000
_MAX_INTEGER_BITS = 1024

type Scalar = str | int | float | bool | None
type Metadata = Mapping[str, Scalar | Sequence[Scalar]]
type Where = Mapping[str, Scalar | Sequence[Scalar] | Set[Scalar] | Mapping[str, Scalar]]

_ORDERINGS = {
    ">": wire.PREDICATE_OP_GT,
    ">=": wire.PREDICATE_OP_GTE,
    "<": wire.PREDICATE_OP_LT,
    "<=": wire.PREDICATE_OP_LTE,
}


def stored(metadata: Metadata) -> dict[str, str]:
    strings: dict[str, str] = {}
    typed: dict[str, Scalar | list[Scalar]] = {}
    for key, value in _checked_items(metadata, "metadata"):
        what = f"the metadata value for {key[:40]!r}"
        if isinstance(value, list | tuple):
            typed[key] = items = _scalars(value, what)
            strings[key] = mapping.LIST_MARK
            strings |= {mapping.member_stamp(key, _text(item)): "1" for item in items}
        else:
            strings[key] = _text(scalar := _scalar(value, what))
            if not isinstance(scalar, str):
                typed[key] = scalar
    if typed:
        strings[mapping.TYPED_STAMP] = json.dumps(typed, ensure_ascii=False, separators=(",", ":"))
    return strings


def restored(strings: Mapping[str, str]) -> dict[str, Any]:
    metadata = {k: v for k, v in strings.items() if not k.startswith(mapping.STAMP_PREFIX)}
    if mapping.TYPED_STAMP in strings:
        with suppress(ValueError, TypeError, RecursionError):  # Any writer can forge a stamp.
            metadata |= json.loads(strings[mapping.TYPED_STAMP])
    return metadata


class Test(NamedTuple):
    """One condition of `where`, as mindD takes it."""

    key: str
    op: wire.PredicateOp
    values: tuple[str, ...]
    passes_lists: bool = False
    """mindD lets every list through, since it cannot look inside one. `holds` has the last word."""

    @property
    def predicate(self) -> wire.FieldPredicate:
        is_widened = self.passes_lists and self.op == wire.PREDICATE_OP_IN
        values = (*self.values, mapping.LIST_MARK) if is_widened else self.values
        return wire.FieldPredicate(key=self.key, op=self.op, values=values)

    def holds(self, strings: Mapping[str, str]) -> bool:
        """For a record that mindD has let through."""
        if not self.passes_lists or strings.get(self.key) != mapping.LIST_MARK:
            return True
        has_one = any(mapping.member_stamp(self.key, value) in strings for value in self.values)
        return has_one == (self.op == wire.PREDICATE_OP_IN)

    def alternatives(self) -> list[Test] | None:
        """Tests that mindD judges exactly, one of which holds if this does. '!=' has none."""
        if self.op != wire.PREDICATE_OP_IN:
            return None
        stamps = (mapping.member_stamp(self.key, value) for value in self.values)
        members = [Test(stamp, wire.PREDICATE_OP_EQ, ("1",)) for stamp in stamps]
        return members and [self._replace(passes_lists=False), *members]


def tests_of(where: Where) -> Iterator[Test]:
    for key, condition in _checked_items(where, "where"):
        what = f"where[{key[:40]!r}]"
        if not isinstance(condition, Mapping):
            choices = condition if isinstance(condition, list | tuple | Set) else [condition]
            texts = tuple(map(_text, _scalars(choices, what)))
            yield Test(key, wire.PREDICATE_OP_IN, texts, passes_lists=True)
            continue
        for sign, given in condition.items():
            value = _scalar(given, what)
            if sign == "!=":
                yield Test(key, wire.PREDICATE_OP_NEQ, (_text(value),), passes_lists=True)
            elif sign in _ORDERINGS and type(value) in (int, float):
                yield Test(key, _ORDERINGS[sign], (_text(value),))
            else:
                raise InvalidInputError(
                    f"{what} takes '!=' with a value, or '>', '>=', '<' or '<=' with a number"
                )


def _checked_items(given: Mapping[str, Any], what: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"{what} must be a dict, not {type(given).__name__}")
    for key, value in given.items():
        mapping.check_text(key, "a metadata key")
        if not key or key.lower().startswith(mapping.STAMP_PREFIX):
            raise InvalidInputError(
                f"a metadata key cannot be empty or start with {mapping.STAMP_PREFIX!r}; rename it"
            )
        yield key, value


def _scalars(values: Sequence[object] | Set[object], what: str) -> list[Scalar]:
    if len(values) > MAX_LIST_ITEMS:
        raise LimitError(f"{what} has over {MAX_LIST_ITEMS:,} items; shorten the list")
    return [_scalar(value, what) for value in values]


def _scalar(value: object, what: str) -> Scalar:
    if isinstance(value := as_builtin(value), str):
        return mapping.check_text(value, what)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        if int(value).bit_length() > _MAX_INTEGER_BITS:
            raise LimitError(f"{what} has over {_MAX_INTEGER_BITS:,} bits; make it a string")
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    found = value if isinstance(value, float) else type(value).__name__
    raise InvalidInputError(
        f"{what} must be a string, a finite number, a boolean, None or a list of those, not "
        f"{found}; give a time as a timestamp, and flatten what is nested"
    )


def _text(value: Scalar) -> str:
    """Equal numbers get one spelling, with no exponent, which Postgres would not compare."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{Decimal(repr(value)):f}"
    return json.dumps(value)
