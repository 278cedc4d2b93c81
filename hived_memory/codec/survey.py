"""A look through nested lists and dicts, a level at a time, so that the loops run in C."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from hived_memory.codec.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, Refusal

_STRIDE = 61  # A prime, so that a sample of records meets all their fields.
_NARROW = 64  # Up to here, a loop in Python is over before those in C have started.
_WIDE = 2**17  # In a wider level, a container that recurs is followed only once.
_USUAL_DEPTH = 32
_USUAL_ITEMS = 2**24


def kinds_in(level: list[Any], check: Callable[[], None]) -> tuple[set[type], int]:
    """The types of all values and keys, and how many levels they take. See `levels` for `check`."""
    found: set[type] = set()
    depth = 0
    while level and len(level) <= _NARROW and depth < _USUAL_DEPTH:
        below: list[Any] = []
        for value in level:
            found.add(kind := type(value))
            if kind is dict and len(below) <= _WIDE:
                found.update(map(type, value))
                below += value.values()
            elif kind is list and len(below) <= _WIDE:
                below += value
        if len(below) > _WIDE:
            break
        level, depth = below, depth + 1
    for _, kinds, dicts in levels(level, check) if level else ():
        found.update(kinds, map(type, set().union(*dicts)))
        depth += 1
    return found, depth


def levels(
    level: list[Any], check: Callable[[], None]
) -> Iterator[tuple[list[Any], set[type], list[dict[Any, Any]]]]:
    """At each depth: the values, their types, and the dicts among them.

    `check` is called if they may hold themselves, or the same parts over and over. An encoder
    would fill the memory with either before it gave up.
    """
    repeats = 1.0
    for depth in range(MAX_DEPTH + 1):
        kinds = set(map(type, level))
        dicts, lists = only({dict}, level, kinds), only({list}, level, kinds)
        if len(level) > 4 * _STRIDE and repeats * _text_size(level) > MAX_BYTES:
            check()
        yield level, kinds, dicts
        if not dicts and not lists:
            return
        width = sum(map(len, dicts)) + sum(map(len, lists))
        if repeats * width > (_WIDE if depth > _USUAL_DEPTH else _USUAL_ITEMS):
            check()
        if width > _WIDE:
            dicts, lists = distinct(dicts), distinct(lists)
            repeats *= width / (sum(map(len, dicts)) + sum(map(len, lists)) or 1)
        level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        if not level:
            return
    check()
    raise Refusal(TOO_DEEP)


def _text_size(values: list[Any]) -> int:
    """An estimate, from a sample."""
    return _STRIDE * sum([len(each) for each in values[::_STRIDE] if type(each) in (str, bytes)])


def only(wanted: set[type], values: list[Any], kinds: set[type]) -> list[Any]:
    """Those of the wanted types, among values that are of these kinds."""
    if wanted.isdisjoint(kinds):
        return []
    return values if kinds <= wanted else [each for each in values if type(each) in wanted]


def distinct(values: list[Any]) -> list[Any]:
    return list(dict(zip(map(id, values), values, strict=True)).values())
