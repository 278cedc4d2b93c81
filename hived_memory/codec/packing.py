"""Values as msgpack, with an extension for each type that msgpack lacks.

msgpack's strict packer takes all the plain data in one pass, and leaves a hole for any other
value. Those values' forms are packed together in the next pass, and so on down. No Python code
runs during a pass, so no other thread can change what it reads.
"""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import msgspec
from msgpack import ExtType, Packer, Timestamp
from msgspec.msgpack import Decoder, Ext

from hived_memory.codec import diagnosis, growing, reading, survey, table
from hived_memory.codec.classes import Classes
from hived_memory.codec.layout import CODES, Layout
from hived_memory.codec.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, Refusal
from hived_memory.codec.objects import handler_of

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = _SCALARS | {list, dict}
_UNNOTICED = frozenset({frozendict, bytearray, memoryview, ExtType, Timestamp})
"""What the packer takes for something else without asking, even when strict."""

_USUAL_PASSES = 12  # After more, a value may hold itself, and is checked for that.
_LARGEST_KEPT_BUFFER = 16 * 1024 * 1024

_pack = msgspec.msgpack.Encoder().encode
_unpack = Decoder().decode
_members = Decoder(list[msgspec.Raw]).decode
_extension = Decoder(Ext).decode

# Random, so that no value holds it, and of bytes that text lacks, so that it is found quickly.
_HOLE = bytes(byte | 0xF8 for byte in os.urandom(32))
_PACKED_HOLE = _pack(_HOLE)


def _sorted_members(form: bytes) -> bytes:
    """So that the bytes do not change with the process's hash seed."""
    return _pack(sorted(_members(form), key=bytes))


def _raw_int(form: bytes) -> bytes:
    number: int = table.BIG_INT.read(_unpack(form))
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)


def _raw_text(form: bytes) -> bytes:
    text: str = table.RAW_TEXT.read(_unpack(form))
    return text.encode(errors="surrogatepass")


# The extensions whose data is not simply their packed form.
_FINISHERS = {
    table.SET.code: _sorted_members,
    table.FROZENSET.code: _sorted_members,
    table.BIG_INT.code: _raw_int,
    table.RAW_TEXT.code: _raw_text,
}
_RAW_READERS: dict[int | None, Callable[[memoryview], object]] = {
    table.BIG_INT.code: partial(int.from_bytes, signed=True),
    table.RAW_TEXT.code: partial(str, errors="surrogatepass"),
}
_READERS = {row.code: row.read for row in table.ROWS}


def encode(value: object, classes: Classes | None = None, what: str = "state") -> bytes:
    """With `classes`, an object of any other class is refused. Its path starts with `what`."""
    return _encode(value, [value], classes, what)[0]


def encode_each(values: list[Any], classes: Classes | None = None) -> list[bytes]:
    """Much quicker than one by one."""
    return _encode(values, values, classes, "state")


def _encode(root: object, values: list[Any], classes: Classes | None, what: str) -> list[bytes]:
    packing = _Packing(root, classes, what)
    try:
        encoded = packing.pack(values, 0, 0)
        if sum(map(len, encoded)) > MAX_BYTES:
            raise Refusal(TOO_LARGE)
    except Refusal as refusal:
        packing.check()
        raise refusal.error(what) from None
    return encoded


def decode(encoded: bytes, classes: Classes | None = None) -> Any:
    """Without `classes`, each object comes back as its fields."""

    def attempt(joins: reading.Joins) -> Any:
        def read(code: int, data: memoryview) -> Any:
            if code in CODES:
                form = unpack(data)
                return joins[form[0]](*form)
            if code in _RAW_READERS:
                return _RAW_READERS[code](data)
            return _READERS[code](unpack(data))

        unpack = Decoder(ext_hook=read).decode
        if encoded.startswith(growing.MARK):
            return list(map(unpack, growing.items(encoded)))
        return unpack(encoded)

    return reading.read(attempt, classes, "the stored state")


