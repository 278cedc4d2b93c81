"""Which items and namespaces a search of the store asks for."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langgraph.store.base import MatchCondition

from hived_memory.errors import InvalidInputError

type Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def test_of(filter: Mapping[str, Any]) -> Test:
    """Each key is an operator or a field. A dot in a field's name can also lead into a dict."""
    tests = [_test(key, wanted) for key, wanted in filter.items()]
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def fits(namespace: tuple[str, ...], conditions: Iterable[MatchCondition]) -> bool:
    for match_type, path in conditions:
        labels = (
            namespace[: len(path)] if match_type == "prefix" else namespace[::-1][: len(path)][::-1]
        )
        if len(labels) < len(path) or any(
            a not in ("*", b) for a, b in zip(path, labels, strict=True)
        ):
            return False
    return True


def _test(key: str, wanted: Any) -> Test:
    if key in ("$eq", "$ne"):
        wanted, is_equal = _listed(wanted), key == "$eq"
        return lambda value: bool(_listed(value) == wanted) is is_equal
    if key in _ORDERINGS:
        return lambda value: _is_ordered(_ORDERINGS[key], value, wanted)
    if key.startswith("$"):
        known = ", ".join(["$eq", "$ne", *_ORDERINGS])
        raise InvalidInputError(f"a filter has no operator {key!r:.40}; use {known}")
    test = test_of(wanted) if isinstance(wanted, Mapping) else _test("$eq", wanted)
    return lambda value: isinstance(value, Mapping) and test(_field(value, key))


def _field(value: Any, key: str) -> Any:
    if not isinstance(value, Mapping):
        return None
    first, dot, rest = key.partition(".")
    return _field(value.get(first), rest) if dot and key not in value else value.get(key)


def _listed(value: Any) -> Any:
    return list(value) if type(value) is tuple else value


def _is_ordered(compare: Callable[[Any, Any], Any], value: Any, wanted: Any) -> bool:
    """As numbers if both read as such. An item that lacks the field, or cannot compare, fails."""
    try:
        return bool(compare(float(value), float(wanted)))
    except TypeError, ValueError, OverflowError:
        try:
            return bool(compare(value, wanted))
        except TypeError:
            return False
