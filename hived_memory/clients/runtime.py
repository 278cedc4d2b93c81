"""One body of logic, run natively on threads or on asyncio.

Everything above the transports is written once, as coroutines. Under `Tasks` they suspend on the
event loop. Under `Threads` every wait blocks instead, so a coroutine never suspends and
`run_blocking` takes it to its end on the caller's own stack, with no loop anywhere.
"""

import asyncio
import contextvars
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Protocol, TypeVar

from hived_memory.errors import UsageError

T = TypeVar("T")


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    coroutine.close()
    raise UsageError("a blocking handle cannot await anything; use AsyncRunMemory")


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            try:
                yield run_blocking(items.asend(None))
            except StopAsyncIteration:
                return
    finally:
        run_blocking(items.aclose())


class Signal(Protocol):
    """Lets one side wait for a condition that the other side brings about."""

    def notify(self) -> None: ...

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""


class Runtime(ABC):
    """How to wait, and how to work in the background. Each handle has its own."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def check(self) -> None:
        """Refuse, rather than hang, where this handle's connection and locks cannot work."""
        if os.getpid() != self._pid:
            raise UsageError(
                "this handle was made before a fork; start children with multiprocessing's "
                "'spawn' method, and open a new handle in each"
            )

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, function: Callable[[], T]) -> T:
        """Run something that blocks, such as reading a file."""

    @abstractmethod
    def spawn(self, job: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        """Run `job` in the background, without keeping the process alive."""

    @abstractmethod
    def lock(self) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def signal(self) -> Signal: ...


class Threads(Runtime):
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def offload(self, function: Callable[[], T]) -> T:
        return function()

    def spawn(self, job: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        threading.Thread(target=lambda: run_blocking(job()), name=name, daemon=True).start()

    def lock(self) -> AbstractAsyncContextManager[None]:
        return _ThreadLock()

    def signal(self) -> Signal:
        return _ThreadSignal()


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owner: int | None = None

    async def __aenter__(self) -> None:
        if self._owner == threading.get_ident():
            raise _reentered()
        self._lock.acquire()
        self._owner = threading.get_ident()

    async def __aexit__(self, *_: object) -> None:
        self._owner = None
        self._lock.release()


class _ThreadSignal:
    def __init__(self) -> None:
        self._changed = threading.Condition()

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(condition, timeout))


class Tasks(Runtime):
    def __init__(self) -> None:
        super().__init__()
        self._loop: asyncio.AbstractEventLoop | None = None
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

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    def spawn(self, job: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        # An empty context, so that the job's spans are not children of whatever started it.
        task = asyncio.create_task(job(), name=name, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def lock(self) -> AbstractAsyncContextManager[None]:
        return _TaskLock()

    def signal(self) -> Signal:
        return _TaskSignal()


class _TaskLock:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._owner: object = None

    async def __aenter__(self) -> None:
        if self._owner is asyncio.current_task():
            raise _reentered()
        await self._lock.acquire()
        self._owner = asyncio.current_task()

    async def __aexit__(self, *_: object) -> None:
        self._owner = None
        self._lock.release()


def _reentered() -> UsageError:
    return UsageError(
        "the handle was called from inside one of its own calls, as by a signal handler or renew=; "
        "set a flag there, and make the call afterwards"
    )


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


class Worker:
    """Calls `step` in the background, after each `wake`, until it reports nothing left to do."""

    # Staying a while saves starting a thread per commit; leaving frees a forgotten handle.
    _LINGER = 2.0

    def __init__(self, runtime: Runtime, step: Callable[[], Awaitable[bool]], name: str) -> None:
        self._runtime = runtime
        self._step: Callable[[], Awaitable[bool]] | None = step
        self._name = name
        self._signal = runtime.signal()
        self._mutex = threading.Lock()
        self._running = self._woken = False

    def wake(self) -> None:
        with self._mutex:
            self._woken = True
            start, self._running = not self._running, True
        if start:
            self._runtime.spawn(self._run, self._name)
        else:
            self._signal.notify()

    def stop(self) -> None:
        self._step = None  # Its owner holds us, and the cycle would last until a full collection.
        self._signal.notify()

    async def _run(self) -> None:
        try:
            while self._take_wake_up():
                while (step := self._step) and await step():
                    pass
                await self._signal.until(lambda: self._woken or not self._step, self._LINGER)
        except BaseException:
            self._running = False
            raise

    def _take_wake_up(self) -> bool:
        with self._mutex:
            self._running, self._woken = self._woken and bool(self._step), False
            return self._running
