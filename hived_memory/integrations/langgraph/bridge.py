"""Running the saver's coroutines for a blocking or an async caller, on either kind of handle.

Cancelling a caller never cancels its commit, which would leave the saver in doubt.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import UsageError

T = TypeVar("T")

Job: TypeAlias = Callable[[], Coroutine[Any, Any, T]]


class ThreadBridge:
    """For a RunMemory, whose coroutines block."""

    def block_on(self, job: Job[T]) -> T:
        return run_blocking(job())

    async def wait_for(self, job: Job[T]) -> T:
        return await asyncio.to_thread(self.block_on, job)


class LoopBridge:
    """For an AsyncRunMemory, whose coroutines belong on its loop."""

    def __init__(self) -> None:
        self._loop = _running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()

    def block_on(self, job: Job[T]) -> T:
        """An async graph runs its blocking nodes on threads, and they may invoke subgraphs."""
        loop = self._loop
        if not loop or not loop.is_running() or loop is _running_loop():
            raise UsageError(
                "this saver's memory is an AsyncRunMemory; use the graph's async methods, such as "
                "ainvoke() and aget_state(), or give the saver a RunMemory"
            )
        return asyncio.run_coroutine_threadsafe(job(), loop).result()

    async def wait_for(self, job: Job[T]) -> T:
        self._loop = self._loop or asyncio.get_running_loop()
        task = asyncio.create_task(job())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
