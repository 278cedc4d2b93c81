"""The classes that stored objects may be rebuilt from."""

from collections.abc import Callable, Iterable
from typing import Any


class Classes:
    def __init__(self, annotations: Iterable[Any] = ()) -> None:
        self._annotations = tuple(annotations)

    def including(self, annotation: Any) -> "Classes":
        """These, and those that `annotation` declares."""
        return Classes((*self._annotations, annotation))

    def including_result_of(self, function: Callable[..., Any]) -> "Classes":
        """These, and those that the function's return annotation declares."""
        return self.including(getattr(function, "__annotations__", {}).get("return"))
