"""Finding the place that keeps a value from being stored.

The encoders keep no paths. They come here when they meet a refusal, or suspect a cycle.
"""

from typing import Any

from hived_memory.codec import table
from hived_memory.codec.classes import Classes
from hived_memory.codec.layout import Layout
from hived_memory.codec.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, Refusal
from hived_memory.codec.objects import handler_of, is_secret

_NUMBERS = frozenset({type(None), bool, int, float})


def check(value: object, what: str, classes: Classes | None = None, *, exact: bool = True) -> None:
    """Raise the error for the first such place, if there is one, in time linear in the objects.

    With `classes`, objects must be declared. Without `exact`, only their data matters.
    """
    search = _Search(classes, exact)
    try:
        search.measure(value, 0, _ITEM)
    except Refusal as refusal:
        raise refusal.error(what, search.steps()) from None
    except RecursionError:
        raise Refusal(TOO_DEEP).error(what, search.steps()) from None


# How the path shows a step into a container: as [key], as .name, or not at all.
_ITEM, _FIELD, _FORM = range(3)


class _Search:
    def __init__(self, classes: Classes | None, exact: bool) -> None:
        self._classes, self._exact = classes, exact
        self._path: list[tuple[int, Any]] = []
        self._measured: dict[int, tuple[object, int, int]] = {}

    def steps(self) -> list[str]:
        return [
            f".{key!s:.40}" if style == _FIELD else f"[{_shown(key)}]"
            for style, key in self._path
            if style != _FORM
        ]

    def measure(self, value: Any, depth: int, style: int) -> tuple[int, int]:
        """The least bytes that it takes, and the levels below it."""
        kind = type(value)
        if depth > MAX_DEPTH:
            raise Refusal(TOO_DEEP)
        if kind in _NUMBERS or (not self._exact and is_secret(kind)):
            return 1, 0
        if kind is str or kind is bytes:
            size, levels = 1 + len(value), 0
        elif kind is list and id(value) not in self._measured and _are_numbers(value):
            size, levels = 1 + len(value), 1
            self._measured[id(value)] = value, size, levels
        elif id(value) in self._measured:
            _, size, levels = self._measured[id(value)]
        else:
            # Until it is measured, it counts as endless, which is what it is if we meet it again.
            self._measured[id(value)] = value, 0, MAX_DEPTH + 1
            size, levels = 1, 0
            for step, key, item, item_style in self._parts(value, style):
                self._path.append((step, key))
                item_size, below = self.measure(item, depth + 1, item_style)
                size, levels = size + item_size, max(levels, below + 1)
                self._path.pop()
            self._measured[id(value)] = value, size, levels
        if depth + levels > MAX_DEPTH:
            raise Refusal(TOO_DEEP)
        if size > MAX_BYTES:
            raise Refusal(TOO_LARGE)
        return size, levels

    def _parts(self, value: Any, style: int) -> list[tuple[int, Any, Any, int]]:
        """For each: the style of the step to it, its key, itself, and the style within it."""
        if type(value) is dict:
            step = _FIELD if style == _FIELD else _ITEM
            pairs = value.copy().items()
            return [(step, pair[0], each, _ITEM) for pair in pairs for each in pair]
        if type(value) is list:
            if style == _ITEM:
                return [(_ITEM, at, item, _ITEM) for at, item in enumerate(value.copy())]
            return [(_FORM, None, item, _ITEM if style == _FORM else style) for item in value]
        kind: type = type(value)
        handler = handler_of(kind)
        if isinstance(handler, table.Row):
            form = handler.split(value)
            return [(_FORM, None, form, _FORM if type(handler.shape) is tuple else _ITEM)]
        if self._classes is not None:
            self._classes.require(handler)
        form = handler.split(value) if self._exact else [handler.data(value)]
        return [(_FORM, None, form, _FIELD if handler.code == Layout.code else _FORM)]


def _are_numbers(items: list[Any]) -> bool:
    return bool(items) and _NUMBERS.issuperset(map(type, items))


def _shown(key: object) -> str:
    is_simple = type(key) in (str, bytes, float, bool, type(None))
    if is_simple or (type(key) is int and key.bit_length() < 128):
        return f"{key!r:.40}"
    return f"<{type(key).__name__}>"
