"""Threads for calls: as many as are open, and only a few once a burst is over."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

from hived_memory.server.call import StatusError

_SPARE_THREADS = 16


class Pool(ThreadPoolExecutor):
    """The standard pool keeps every thread that it ever started, and raises if one cannot start.

    That would end grpcio's one serving thread. Here the job goes to a thread that is kept in
    reserve, where it should see `is_overflow` and refuse its call.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._changed = threading.Condition()
        self._alive = 0
        self._spare = 0
        """Below 0 while jobs wait for a thread."""
        self._overflow: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._reserve = threading.Thread(target=self._refuse, name="overflow", daemon=True)
        self._reserve.start()

    @property
    def is_overflow(self) -> bool:
        return threading.get_ident() == self._reserve.ident

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._changed:
            needs_thread = self._spare <= 0 and self._alive < self._most
            self._alive += needs_thread
            self._spare -= not needs_thread
        job = partial(_run, future, partial(function, *args, **kwargs))
        try:
            if needs_thread:
                threading.Thread(target=self._work, name="rpc", daemon=True).start()
        except RuntimeError:
            with self._changed:
                self._alive -= 1
            self._overflow.put(job)
        else:
            self._jobs.put(job)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            for _ in range(self._alive):
                self._jobs.put(None)
            self._changed.wait_for(lambda: not self._alive)
        self._overflow.put(None)
        self._reserve.join()

    def _refuse(self) -> None:
        while job := self._overflow.get():
            job()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # Or an idle thread would hold on to its last request.
            with self._changed:
                if self._spare >= _SPARE_THREADS:
                    break
                self._spare += 1
        with self._changed:
            self._alive -= 1
            self._changed.notify()


def out_of_threads() -> StatusError:
    return StatusError(
        "RESOURCE_EXHAUSTED",
        "the server cannot start another thread; try again, or raise its limit on processes",
    )


def _run(future: Future[Any], job: Callable[[], Any]) -> None:
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)
