"""State as msgpack. What goes in comes back exactly, or is refused with its path."""

import gc
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec.msgpack import Ext

from hived_memory.errors import DataLossError, InvalidInputError, LimitError

pack = msgspec.msgpack.Encoder().encode

MAX_DEPTH = 256
MAX_STATE_BYTES = 256 * 1024 * 1024

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = _SCALARS | {list, dict}
_TUPLE, _SET, _FROZENSET, _BIG_INT, _RAW_TEXT, _DATETIME = range(1, 7)


class Refusal(Exception):
    """Carries a reason up from a value, gathering the path to it on the way."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []

    def at(self, key: object) -> "Refusal":
        self.path.append(f"[{key!r:.40}]")
        return self

    def error(self, root: str) -> InvalidInputError:
        path = self.path[::-1]
        if len(path) > 12:
            path[6:-6] = ["..."]
        kind = LimitError if self.reason == TOO_DEEP else InvalidInputError
        return kind(f"{root}{''.join(path)} {self.reason}")


TOO_DEEP = f"contains itself, or is nested over {MAX_DEPTH} levels deep; flatten it"


def encode(state: object) -> bytes:
    encoded = pack_plain(state)
    if encoded is None:
        try:
            encoded = pack(_tagged(state, 0, set()))
        except Refusal as refusal:
            raise refusal.error("state") from None
    if len(encoded) > MAX_STATE_BYTES:
        raise LimitError(
            f"the state takes {len(encoded):,} bytes and the limit is {MAX_STATE_BYTES:,}; "
            "keep large values in memory.artifacts"
        )
    return encoded


def decode(encoded: bytes) -> Any:
    try:
        return _unpack(encoded)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, RecursionError, OSError):
        raise DataLossError("the stored state is not in a form that this version reads") from None


def pack_plain(value: object) -> bytes | None:
    """The encoding of a value that needs no extension; None for any other."""
    try:
        return pack(value) if is_plain(value) else None
    except (UnicodeEncodeError, OverflowError):
        return None


def is_plain(value: object) -> bool:
    """Whether `value` is made of exactly the types that msgpack has, and has no cycle.

    The encoder would turn a tuple, a Counter or a dataclass into a list or a dict without a word.
    Asking the garbage collector for each level's children checks every type at the speed of C.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        kinds = set(map(type, level))
        if kinds <= _SCALARS or not kinds <= _PLAIN:
            return kinds <= _SCALARS
        # Each object once, or a cycle would multiply the level at every turn.
        level = _children_of(*dict(zip(map(id, level), level, strict=True)).values())
    return False


class _Probe:
    def __init__(self) -> None:
        self.value: list[None] = []


def _walked_children(*values: Any) -> list[object]:
    dicts = [value for value in values if type(value) is dict]
    lists = [value for value in values if type(value) is list]
    return list(chain(*lists, *dicts, *map(dict.values, dicts)))


# Early releases of Python 3.13 hide the values of an object's __dict__ from the collector.
_probe = _Probe()
_children_of = gc.get_referents if [] in gc.get_referents(vars(_probe)) else _walked_children


def _tagged(value: Any, depth: int, ancestors: set[int]) -> object:
    """`value` with an extension in place of everything that msgpack has no type for."""
    kind = type(value)
    if depth > MAX_DEPTH or id(value) in ancestors:
        raise Refusal(TOO_DEEP)
    if kind is str:
        return value if value.isascii() else _tagged_text(value)
    if kind is int and not -(2**63) <= value < 2**64:
        return Ext(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind in _SCALARS:
        return value
    if kind is datetime:
        return Ext(_DATETIME, pack(_datetime_fields(value)))
    if kind not in (dict, list, tuple, set, frozenset):
        raise Refusal(
            f"is of type {kind.__name__}, which would not come back as one; convert it to plain "
            "data, or make the whole state a dataclass or a pydantic model"
        )

    # An extension takes more stack to read back than a list does, so it counts as two levels.
    depth += 1 if kind in _PLAIN else 2
    items: list[object] = []
    ancestors.add(id(value))
    for key, item in value.items() if kind is dict else enumerate(value):
        try:
            if kind is dict:
                items.append(_tagged(key, depth, ancestors))
            items.append(_tagged(item, depth, ancestors))
        except Refusal as refusal:
            raise refusal.at(key) from None
    ancestors.remove(id(value))
    if kind is list:
        return items
    if kind is dict:
        return _packed_map(items)
    if kind is tuple:
        return Ext(_TUPLE, pack(items))
    # Sorted, so that the bytes do not change with the process's hash seed.
    members = [msgspec.Raw(member) for member in sorted(map(pack, items))]
    return Ext(_SET if kind is set else _FROZENSET, pack(members))


def _packed_map(keys_and_values: list[object]) -> msgspec.Raw:
    """Packed by hand, because an Ext cannot be the key of a dict."""
    count = len(keys_and_values) // 2
    if count < 16:
        header = bytes([0x80 | count])
    else:
        header = b"\xde" + count.to_bytes(2) if count < 2**16 else b"\xdf" + count.to_bytes(4)
    return msgspec.Raw(header + b"".join(map(pack, keys_and_values)))


def _tagged_text(text: str) -> object:
    try:
        text.encode()
    except UnicodeEncodeError:
        return Ext(_RAW_TEXT, text.encode(errors="surrogatepass"))
    return text


def _datetime_fields(moment: datetime) -> tuple[str, str | None, int]:
    zone = moment.tzinfo
    if type(zone) is ZoneInfo and zone.key:
        return moment.replace(tzinfo=None).isoformat(), zone.key, moment.fold
    # pydantic parses an offset into a class of its own, which equals the standard one.
    if zone is not None and zone != timezone(moment.utcoffset() or timedelta()):
        raise Refusal("has a time zone that cannot be stored; use zoneinfo or a fixed offset")
    return moment.isoformat(), None, moment.fold


def _read_datetime(data: memoryview) -> datetime:
    text, zone, fold = _unpack(data)
    moment = datetime.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


# The whole of what stored bytes can make us call.
_READERS: dict[int, Callable[[memoryview], object]] = {
    _TUPLE: lambda data: tuple(_unpack(data)),
    _SET: lambda data: set(_unpack(data)),
    _FROZENSET: lambda data: frozenset(_unpack(data)),
    _BIG_INT: lambda data: int.from_bytes(data, signed=True),
    _RAW_TEXT: lambda data: str(data, errors="surrogatepass"),
    _DATETIME: _read_datetime,
}

_unpack: Callable[[bytes | memoryview], Any]
_unpack = msgspec.msgpack.Decoder(ext_hook=lambda code, data: _READERS[code](data)).decode
