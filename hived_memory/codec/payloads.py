"""Payloads as bytes and back: what events, mail, kv values and the results of calls hold."""

from enum import IntEnum
from typing import Any

import msgspec

from hived_memory.codec import tagging
from hived_memory.codec.classes import Classes, Undeclared
from hived_memory.errors import DataLossError, InvalidInputError

_from_json = msgspec.json.Decoder().decode


class Encoding(IntEnum):
    JSON = 0
    BYTES = 1
    TAGGED = 2


def encode(value: object, what: str) -> tuple[Encoding, bytes]:
    """Data for any reader: an object becomes its fields. An error starts its path with `what`."""
    return _encode(value, what, exact=False)


def decode(encoding: Encoding, data: bytes) -> Any:
    """Other mindD clients may store anything, so what cannot be read comes back as bytes."""
    try:
        return _decode(encoding, data, None, "a payload")
    except DataLossError, InvalidInputError:
        return data


def encode_exactly(value: object, what: str) -> tuple[Encoding, bytes]:
    """Like `encode`, but objects keep their class names, declared or not, for `decode_exactly`."""
    return _encode(value, what, exact=True)


def decode_exactly(encoding: Encoding, data: bytes, classes: Classes, what: str) -> Any:
    try:
        return _decode(encoding, data, classes, what)
    except Undeclared as missing:
        raise missing.error(what, "name it in the function's return annotation") from None


def _encode(value: object, what: str, *, exact: bool) -> tuple[Encoding, bytes]:
    if type(value) is bytes:
        return Encoding.BYTES, value
    has_tag, data = tagging.encode(value, what, exact=exact)
    return _JSON_OR_TAGGED[has_tag], data


def _decode(encoding: Encoding, data: bytes, classes: Classes | None, what: str) -> Any:
    if encoding == Encoding.TAGGED:
        return tagging.decode(data, classes, what)
    try:
        return data if encoding == Encoding.BYTES else _from_json(data)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise DataLossError(f"{what} is stored as JSON, but is not JSON") from None


_JSON_OR_TAGGED = Encoding.JSON, Encoding.TAGGED
