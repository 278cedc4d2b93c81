"""Telling one request to an agent from another, in a way that holds in every process."""

import dataclasses
import json
from collections.abc import Mapping, Set
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from uuid import UUID

from pydantic import BaseModel

_LABEL = str | bytes | int | Decimal | UUID | Enum | PurePath | date
_DEEPEST_LABEL = 3


def fingerprint(*values: object) -> str:
    text = json.dumps(values, default=_as_data, skipkeys=True)
    return sha256(text.encode()).hexdigest()[:20]


def labels_in(value: object) -> object:
    """The parts of a run's dependencies that say whom or what the run is for.

    The rest, such as clients, times and the lists that tools fill, differs between attempts.
    """
    if isinstance(value, float | datetime):  # There is nothing else that could say it.
        return value
    if isinstance(value, list | set):
        value = tuple(value) if isinstance(value, list) else frozenset(value)
    is_plain_object = not (
        isinstance(value, _LABEL | Mapping | BaseModel) or dataclasses.is_dataclass(value)
    )
    if is_plain_object and (attributes := getattr(value, "__dict__", None)):
        value = {name: each for name, each in [*attributes.items()] if not name.startswith("_")}
    return _labels(value, _DEEPEST_LABEL)


def _labels(value: object, depth: int) -> object:
    if isinstance(value, _LABEL):
        return None if isinstance(value, datetime) else value
    if not depth:
        return None
    if isinstance(value, tuple):
        return [_labels(each, depth - 1) for each in value]
    if isinstance(value, frozenset):
        return sorted(fingerprint(_labels(each, depth - 1)) for each in value)
    fields = value if isinstance(value, Mapping) else _shown_fields(value)
    labels = {str(name): _labels(each, depth - 1) for name, each in list(fields.items())}
    return sorted(labels.items()) or None


def _as_data(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return sha256(value).hexdigest()
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, UUID | Enum | Decimal | PurePath | date | time):
        return str(value)
    return _shown_fields(value) or type(value).__name__  # A repr may hold an address.


def _shown_fields(value: object) -> dict[str, object]:
    if isinstance(value, BaseModel):
        names = [name for name, field in type(value).model_fields.items() if field.repr]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
    else:
        names = []
    return {name: getattr(value, name, None) for name in names}
