"""Looks after things that wait, such as open calls, from another thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hived_memory.clients.aside import start_thread


class Sweeper[T]:
    """Hands its items to `sweep` every `period` seconds. Its thread ends when there are none."""

    def __init__(self, name: str, period: float, sweep: Callable[[list[T]], None]) -> None:
        self.items: set[T] = set()
        self._name = name
        self._period = period
        self._sweep = sweep
        self._lock = threading.RLock()  # A signal handler may call the embedded mode from inside.
        self._is_running = False

    def add(self, item: T) -> None:
        with self._lock:
            self.items.add(item)
            if not self._is_running:
                with suppress(RuntimeError):  # Out of threads. The next item tries again.
                    start_thread(self._run, self._name)
                    self._is_running = True

    def _run(self) -> None:
        try:
            while True:
                time.sleep(self._period)
                with self._lock:
                    if not self.items:
                        self._is_running = False
                        return
                self._sweep(list(self.items))
        except BaseException:
            self._is_running = False
            raise
