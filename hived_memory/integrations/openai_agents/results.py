"""A tool's result as data. A tool may return anything, and the model is sent it as text."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agents import (
    ApplyPatchResult,
    ShellResult,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)

from hived_memory.codec import payloads
from hived_memory.codec.classes import Classes
from hived_memory.codec.payloads import Encoding
from hived_memory.errors import InvalidInputError

_RESULT = "the tool's result"
_SDK_CLASSES = Classes(
    [ToolOutputText, ToolOutputImage, ToolOutputFileContent, ShellResult, ApplyPatchResult]
)


def as_data(output: object) -> dict[str, Any]:
    try:
        encoding, exact = payloads.encode_exactly(output, _RESULT)
    except InvalidInputError:
        return {"output": str(output)}
    if encoding != Encoding.TAGGED:
        return {"output": output}
    return {"output": str(output), "exact": exact.decode()}


def output_from(
    data: dict[str, Any], function: Callable[..., Any] | None = None, output_type: object = None
) -> Any:
    """An object that neither the tool's function nor its agent declares comes back as its text."""
    if "exact" in data:
        classes = _SDK_CLASSES.including(output_type)
        if function:
            classes = classes.including_result_of(function)
        with suppress(InvalidInputError):
            exact = data["exact"].encode()
            return payloads.decode_exactly(Encoding.TAGGED, exact, classes, _RESULT)
    return data["output"]
