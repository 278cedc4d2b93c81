"""A state as msgpack, and back."""

from typing import Any

from hived_memory.codec import models, packing
from hived_memory.codec.classes import Classes
from hived_memory.codec.models import check_kind

__all__ = ["check_kind", "decode", "decode_plain", "encode"]


def encode(state: object, classes: Classes) -> bytes:
    return packing.encode(models.to_plain(state) if models.is_model(state) else state)


def decode(encoded: bytes, classes: Classes, kind: type[Any] | None = None) -> Any:
    plain = packing.decode(encoded)
    return plain if kind is None else models.from_plain(plain, kind)


def decode_plain(encoded: bytes) -> Any:
    """For readers that have no classes: each object comes back as its fields."""
    return packing.decode(encoded)
