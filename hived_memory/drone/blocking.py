"""Deriving each blocking class from its async twin, with the signatures and docstrings."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate

from hived_memory.clients.runtime import iterate_blocking, run_blocking


class Blocking[Wrapped]:
    """Wraps an async object whose runtime is `Threads`, and whose coroutines so never suspend."""

    def __init__(self, core: Wrapped) -> None:
        self._core = core


def blocking[Core, **P, T](
    method: Callable[Concatenate[Core, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[Core], P], T]:
    @functools.wraps(method)
    def call(self: Blocking[Core], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._core, *args, **kwargs))

    return call


def blocking_iterator[Core, **P, T](
    method: Callable[Concatenate[Core, P], AsyncGenerator[T]],
) -> Callable[Concatenate[Blocking[Core], P], Generator[T]]:
    @functools.wraps(method)
    def call(self: Blocking[Core], /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        return iterate_blocking(method(self._core, *args, **kwargs))

    return call
