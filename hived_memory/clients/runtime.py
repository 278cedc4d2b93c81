"""One body of logic, run natively on threads or on asyncio.

Everything above the transports is written once, as coroutines. Under `Tasks` they suspend on the
event loop. Under `Threads` every wait blocks instead, so a coroutine never suspends and
`run_blocking` takes it to its end on the caller's own stack, with no loop anywhere.

A signal handler can raise between any two bytecodes of the main thread. So `Threads` takes locks
only in a plain `with`, which is safe against that, and never through Python code such as
`threading.Condition`, which can be left holding one.
"""

import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol
lazy import asyncio

from hived_memory.clients.aside import hand_over, start_thread
from hived_memory.errors import UsageError

type Job[T] = Callable[[], Coroutine[Any, Any, T]]
type Calling[T] = Callable[[Callable[[], Any]], Coroutine[Any, Any, T]]

_END: Any = sentinel("_END")
_LONGEST_UNCHECKED_WAIT = 0.5


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    # A running loop adopts each async generator that starts on its thread, and closes it when the
    # loop ends. Ours belong to no loop.
    hooks = sys.get_asyncgen_hooks()
    try:
        if hooks.firstiter:
            sys.set_asyncgen_hooks(None, None)
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        if hooks.firstiter:
            sys.set_asyncgen_hooks(*hooks)
    coroutine.close()
    raise UsageError("a blocking handle cannot await anything; use AsyncRunMemory")


def iterate_blocking[T](items: AsyncGenerator[T]) -> Generator[T]:
    async def advance() -> T:
        return await anext(items, _END)

    async def close() -> None:
        await items.aclose()

    try:
        while (item := run_blocking(advance())) is not _END:
            yield item
    finally:
        run_blocking(close())


class Signal(Protocol):
    """Lets one side wait for a condition that the other side brings about."""

    def notify(self) -> None: ...

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""


class Mutex(Protocol):
    async def holding[T](self, job: Job[T]) -> T:
        """Run `job` while no other job of this mutex runs."""


class Runtime(ABC):
    """How to wait, and how to work in the background. Each handle has its own."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._abandoned: dict[object, Hashable] = {}
        """The lane of each job that is going on without its caller."""
        self._settled = self.signal()

    @property
    def can_clean_up(self) -> bool:
        """False after a fork and at exit, where a thread that is gone may hold any lock."""
        return os.getpid() == self._pid and not sys.is_finalizing()

    def check(self) -> None:
        """Refuse, rather than hang, where this handle's connection and locks cannot work."""
        self.check_process()

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError(
                "this handle was made before a fork; start children with multiprocessing's "
                "'spawn' method, and open a new handle in each"
            )

    async def finish[T](self, job: Job[T], lane: Hashable = None) -> T:
        """Run `job` to its end: in the background, if the caller is cancelled or interrupted.

        An interrupt unwinds the job, which is then called again, so it must be able to go on from
        wherever it was. A later job of the same `lane` waits for it, and so cannot be overtaken.
        """
        return await self._finish(self._in_turn(job, lane) if self._abandoned else job, lane)

    def detach(self, job: Job[object], lane: Hashable = None) -> None:
        """Run `job` as `finish` would for a caller that has already gone."""
        self._go_on(self._in_turn(job, lane), lane)

    async def take_turn(self, lane: Hashable) -> None:
        """Wait for the jobs of this lane that lost their callers."""
        await self._settled.until(lambda: lane not in self._abandoned.copy().values())

    async def settle(self, timeout: float) -> None:
        """Give the jobs that lost their callers this long to end."""
        await self._settled.until(lambda: not self._abandoned, timeout)

    def _in_turn[T](self, job: Job[T], lane: Hashable) -> Job[T]:
        earlier = [each for each, its in self._abandoned.copy().items() if its == lane]
        if lane is None or not earlier:
            return job

        async def in_turn() -> T:
            await self._settled.until(lambda: self._abandoned.keys().isdisjoint(earlier))
            return await job()

        return in_turn

    def _go_on(self, job: Job[object], lane: Hashable) -> None:
        async def unattended() -> None:
            try:
                with suppress(Exception):  # Nobody is left to tell.
                    await job()
            finally:
                self._forget(unattended)

        try:
            self._abandoned[unattended] = lane
            self.spawn(unattended, "hived-memory-write")
        except BaseException:  # A second interrupt must not block the lane for good.
            self._forget(unattended)
            raise

    def _forget(self, abandoned: object) -> None:
        self._abandoned.pop(abandoned, None)
        self._settled.notify()

    @abstractmethod
    async def _finish[T](self, job: Job[T], lane: Hashable) -> T: ...

    @abstractmethod
    def caller(self) -> object:
        """The thread or task that is running."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload[T](self, function: Callable[[], T]) -> T:
        """Run something that blocks, such as reading a file."""

    @abstractmethod
    def spawn(self, job: Job[None], name: str) -> None:
        """Run `job` in the background, without keeping the process alive."""

    @abstractmethod
    def mutex(self) -> Mutex: ...

    @abstractmethod
    def signal(self) -> Signal: ...

    @abstractmethod
    def block_on[T](self, job: Job[T]) -> T:
        """Run one of this handle's coroutines for a caller that blocks."""

    @abstractmethod
    async def wait_for[T](self, job: Job[T]) -> T:
        """Run one of this handle's coroutines to its end, for a caller on an event loop."""

    @abstractmethod
    async def wait_with[T](self, job: Calling[T], body: Callable[[], Awaitable[Any]]) -> T:
        """The same for a job that may call one function: that is `body`, in the caller's task."""


