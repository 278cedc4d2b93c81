"""Values as msgpack, with an extension for each type that msgpack lacks.

msgpack's strict packer takes all the plain data in one pass, and leaves a hole for any other
value. Those values' forms are packed together in the next pass, and so on down. No Python code
runs during a pass, so no other thread can change what it reads.
"""

import secrets
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import msgspec
from msgpack import ExtType, Packer, Timestamp
from msgspec.msgpack import Decoder, Ext

from hived_memory.codec import diagnosis, reading, table
from hived_memory.codec.classes import Classes
from hived_memory.codec.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, Refusal
from hived_memory.codec.objects import CODES, Layout, handler_of

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = _SCALARS | {list, dict}
_UNNOTICED = frozenset({bytearray, memoryview, ExtType, Timestamp})
"""What the packer takes for something else without asking, even when strict."""

# Past these, a value may hold itself or the same parts over and over, and is checked for that.
_USUAL_PASSES = 12
_USUAL_ITEMS = 2**24

_pack = msgspec.msgpack.Encoder().encode
_unpack = Decoder().decode
_members = Decoder(list[msgspec.Raw]).decode
_extension = Decoder(Ext).decode

_HOLE = secrets.token_bytes(14)
_PACKED_HOLE = _pack(_HOLE)
_leave_hole = partial(next, repeat(_HOLE))

# Extensions whose data is not simply their packed form.
_FINISHERS: dict[int | None, Callable[[bytes], bytes]] = {
    # Sorted, so that the bytes do not change with the process's hash seed.
    **dict.fromkeys(
        (table.SET.code, table.FROZENSET.code),
        lambda data: _pack(sorted(_members(data), key=bytes)),
    ),
    table.BIG_INT.code: lambda data: _int_bytes(table.BIG_INT.read(_unpack(data))),
    table.RAW_TEXT.code: lambda data: table.RAW_TEXT.read(_unpack(data)).encode(
        errors="surrogatepass"
    ),
}
_RAW_READERS: dict[int | None, Callable[[memoryview], object]] = {
    table.BIG_INT.code: partial(int.from_bytes, signed=True),
    table.RAW_TEXT.code: partial(str, errors="surrogatepass"),
}
_READERS = {row.code: row.read for row in table.ROWS}


def encode(value: object, classes: Classes | None = None) -> bytes:
    """With `classes`, an object of any other class is refused."""
    packing = _Packing(value, classes)
    try:
        [encoded] = packing.pack([value], 0, 0)
        if len(encoded) > MAX_BYTES:
            raise Refusal(TOO_LARGE)
    except Refusal as refusal:
        packing.check()
        raise refusal.error("state") from None
    return encoded


def decode(encoded: bytes, classes: Classes | None = None) -> Any:
    """Without `classes`, each object comes back as its fields."""

    def attempt(rebuild: reading.Rebuild) -> Any:
        def read(code: int, data: memoryview) -> Any:
            if code in CODES:
                return rebuild(unpack(data))
            if code in _RAW_READERS:
                return _RAW_READERS[code](data)
            return _READERS[code](unpack(data))

        unpack = Decoder(ext_hook=read).decode
        return unpack(encoded)

    return reading.read(attempt, classes, "the stored state")


def class_name(encoded: bytes) -> str | None:
    """The stored name of the class, if the whole value is an object."""
    try:
        whole = _extension(encoded)
        name = _unpack(_members(whole.data)[0]) if whole.code in CODES else None
    except reading.DAMAGE:
        return None
    return name if type(name) is str else None


def pack_plain(value: object) -> bytes | None:
    """The encoding of a value that needs no extension; None for any other."""
    try:
        kinds, _, is_usual = _survey([value])
        return Packer(strict_types=True).pack(value) if kinds <= _PLAIN and is_usual else None
    except (UnicodeEncodeError, OverflowError, TypeError):
        return None


