"""The types that come back exactly with no declaration. Adding one is adding a row.

The rows' `join` functions are the whole of what stored bytes can make us call.
"""

import ipaddress
import pathlib
import re
import sys
from array import array
from base64 import b64decode, b64encode
from collections import (
    ChainMap,
    Counter,
    OrderedDict,
    UserDict,
    UserList,
    UserString,
    defaultdict,
    deque,
)
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import partial
from operator import attrgetter
from time import struct_time
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID

lazy import pydantic_core
lazy from pydantic import networks

from hived_memory.codec import arrays, times
from hived_memory.codec.limits import Refusal


class Row:
    """One type, and the simpler value, its form, that stands for it."""

    def __init__(
        self,
        code: int | None,
        tag: str,
        kind: type | str | None,
        shape: type | tuple[Any, ...],
        split: Callable[[Any], Any],
        join: Callable[..., Any] | None = None,
    ) -> None:
        self.code = code
        """Its msgpack extension."""
        self.tag = tag
        """Its key in JSON."""
        self.kind = kind
        """Its class, or the class's name if importing it would be a waste."""
        self.shape = shape
        """The form's type. A tuple means a list of such items, which `join` gets one by one."""
        self.split = split
        self.join: Any = join or kind

    def read(self, form: Any) -> Any:
        shape = self.shape
        if type(form) is shape:
            return self.join(form)
        if (
            type(shape) is tuple
            and type(form) is list
            and all(map(isinstance, form, shape, strict=False))
        ):
            return self.join(*form)
        raise ValueError(f"not the form of {self.tag}")


