"""Protobuf's JSON, as mindD's gateway reads and writes it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from grpc import StatusCode

from hived_memory.clients import protojson
from hived_memory.rpcs import MAX_MESSAGE_BYTES
from hived_memory.server.call import StatusError
from hived_memory.server.listeners.common import check_size

MAX_JSON_BYTES = 8 * MAX_MESSAGE_BYTES
"""Room for the largest message, even one of escaped text or of floats."""

_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_\r\n"
_STRUCTURE = re.compile(rb'[{}"]')


def to_json(message: Message) -> Any:
    check_size(message.ByteSize())
    return json_format.MessageToDict(message)


def read_one(kind: type[Message], body: Iterator[bytes]) -> Message:
    text = bytearray()
    for piece in body:
        text += piece
        _check_json_size(len(text))
    return _parse(kind, text) if text.strip() else kind()


def read_many(kind: type[Message], body: Iterator[bytes]) -> Iterator[Message]:
    """Consecutive JSON objects, with or without space between them, one in memory at a time."""
    text, scanned, depth = bytearray(), 0, 0
    for piece in body:
        text += piece
        while mark := _STRUCTURE.search(text, scanned):
            if mark[0] == b'"':
                if (end := _end_of_string(text, mark.end())) < 0:
                    break
                scanned = end
                continue
            scanned, depth = mark.end(), depth + (1 if mark[0] == b"{" else -1)
            if depth <= 0:
                yield _parse(kind, text[:scanned])
                del text[:scanned]
                scanned = 0
        _check_json_size(len(text))
    if text.strip():
        raise _invalid("unexpected EOF")


def _end_of_string(text: bytearray, start: int) -> int:
    """Just past the closing quote, or -1 if that has not arrived."""
    while (quote := text.find(b'"', start)) >= 0:
        escapes = 0
        while text[quote - escapes - 1] == ord("\\"):
            escapes += 1
        start = quote + 1
        if escapes % 2 == 0:
            return start
    return -1


def _parse(kind: type[Message], text: bytearray) -> Message:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        message = protojson.parse(fields, kind())
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        raise _invalid("proto: syntax error: the body is not a JSON object") from None
    except json_format.ParseError as error:
        # The library's text may quote a payload, so only the field's name is kept.
        if unknown := re.search(r'has no field named "(.{0,100}?)"', str(error)):
            raise _invalid(f'proto: unknown field "{unknown[1]}"') from None
        path = ".".join(re.findall(r"Failed to parse (\w+) field", str(error))[:3])
        raise _invalid(f"proto: invalid value for {path or 'a field'}") from None
    _check_base64(kind.DESCRIPTOR, fields)
    check_size(message.ByteSize())
    return message


def _check_base64(descriptor: Descriptor | Any, fields: dict[str, Any]) -> None:
    """json_format skips what is not base64, which would store other bytes than were meant."""
    for name, value in fields.items():
        field = descriptor.fields_by_camelcase_name.get(name) or descriptor.fields_by_name[name]
        if field.type == field.TYPE_BYTES:
            if value and value.encode().rstrip(b"=\r\n").translate(None, _BASE64_ALPHABET):
                raise _invalid(f"proto: invalid value for {name}: it is not base64")
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):
                    _check_base64(field.message_type, item)


def _check_json_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise StatusError(
            StatusCode.RESOURCE_EXHAUSTED,
            f"grpc: received message larger than max (over {MAX_JSON_BYTES} bytes of JSON)",
        )


def _invalid(message: str) -> StatusError:
    return StatusError(StatusCode.INVALID_ARGUMENT, message)