class _Packing:
    def __init__(self, root: object, classes: Classes | None) -> None:
        self._root, self._classes = root, classes
        self._is_checked = False

    def check(self) -> None:
        if not self._is_checked:
            self._is_checked = True
            diagnosis.check(self._root, "state", self._classes)

    def pack(self, values: list[Any], depth: int, passes: int) -> list[bytes]:
        kinds, levels, is_usual = _survey(values)
        if not is_usual or depth + levels > MAX_DEPTH or passes > _USUAL_PASSES:
            self.check()
        if passes > MAX_DEPTH:  # It has changed since the check.
            raise Refusal(TOO_DEEP)
        if kinds & _UNNOTICED:
            values = _marked(values)
        try:
            packed, others = _pass(values, expect_others=not kinds <= _PLAIN)
        except UnicodeEncodeError:
            packed, others = _pass(_marked(values), expect_others=True)
        if not others:
            return packed
        fillings = self._extensions(others, depth + levels + 1, passes + 1)
        if sum(map(len, fillings)) > MAX_BYTES:
            raise Refusal(TOO_LARGE)
        return _filled(packed, fillings)

    def _extensions(self, values: list[Any], depth: int, passes: int) -> list[bytes]:
        ids = list(map(id, values))
        distinct = _by_id(values)
        kinds = set(map(type, distinct.values()))
        order: list[int] = []
        forms: list[Any] = []
        codes: list[tuple[Any, int]] = []
        for kind in kinds:
            group = _only(kind, list(distinct.values()), kinds)
            order += map(id, group)
            for each, same in _unmarked(group) if kind is _Marked else [(kind, group)]:
                handler = handler_of(each)
                if self._classes is not None and isinstance(handler, Layout):
                    self._classes.require(handler)
                forms += map(handler.split, same)
                codes.append((handler.code, len(same)))
        packed = iter(self.pack(forms, depth, passes))
        extensions: list[bytes] = []
        for code, count in codes:
            data = islice(packed, count)
            finished = map(_FINISHERS[code], data) if code in _FINISHERS else data
            extensions += map(_pack, map(Ext, repeat(code), finished))
        if order == ids:
            return extensions
        return list(map(dict(zip(order, extensions, strict=True)).__getitem__, ids))


def _survey(level: list[Any]) -> tuple[set[type], int, bool]:
    """The types in these values' lists and dicts, their depth, and whether packing is safe.

    The packer would copy a value that holds itself a thousand times over before giving up.
    """
    found: set[type] = set()
    repeats = 1.0
    for depth in range(MAX_DEPTH + 1):
        found |= (kinds := set(map(type, level)))
        if dict not in kinds and list not in kinds:
            return found, depth, True
        below: list[Any] = []
        most_repeated = 1.0
        for kind in kinds & {dict, list}:
            group = _only(kind, level, kinds)
            if len(group) > 1 and len(set(map(id, group))) < len(group):
                count, group = len(group), list(_by_id(group).values())
                most_repeated = max(most_repeated, count / len(group))
            below += chain.from_iterable(map(dict.values, group) if kind is dict else group)
        level, repeats = below, repeats * most_repeated
        if repeats * len(level) > _USUAL_ITEMS:
            found |= _UNNOTICED  # For all we know.
            break
    return found, MAX_DEPTH, False


def _by_id(values: list[Any]) -> dict[int, Any]:
    return dict(zip(map(id, values), values, strict=True))


def _only(kind: type, values: list[Any], kinds: set[type]) -> list[Any]:
    return values if len(kinds) == 1 else [value for value in values if type(value) is kind]


def _pass(values: list[Any], *, expect_others: bool) -> tuple[list[bytes], list[Any]]:
    """Each value packed, and what its holes stand for, in order."""
    others: list[Any] = []
    gather = Packer(default=others.append, strict_types=True).pack
    if not expect_others:
        packed = list(map(gather, values))
        if not others:
            return packed, others
        others.clear()
    # No built-in can both note a value and return a hole, so two packers run within one call.
    punch = Packer(default=_leave_hole, strict_types=True).pack
    packed = list(chain(map(gather, [values]), map(punch, values)))
    return packed[1:], others


def _filled(packed: list[bytes], fillings: list[bytes]) -> list[bytes]:
    filled, used = [], 0
    for whole in packed:
        pieces = whole.split(_PACKED_HOLE)
        if holes := len(pieces) - 1:
            parts = [b""] * (2 * holes + 1)
            parts[::2], parts[1::2] = pieces, fillings[used : used + holes]
            whole, used = b"".join(parts), used + holes
        filled.append(whole)
    return filled


class _Marked:
    """A value that the packer would get wrong, wrapped so that it leaves a hole."""

    def __init__(self, value: object) -> None:
        self.value = value


def _marked(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return list(map(_marked, value.copy()))
    if kind is dict:
        value = value.copy()
        return dict(zip(map(_marked, value), map(_marked, value.values()), strict=True))
    is_unnoticed = kind in _UNNOTICED or (kind is str and table.has_surrogate(value))
    return _Marked(value) if is_unnoticed else value


def _unmarked(group: list[_Marked]) -> list[tuple[type, list[Any]]]:
    return [(type(each.value), [each.value]) for each in group]


def _int_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)