class Fields(dict[Any, Any]):
    """An object's fields, for a reader without its class, where it is a key or is in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


def _listed(*names: str) -> Callable[[Any], list[Any]]:
    pick = attrgetter(*names)
    return lambda value: list(pick(value))


def _short(*numbers: int) -> list[int]:
    """For types that divide their numbers, which takes minutes for a megabyte of digits."""
    if max(map(int.bit_length, numbers)) > 2**18:
        raise Refusal("has a number of over 262,144 bits; store its integers")
    return list(numbers)


_FACTORIES: dict[str | None, Any] = {None: None} | {
    kind.__name__: kind
    for kinds in (
        (bool, int, float, complex, str, bytes, bytearray, list, tuple, set, frozenset, dict),
        (frozendict, Counter, OrderedDict, defaultdict, deque, Decimal, Fraction, timedelta),
    )
    for kind in kinds
}


def _split_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise Refusal(
            "is a defaultdict whose factory cannot be stored; use a built-in type such as list"
        )
    return [name, dict(value)]


def _split_url(url: Any) -> list[str]:
    form = [type(url).__name__, str(url)]
    try:
        twin = _join_url(*form)
    except LookupError, ValueError:
        twin = None
    if type(twin) is not type(url) or twin != url:
        raise Refusal(f"is a {form[0]} that would not come back as it is; store its str()")
    return form


def _join_url(name: str, text: str) -> Any:
    kind = vars(pydantic_core if name in ("Url", "MultiHostUrl") else networks)[name]
    if not _is_url(kind):
        raise ValueError("not a URL's class")
    return kind(text)


def _is_url(kind: type) -> bool:
    return kind.__module__.startswith("pydantic") and hasattr(kind, "unicode_string")


_SURROGATE = re.compile("([\ud800-\udfff])")


def has_surrogate(text: str) -> bool:
    """Whether UTF-8 cannot say it."""
    return not text.isascii() and _SURROGATE.search(text) is not None


def _split_text(text: str) -> list[str | int]:
    pieces = _SURROGATE.split(text)
    return [ord(piece) if at % 2 else piece for at, piece in enumerate(pieces) if piece]


def _join_text(pieces: list[str | int]) -> str:
    return "".join(chr(piece) if isinstance(piece, int) else piece for piece in pieces)


def _join_map(pairs: list[Any]) -> dict[Any, Any]:
    return {key: item for key, item in pairs}  # noqa: C416, as dict() would expand a huge range


_Name = str | None
_MOMENT = (str, _Name, int, str)
_NUMPY = (str | list, list, bytes)

# fmt: off
# What msgpack has, at least in part, and JSON lacks.
BYTES = Row(None, "$bytes", bytes, str, lambda it: b64encode(it).decode(),
            partial(b64decode, validate=True))
FLOAT = Row(None, "$float", float, str, repr, float)
MAP = Row(None, "$map", None, list, lambda it: list(map(list, it.items())), _join_map)
BIG_INT = Row(4, "$int", int, str, hex, partial(int, base=16))
RAW_TEXT = Row(5, "$text", str, list, _split_text, _join_text)

SET = Row(2, "$set", set, list, list)
FROZENSET = Row(3, "$frozenset", frozenset, list, list)
ZONE = Row(10, "$zone", None, (str | timedelta, str), times.split_zone, times.join_zone)
NUMPY_SCALAR = Row(41, "$numpy", None, _NUMPY, arrays.split_numpy,
                   lambda *form: arrays.join_numpy(*form)[()])
URL = Row(42, "$url", None, (str, str), _split_url, _join_url)

ROWS = (
    BYTES, FLOAT, MAP, BIG_INT, RAW_TEXT, SET, FROZENSET, ZONE, NUMPY_SCALAR, URL,
    Row(1, "$tuple", tuple, list, list),
    Row(6, "$datetime", datetime, _MOMENT, times.split_moment,
        partial(times.join_moment, datetime)),
    Row(7, "$date", date, str, date.isoformat, date.fromisoformat),
    Row(8, "$time", time, _MOMENT, times.split_moment, partial(times.join_moment, time)),
    Row(9, "$timedelta", timedelta, (int, int, int), _listed("days", "seconds", "microseconds")),
    Row(11, "$struct_time", struct_time, list, lambda it: [*it, it.tm_zone, it.tm_gmtoff]),
    Row(12, "$decimal", Decimal, str, str),
    Row(13, "$fraction", Fraction, (int, int), lambda it: _short(*it.as_integer_ratio()),
        lambda *form: Fraction(*_short(*form))),
    Row(14, "$complex", complex, (float, float), _listed("real", "imag")),
    Row(15, "$uuid", UUID, str, str),
    Row(16, "$path", type(pathlib.Path()), str, str),
    Row(17, "$posix_path", pathlib.PurePosixPath, str, str),
    Row(18, "$windows_path", pathlib.PureWindowsPath, str, str),
    Row(19, "$ipv4", ipaddress.IPv4Address, str, str),
    Row(20, "$ipv6", ipaddress.IPv6Address, str, str),
    Row(21, "$ipv4_network", ipaddress.IPv4Network, str, str),
    Row(22, "$ipv6_network", ipaddress.IPv6Network, str, str),
    Row(23, "$ipv4_interface", ipaddress.IPv4Interface, str, str),
    Row(24, "$ipv6_interface", ipaddress.IPv6Interface, str, str),
    Row(25, "$pattern", re.Pattern, (str | bytes, int), _listed("pattern", "flags"),
        lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG.value)),
    Row(26, "$range", range, (int, int, int), lambda it: _short(it.start, it.stop, it.step),
        lambda *form: range(*_short(*form))),
    Row(27, "$slice", slice, (object, object, object), _listed("start", "stop", "step")),
    Row(28, "$bytearray", bytearray, bytes, bytes),
    Row(29, "$memoryview", memoryview, (bytes, str, list, bool), arrays.split_view,
        arrays.join_view),
    Row(30, "$array", array, (str, list), arrays.split_array),
    Row(31, "$deque", deque, (list, int | None), lambda it: [list(it), it.maxlen]),
    Row(32, "$ordered_dict", OrderedDict, dict, dict),
    Row(33, "$defaultdict", defaultdict, (_Name, dict), _split_defaultdict,
        lambda name, items: defaultdict(_FACTORIES[name], items)),
    Row(34, "$counter", Counter, dict, dict),
    Row(35, "$chain_map", ChainMap, list, attrgetter("maps"), lambda maps: ChainMap(*maps)),
    Row(36, "$mapping_proxy", MappingProxyType, dict, dict),
    Row(37, "$namespace", SimpleNamespace, dict, vars, lambda it: SimpleNamespace(**it)),
    Row(38, "$user_dict", UserDict, dict, dict),
    Row(39, "$user_list", UserList, list, list),
    Row(40, "$ndarray", "numpy.ndarray", _NUMPY, arrays.split_numpy, arrays.join_numpy),
    Row(43, "$user_string", UserString, str, str),
    Row(44, "$fields", Fields, dict, dict),
    Row(45, "$keys", type({}.keys()), list, list, lambda it: dict.fromkeys(it).keys()),
    Row(46, "$values", type({}.values()), list, list, lambda it: dict(enumerate(it)).values()),
    Row(47, "$items", type({}.items()), dict, dict, dict.items),
    Row(48, "$frozendict", frozendict, dict, dict),
)
# fmt: on

_BY_KIND = {row.kind: row for row in ROWS if row.kind}


def row_of(kind: type) -> Row | None:
    if row := _BY_KIND.get(kind) or _BY_KIND.get(f"{kind.__module__}.{kind.__name__}"):
        return row
    if issubclass(kind, tzinfo):
        return ZONE
    if kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
        return NUMPY_SCALAR
    return URL if _is_url(kind) else None