def array_header(count: int) -> bytes:
    """In front of that many encoded values, it makes them a list."""
    return b"\xdd" + count.to_bytes(4)


def whole_object(encoded: bytes) -> tuple[str, bytes] | None:
    """If the whole value is an object: its class's stored name, and its encoded form."""
    try:
        whole = _extension(encoded)
        name = _unpack(_members(whole.data)[0]) if whole.code in CODES else None
    except reading.DAMAGE:
        return None
    return (name, bytes(whole.data)) if type(name) is str else None


class _Packing:
    def __init__(self, root: object, classes: Classes | None, what: str) -> None:
        self._root, self._classes, self._what = root, classes, what
        self._is_checked = False

    def check(self) -> None:
        if not self._is_checked:
            self._is_checked = True
            diagnosis.check(self._root, self._what, self._classes)

    def pack(self, values: list[Any], depth: int, passes: int) -> list[bytes]:
        kinds, levels = survey.kinds_in(values, self.check)
        depth += levels
        if depth > MAX_DEPTH or passes > _USUAL_PASSES:
            self.check()
        if passes > MAX_DEPTH:  # It has changed since the check.
            raise Refusal(TOO_DEEP)
        if kinds & _UNNOTICED:
            values = _marked(values)
        try:
            packed, others = _pass(values, is_plain=kinds <= _PLAIN)
        except UnicodeEncodeError:
            packed, others = _pass(_marked(values), is_plain=False)
        if not others:
            return packed
        fillings = self._extensions(others, depth, passes + 1)
        if sum(map(len, fillings)) > MAX_BYTES:
            raise Refusal(TOO_LARGE)
        return _filled(packed, fillings)

    def _extensions(self, values: list[Any], depth: int, passes: int) -> list[bytes]:
        """Each object is packed once, and those of one type together."""
        ids = list(map(id, values))
        if len(set(ids)) < len(ids):
            values = survey.distinct(values)
        kinds = set(map(type, values))
        groups = [survey.only({kind}, values, kinds) for kind in kinds]
        forms: list[Any] = []
        codes: list[tuple[Any, int]] = []
        for same in chain.from_iterable(map(_unmarked, groups)):
            kind: type = type(same[0])
            handler = handler_of(kind)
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
        if len(groups[0]) == len(ids):
            return extensions
        by_id = dict(zip(map(id, chain(*groups)), extensions, strict=True))
        return list(map(by_id.__getitem__, ids))


class _Packers:
    """Kept for the next pass, because growing a new buffer takes longer than packing."""

    def __init__(self) -> None:
        self.others: list[Any] = []
        self.plain = Packer(strict_types=True)
        self.gather = Packer(strict_types=True, default=self.others.append, autoreset=False)
        self.punch = Packer(strict_types=True, default=partial(next, repeat(_HOLE)))


_idle: deque[_Packers] = deque(maxlen=4)


def _pass(values: list[Any], *, is_plain: bool) -> tuple[list[bytes], list[Any]]:
    """Each value packed, and what its holes stand for, in order."""
    try:
        packers = _idle.pop()
    except IndexError:
        packers = _Packers()
    try:
        packed = list(map(packers.plain.pack, values)) if is_plain else None
    except TypeError, OverflowError:  # A key or an integer needs an extension after all.
        packed = None
    if packed is None:
        # No built-in can both note a value and return a hole, so two packers run in one call.
        both = chain(map(packers.gather.pack, [values]), map(packers.punch.pack, values))
        packed = list(both)[1:]
        packers.gather.reset()
    others = packers.others.copy()
    packers.others.clear()
    if sum(map(len, packed)) < _LARGEST_KEPT_BUFFER:
        _idle.append(packers)
    return packed, others


def _filled(packed: list[bytes], fillings: list[bytes]) -> list[bytes]:
    if packed == [_PACKED_HOLE]:
        return fillings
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


def _unmarked(group: list[Any]) -> list[list[Any]]:
    return [[each.value] for each in group] if type(group[0]) is _Marked else [group]
