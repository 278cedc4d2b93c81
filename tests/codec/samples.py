"""Values of every kind that the codec stores, and ways to send one through it."""

import enum
import ipaddress
import math
import re
import time as clock
from array import array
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
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic

from hived_memory.codec import payloads, state
from hived_memory.codec.classes import Classes

PARIS = ZoneInfo("Europe/Paris")

STANDARD = {
    "bytes": b"\0\xff",
    "NaN": math.nan,
    "infinity": -math.inf,
    "huge integer": -(2**10_001),
    "lone surrogate": "a\ud83d",
    "other keys": {1: "int", None: "none", b"k": "bytes", (1, "a"): "tuple", "\udc80": 2**70},
    "a key like a tag": [{"$bytes": "aGk="}, {"$$": 1}, {"$ref": 1, "b": 2}, b""],
    "tuple": (1, ("a", [()])),
    "set": {1, 2},
    "frozen set": frozenset({(1,)}),
    "naive datetime": datetime(2020, 1, 2, 3, 4, 5, 6),
    "UTC datetime": datetime(2020, 1, 2, tzinfo=UTC),
    "named offset": datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=1), "CET")),
    "repeated hour": datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS),
    "date": date(2020, 1, 2),
    "time": time(3, 4, 5, tzinfo=PARIS),
    "timedelta": timedelta(-1, 2, 3),
    "zone": PARIS,
    "offset": timezone(timedelta(hours=-5)),
    "struct_time": clock.struct_time((2020, 1, 2, 3, 4, 5, 3, 2, 0, "UTC", 0)),
    "decimal": Decimal("1.10"),
    "fraction": Fraction(-1, 3),
    "complex": complex(1.5, math.inf),
    "UUID": UUID(int=7),
    "path": Path("out/é.txt"),
    "POSIX path": PurePosixPath("/etc"),
    "Windows path": PureWindowsPath("C:/Users"),
    "IPv4": ipaddress.ip_address("192.0.2.1"),
    "IPv6": ipaddress.ip_address("2001:db8::1"),
    "IPv4 network": ipaddress.ip_network("192.0.2.0/24"),
    "IPv6 network": ipaddress.ip_network("2001:db8::/32"),
    "IPv4 interface": ipaddress.ip_interface("192.0.2.1/24"),
    "IPv6 interface": ipaddress.ip_interface("2001:db8::1/32"),
    "pattern": re.compile("a+", re.IGNORECASE),
    "range": range(1, 10**18, 3),
    "slice": slice(1, None),
    "bytearray": bytearray(b"hi"),
    "memoryview": memoryview(b"hi"),
    "array": array("d", [1.5]),
    "deque": deque([1, (2,)], maxlen=5),
    "OrderedDict": OrderedDict(b=1, a=2),
    "defaultdict": defaultdict(list, a=[1]),
    "Counter": Counter("abb"),
    "ChainMap": ChainMap({"a": 1}, {"a": 2}),
    "frozendict": {frozendict(a=(1,)): frozendict({2: [3]})},
    "many frozen keys": [{frozendict(n=n): n} for n in range(100)],
    "mapping proxy": MappingProxyType({"a": 1}),
    "namespace": SimpleNamespace(a=1),
    "UserDict": UserDict(a=1),
    "UserList": UserList([1]),
    "UserString": UserString("a"),
    "keys": {"a": 1}.keys(),
    "values": {"a": 1}.values(),
    "items": {"a": 1}.items(),
    "ndarray": numpy.array([[1, 2], [3, 4]], "<i2").T,
    "numpy time": numpy.datetime64("2020-01-02"),
    "URL": pydantic.HttpUrl("https://example.com/a?b=c"),
}


class Color(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass
class Message:
    role: Color
    text: str
    at: datetime | None = None


@dataclass
class Plan:
    messages: list[Message] = field(default_factory=list)
    cost: float = 0
    folder: Path = Path("out")
    extra: Any = None


class Reply(pydantic.BaseModel, extra="allow"):
    text: str = pydantic.Field(alias="Text")
    tokens: int = 0
    _request: str = "none"


class Names(pydantic.RootModel[list[str]]):
    pass


OBJECTS = {
    "enum": Color.RED,
    "flags": Access.READ | Access.WRITE,
    "named tuple": Point(1, 2),
    "dataclass": Message(Color.RED, "hi"),
    "pydantic model": Reply(Text="hi", other=1),
    "root model": Names(["a"]),
}
TYPES = [type(each) for each in OBJECTS.values()]


def as_state(value, *types):
    return state.decode(state.encode([value], Classes(types)), Classes(types))[0]


def as_result(value, *types):
    stored = payloads.encode_exactly(value, "result")
    return payloads.decode_exactly(*stored, Classes(types), "result")


def as_payload(value):
    return payloads.decode(*payloads.encode(value, "payload"))


def described(value):
    """Equal for two values only if their types are the same throughout."""
    if isinstance(value, memoryview):
        return value.tolist(), value.format, value.readonly
    return type(value), repr(value)


def nested(depth, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value
