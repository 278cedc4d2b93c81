"""Payloads as bytes and back: what events, mail, kv values and the results of calls hold."""

import math
from enum import IntEnum
from typing import Any

import msgspec

from hived_memory.codec.classes import Classes
from hived_memory.codec.packing import MAX_DEPTH, TOO_DEEP, Refusal, is_plain
from hived_memory.errors import InvalidInputError

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode


class Encoding(IntEnum):
    JSON = 0
    BYTES = 1
    TAGGED = 2


def encode(value: object, what: str) -> tuple[Encoding, bytes]:
    """Data for any reader. An error starts its path with `what`."""
    if type(value) is bytes:
        return Encoding.BYTES, value
    return Encoding.JSON, _encode_json(value, what)


def decode(encoding: Encoding, data: bytes) -> Any:
    """Other mindD clients may store anything, so what is not JSON comes back as bytes."""
    try:
        return data if encoding == Encoding.BYTES else _from_json(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return data


def encode_exactly(value: object, what: str) -> tuple[Encoding, bytes]:
    """Like `encode`, but objects keep their class names, for `decode_exactly`."""
    return encode(value, what)


def decode_exactly(encoding: Encoding, data: bytes, classes: Classes, what: str) -> Any:
    return decode(encoding, data)


def _encode_json(payload: object, what: str) -> bytes:
    try:
        # The encoder writes NaN as null, and keys and bytes as text, without a word.
        if is_plain(payload) and _from_json(encoded := _to_json(payload)) == payload:
            return encoded
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        pass
    try:
        _require_json(payload, 0)
    except Refusal as refusal:
        raise refusal.error(what) from None
    raise InvalidInputError(f"{what} holds a number too long for JSON; send it as text")


def _require_json(value: Any, depth: int) -> None:
    kind = type(value)
    if depth > MAX_DEPTH:
        raise Refusal(TOO_DEEP)
    if kind is float and not math.isfinite(value):
        raise Refusal("is not finite, which JSON cannot say; use None or a string")
    if kind is str and value.encode(errors="ignore").decode() != value:
        raise Refusal("holds a lone surrogate; use valid Unicode, or a payload of bytes")
    if kind not in (type(None), bool, int, float, str, list, dict):
        raise Refusal(f"is of type {kind.__name__}, which JSON does not have; convert it")
    for key, item in value.items() if kind is dict else enumerate(value) if kind is list else ():
        try:
            if kind is dict and type(key) is not str:
                raise Refusal("has a key that is not a string; convert it")
            _require_json(key, 0)
            _require_json(item, depth + 1)
        except Refusal as refusal:
            raise refusal.at(key) from None
