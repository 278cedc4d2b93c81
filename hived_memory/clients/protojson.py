"""Protobuf's JSON mapping, for mindD's kinds of field, on both sides of the HTTP gateway.

Not `json_format`, which takes a tenth of a small call's time and skips what is not base64.
"""

import math
import re
import struct
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from msgspec import MsgspecError, ValidationError, convert, json

_TIMESTAMP = re.compile(r"(.{10}T.{8})(?:\.([0-9]{1,9}))?(Z|[+-].{5})")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", "\r\n")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class ParseError(Exception):
    """Never quotes a value, which may be a payload."""


class _Form(NamedTuple):
    """How a field's value is read from JSON, and written to it."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


def encode(message: Message) -> bytes:
    return json.encode(_fields(message))  # It writes bytes as base64.


def decode[M: Message](text: Any, kind: type[M], *, ignore_unknown: bool = False) -> M:
    try:
        fields = json.decode(text, type=dict)
    except MsgspecError, UnicodeError, RecursionError:
        raise ParseError("syntax error: the body is not a JSON object") from None
    try:
        return kind(**_arguments(kind.DESCRIPTOR, ignore_unknown, fields))
    except ValueError:
        raise ParseError("invalid value for an integer or an enum") from None


def _fields(message: Any) -> dict[str, Any]:
    return {field.json_name: _form(field).write(value) for field, value in message.ListFields()}


def _arguments(descriptor: Any, ignore_unknown: bool, fields: object) -> dict[str, Any]:
    known = _by_name(descriptor)
    arguments: dict[str, Any] = {}
    for name, value in convert(fields, dict).items():
        if not (field := known.get(name)):
            if not ignore_unknown:
                raise ParseError(f'unknown field "{name[:100]}"')
        elif value is not None:
            rivals = field.containing_oneof.fields if field.containing_oneof else [field]
            if arguments.keys() & [each.name for each in rivals]:
                raise ParseError(f"{name} would replace a field that is already set")
            try:
                arguments[field.name] = _form(field, ignore_unknown).read(value)
            except ValidationError, ValueError, OverflowError:
                raise ParseError(f"invalid value for {name}") from None
    return arguments


@cache
def _by_name(descriptor: Any) -> dict[str, Any]:
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}


@cache
def _form(field: Any, ignore_unknown: bool = False) -> _Form:
    if not (inner := field.message_type):
        form = _SCALARS[field.type]
    elif inner.GetOptions().map_entry:
        return _Form(partial(convert, type=dict[str, str]), dict)
    elif read_time := _TIMES.get(inner.full_name):
        form = _Form(lambda text: read_time(convert(text, str)), lambda time: time.ToJsonString())
    else:
        form = _Form(partial(_arguments, inner, ignore_unknown), _fields)
    if not field.is_repeated:
        return form
    return _Form(
        lambda values: [form.read(each) for each in convert(values, list)],
        lambda values: [form.write(each) for each in values],
    )


def _read_bytes(value: object) -> bytes:
    try:
        return convert(value, bytes)
    except ValidationError:  # It may be in the alphabet for URLs, or lack its padding.
        text = convert(value, str).translate(_TO_STANDARD_BASE64)
        return convert(text + "=" * (-len(text) % 4), bytes)


def _read_float(value: object) -> float:
    struct.pack("<f", number := convert(value, float, strict=False))  # Raises if it is too large.
    return number


def _read_timestamp(text: str) -> dict[str, int]:
    if not (parts := _TIMESTAMP.fullmatch(text)):
        raise ValueError
    seconds = datetime.fromisoformat(parts[1] + parts[3]).timestamp()
    return {"seconds": int(seconds), "nanos": int((parts[2] or "").ljust(9, "0"))}


def _read_duration(text: str) -> dict[str, int]:
    (duration := Duration()).FromJsonString(text)
    return {"seconds": duration.seconds, "nanos": duration.nanos}


_read_integer = partial(convert, type=int, strict=False)
_TIMES = {"google.protobuf.Timestamp": _read_timestamp, "google.protobuf.Duration": _read_duration}
_SCALARS = {
    Field.TYPE_STRING: _Form(partial(convert, type=str)),
    Field.TYPE_BOOL: _Form(partial(convert, type=bool)),
    Field.TYPE_ENUM: _Form(partial(convert, type=str | int)),
    Field.TYPE_BYTES: _Form(_read_bytes),
    Field.TYPE_UINT32: _Form(_read_integer),
    Field.TYPE_UINT64: _Form(_read_integer, str),
    Field.TYPE_INT64: _Form(_read_integer, str),
    Field.TYPE_FLOAT: _Form(_read_float, lambda n: n if math.isfinite(n) else _NOT_FINITE[str(n)]),
}
