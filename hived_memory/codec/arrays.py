"""Arrays as plain data. numpy is imported only for a value that is numpy's."""

import sys
from array import array
from typing import Any

lazy import numpy
lazy from numpy.lib.format import descr_to_dtype, dtype_to_descr

from hived_memory.codec.limits import MAX_BYTES, TOO_LARGE, Refusal


def split_array(items: array[Any]) -> list[Any]:
    return [items.typecode, items.tolist()]


def split_view(view: memoryview) -> list[Any]:
    try:
        parts: list[Any] = [view.tobytes(), view.format, list(view.shape or ()), view.readonly]
        join_view(*parts)
    except TypeError, ValueError:
        raise Refusal("is a memoryview that cannot be rebuilt; store its bytes") from None
    return parts


def join_view(data: bytes, format: Any, shape: list[int], is_readonly: bool) -> memoryview:
    view = memoryview(data if is_readonly else bytearray(data))
    return view.cast(format) if len(shape) == 1 else view.cast(format, shape)


def split_numpy(value: Any) -> list[Any]:
    """[dtype as in an .npy file, shape, bytes in C order], of an array or a scalar."""
    if value.dtype.hasobject:
        raise Refusal("is a numpy array of objects or of unsized text; convert it with tolist()")
    if value.nbytes > MAX_BYTES:
        raise Refusal(TOO_LARGE)
    data = value.tobytes() if value.itemsize else b""
    return [dtype_to_descr(value.dtype), list(value.shape), data]


def join_numpy(description: str | list[Any], shape: list[int], data: bytes) -> Any:
    dtype = descr_to_dtype(_checked(description))
    if dtype.hasobject:  # Its bytes would be taken for pointers.
        raise ValueError("an array of objects")
    if not dtype.itemsize and not shape:  # An empty string, for which numpy has no buffer.
        return numpy.zeros((), dtype)
    return numpy.frombuffer(bytearray(data), dtype).reshape(shape)


def _checked(description: Any) -> Any:
    """numpy iterates over whatever it is given, and a stored range can be endless."""
    if type(description) in (list, tuple):
        return type(description)(map(_checked, description))
    if type(description) not in (str, int):
        raise TypeError("not a dtype")
    return description


def as_builtin(value: Any) -> Any:
    """The Python number or text that a numpy scalar equals. Any other value as it is."""
    numpy = sys.modules.get("numpy")
    is_simple = numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufU"
    return value.item() if is_simple else value