class Threads(Runtime):
    async def _finish[T](self, job: Job[T], lane: Hashable) -> T:
        try:
            return await job()
        except Exception, GeneratorExit:
            raise
        except BaseException:
            self._go_on(job, lane)
            raise

    def caller(self) -> object:
        return threading.get_ident()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def offload[T](self, function: Callable[[], T]) -> T:
        return function()

    def spawn(self, job: Job[None], name: str) -> None:
        start_thread(lambda: run_blocking(job()), name)

    def mutex(self) -> Mutex:
        return _ThreadMutex()

    def signal(self) -> Signal:
        return _ThreadSignal()

    def block_on[T](self, job: Job[T]) -> T:
        return run_blocking(job())

    async def wait_for[T](self, job: Job[T]) -> T:
        return await self._end_of(on_own_thread(lambda: self.block_on(job)))

    async def wait_with[T](self, job: Calling[T], body: Callable[[], Awaitable[Any]]) -> T:
        is_needed: Future[bool] = uncancellable()
        result = Future[Any]()

        def function() -> Any:
            is_needed.set_result(True)
            return result.result()

        outcome = on_own_thread(lambda: run_blocking(job(function)))
        outcome.add_done_callback(
            lambda _: None if is_needed.done() else is_needed.set_result(False)
        )
        try:
            if await _on_loop(is_needed):
                result.set_result(await body())
        except BaseException as error:
            result.set_exception(_NoResult())
            if isinstance(error, Exception):  # The caller may try the same job again at once.
                with suppress(_NoResult):
                    await self._end_of(outcome)
            raise
        return await self._end_of(outcome)

    async def _end_of[T](self, outcome: Future[T]) -> T:
        try:
            return await _on_loop(outcome)
        finally:
            if not outcome.done():  # It has lost its caller, so `settle` is to wait for it.
                self._abandoned[outcome] = None
                outcome.add_done_callback(self._forget)


class _NoResult(Exception):
    """Ends a job on its thread, when the body has raised or was cancelled."""


def _on_loop[T](future: Future[T]) -> Awaitable[T]:
    return asyncio.wrap_future(future)


def uncancellable() -> Future[Any]:
    """Any event loop can wait for it, and a cancelled waiter cannot cancel it."""
    future = Future[Any]()
    future.set_running_or_notify_cancel()
    return future


def on_own_thread[T](function: Callable[[], T]) -> Future[T]:
    """Not on a pool's, which tools may all be holding, and which the process waits for at exit."""
    outcome = uncancellable()

    def report(end: Any) -> None:
        if end.error:
            outcome.set_exception(end.error)
        else:
            outcome.set_result(end.value)

    hand_over(function, report)
    return outcome


class _ThreadMutex:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_held = False

    async def holding[T](self, job: Job[T]) -> T:
        with self._lock:
            if self._is_held:
                raise reentered()
            try:
                self._is_held = True
                return await job()
            finally:
                self._is_held = False


class _ThreadSignal:
    def __init__(self) -> None:
        self._bells: set[Any] = set()

    def notify(self) -> None:
        for bell in self._bells.copy():
            if bell.locked():
                with suppress(RuntimeError):  # Another thread rang it first.
                    bell.release()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        if condition():
            return True
        give_up_at = time.monotonic() + (float("inf") if timeout is None else timeout)
        bell = threading.Lock()
        bell.acquire()
        try:
            self._bells.add(bell)
            while not condition():
                if (left := give_up_at - time.monotonic()) <= 0:
                    return False
                # Bounded, because whoever was about to notify may have been interrupted.
                bell.acquire(timeout=min(left, _LONGEST_UNCHECKED_WAIT))
            return True
        finally:
            self._bells.discard(bell)


def reentered() -> UsageError:
    return UsageError(
        "the handle was called from inside one of its own calls, as by a signal handler or renew=; "
        "set a flag there, and make the call afterwards"
    )


class Worker:
    """Calls `step` in the background, after each `wake`, until it reports nothing left to do."""

    # Staying a while saves starting a thread per commit; leaving frees a forgotten handle.
    _LINGER = 2.0

    def __init__(self, runtime: Runtime, step: Callable[[], Awaitable[bool]], name: str) -> None:
        self._runtime = runtime
        self._step: Callable[[], Awaitable[bool]] | None = step
        self._name = name
        self._signal = runtime.signal()
        self._mutex = threading.RLock()  # A signal handler may wake us from inside `wake`.
        self._running = self._woken = False

    def wake(self) -> None:
        with self._mutex:
            self._woken = True
            is_running = self._running
        if is_running:
            self._signal.notify()
        elif not sys.is_finalizing():  # No thread can start then.
            self._runtime.spawn(self._run, self._name)

    def stop(self) -> None:
        self._step = None  # Its owner holds us, and the cycle would last until a full collection.
        self._signal.notify()

    async def _run(self) -> None:
        # Claimed here and not in `wake`, which may be interrupted before it has started anything.
        with self._mutex:
            if self._running:
                return
            self._running = True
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
