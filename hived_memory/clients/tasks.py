"""The runtime of an async handle. Apart, so that a blocking program need not import asyncio."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any

from hived_memory.clients.runtime import (
    Calling,
    Job,
    Mutex,
    Runtime,
    Signal,
    reentered,
    run_blocking,
)
from hived_memory.errors import UsageError

_holds = contextvars.ContextVar[tuple[object, ...]]("hived_memory_holds", default=())
"""The turns at a mutex that this task, or one that it works for, is taking."""


class Tasks(Runtime):
    """Makes its own tasks: a loop's factory may start one eagerly, on the caller's stack."""

    def __init__(self) -> None:
        super().__init__()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._made_on = _running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def check(self) -> None:
        super().check()
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._loop = loop
        elif self._loop is not loop:
            raise UsageError(
                "this handle belongs to the event loop that first used it; "
                "open a new AsyncRunMemory inside each asyncio.run()"
            )

    async def _finish[T](self, job: Job[T], lane: Hashable) -> T:
        async def report() -> None:
            try:
                result = await job()
            except Exception as error:
                if not waiter.done():
                    waiter.set_exception(error)
            else:
                if not waiter.done():
                    waiter.set_result(result)
            finally:
                self._tasks.discard(task)
                waiter.cancel()  # Still open only if the loop, shutting down, cancelled the job.

        def abandon() -> None:
            self._abandoned[task] = lane
            task.add_done_callback(self._forget)

        waiter: _Waiter[T] = _Waiter()
        waiter.on_cancel = abandon
        self._tasks.add(task := asyncio.Task(report()))
        return await waiter

    def caller(self) -> object:
        return asyncio.current_task()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload[T](self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        # In a coroutine a StopIteration becomes a RuntimeError. A future would hang on it.
        return await asyncio.to_thread(lambda: run_blocking(call()))

    def spawn(self, job: Job[None], name: str) -> None:
        # An empty context, so that the job's spans are not children of whatever started it.
        task = asyncio.Task(job(), name=name, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def mutex(self) -> Mutex:
        return _TaskMutex()

    def signal(self) -> Signal:
        return _TaskSignal()

    def block_on[T](self, job: Job[T]) -> T:
        """Async frameworks run blocking code on threads, from which it can reach the loop."""
        loop = self._loop or self._made_on
        if not loop or not loop.is_running() or loop is _running_loop():
            raise UsageError(
                "a blocking call cannot use an AsyncRunMemory here; use the async methods, such "
                "as ainvoke(), or pass a RunMemory"
            )
        return asyncio.run_coroutine_threadsafe(job(), loop).result()

    async def wait_for[T](self, job: Job[T]) -> T:
        self.check()
        return await self.finish(job)

    async def wait_with[T](self, job: Calling[T], body: Callable[[], Awaitable[Any]]) -> T:
        return await job(body)


class _Waiter[T](asyncio.Future[T]):
    """Unlike `asyncio.shield`, it tells of a cancel before any other task can start a write.

    It also wakes its caller one turn of the loop sooner.
    """

    on_cancel: Callable[[], None]

    def cancel(self, msg: Any = None) -> bool:
        if not self.done():
            self.on_cancel()
        return super().cancel(msg)


class _TaskMutex:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._turn: object = None

    async def holding[T](self, job: Job[T]) -> T:
        if self._turn in _holds.get():
            raise reentered()
        async with self._lock:
            self._turn = object()
            outer = _holds.set((*_holds.get(), self._turn))
            try:
                return await job()
            finally:
                self._turn = None
                with suppress(ValueError):  # Collected unfinished, in some other context.
                    _holds.reset(outer)


class _TaskSignal:
    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
        return bool(condition())


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
