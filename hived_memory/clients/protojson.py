"""Reading protobuf's JSON, on both sides of the HTTP gateway."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_Path = tuple[str | int, ...]


def parse(fields: dict[str, Any], message: M, *, ignore_unknown: bool = False) -> M:
    """Like `ParseDict`, but msgspec decodes standard base64, in a fifth of the time.

    Those values are taken out of `fields`.
    """
    taken = [*_take_bytes(message.DESCRIPTOR, fields, ())]
    json_format.ParseDict(fields, message, ignore_unknown)
    for path, name, data in taken:
        inner: Any = message
        for step in path:
            inner = inner[step] if isinstance(step, int) else getattr(inner, step)
        setattr(inner, name, data)
    return message


def _take_bytes(descriptor: Any, fields: object, path: _Path) -> Iterator[tuple[_Path, str, bytes]]:
    if not isinstance(fields, dict):
        return
    for name, value in [*fields.items()]:
        if not (field := descriptor.fields_by_camelcase_name.get(name)):
            continue
        if field.type == field.TYPE_BYTES:
            with suppress(msgspec.ValidationError):  # ParseDict knows the other spellings.
                yield path, field.name, msgspec.convert(value, bytes)
                del fields[name]
        elif (inner := field.message_type) and not inner.GetOptions().map_entry:
            if isinstance(value, list):
                for index, item in enumerate(value):
                    yield from _take_bytes(inner, item, (*path, field.name, index))
            else:
                yield from _take_bytes(inner, value, (*path, field.name))
