"""Threads for calls: as many as are open, and only a few once a burst is over."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

from hived_memory.server.call import StatusError

_SPARE_THREADS = 16
_DONE: Future[Any] = Future()
"""Stands for every job, since neither listener waits for one or asks how it went."""
_DONE.set_result(None)


class Pool(ThreadPoolExecutor):
    """The standard pool keeps every thread that it ever started, and raises if one cannot start.

    That would end grpcio's one serving thread. Here the job goes to a thread that is kept in
    reserve, where it should see `is_overflow` and refuse its call.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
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
        with self._lock:
            needs_thread = self._spare <= 0 and self._alive < self._most
            self._alive += needs_thread
            self._spare -= not needs_thread
        job = partial(function, *args, **kwargs)
        try:
            if needs_thread:
                threading.Thread(target=self._work, name="rpc", daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._alive -= 1
            self._overflow.put(job)
        else:
            self._jobs.put(job)
        return _DONE

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            for _ in range(self._alive):
                self._jobs.put(None)
            self._changed.wait_for(lambda: not self._alive)
        self._overflow.put(None)
        self._reserve.join()

    def _refuse(self) -> None:
        while job := self._overflow.get():
            _run(job)

    def _work(self) -> None:
        while job := self._jobs.get():
            _run(job)
            del job  # Or an idle thread would hold on to its last request.
            with self._lock:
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


def _run(job: Callable[[], Any]) -> None:
    try:
        job()
    except BaseException as error:  # Its text may quote a payload.
        logging.getLogger(__name__).error("a call's thread failed with %s", type(error).__name__)
