"""Protobuf's JSON, as mindD's gateway reads and writes it."""

import re
from collections.abc import Iterator

from google.protobuf.message import Message

from hived_memory.clients import protojson
from hived_memory.rpcs import MAX_MESSAGE_BYTES
from hived_memory.server.call import StatusError
from hived_memory.server.listeners.common import check_size

MAX_JSON_BYTES = 8 * MAX_MESSAGE_BYTES
"""Room for the largest message, even one of escaped text or of floats."""

_STRUCTURE = re.compile(rb'[{}"]')


def to_json(message: Message) -> bytes:
    check_size(message.ByteSize())
    return protojson.encode(message)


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
                yield _parse(kind, memoryview(text)[:scanned])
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


def _parse(kind: type[Message], text: bytearray | memoryview) -> Message:
    try:
        message = protojson.decode(text, kind)
    except protojson.ParseError as error:
        raise _invalid(f"proto: {error}") from None
    check_size(message.ByteSize())
    return message


def _check_json_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise StatusError(
            "RESOURCE_EXHAUSTED",
            f"grpc: received message larger than max (over {MAX_JSON_BYTES} bytes of JSON)",
        )


def _invalid(message: str) -> StatusError:
    return StatusError("INVALID_ARGUMENT", message)
