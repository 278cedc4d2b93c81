"""One guard as several processes, among which the kernel spreads the connections.

The process that was started is the first worker, and looks after the others. Each of those obeys
it over a socket, and exits the moment that socket closes, so none outlives a first that is killed.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from math import ceil
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from hived_memory.errors import ConfigError, HivedMemoryError
from hived_memory.server import process
from hived_memory.server.config import Config
from hived_memory.server.guard.server import Guard
from hived_memory.server.log import ERROR
from hived_memory.server.place import Place
from hived_memory.server.shares.pace import BOARD_BYTES
lazy from hived_memory.server.metrics import summed

_START_SECONDS = 60.0
_ANSWER_SECONDS = 10.0
_RESTART_SECONDS = 0.5
_METRICS = "metrics"


def how_many(asked: int | None) -> int:
    if sys.platform == "linux":
        return asked or _cores()
    if asked and asked > 1:
        raise ConfigError("only Linux spreads a port over several processes; use one worker")
    return 1


def _cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # No container's quota holds.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, ceil(quota / period))
    return cores


class Crew(Place):
    """The first worker's place."""

    shares_ports = True

    def __init__(self, guard: Guard, size: int) -> None:
        super().__init__()
        self.guard = guard
        # Not in /tmp, which a container with a read-only root may lack.
        with tempfile.TemporaryFile(dir="/dev/shm") as nameless:
            self.board_file = os.dup(nameless.fileno())
        os.ftruncate(self.board_file, BOARD_BYTES)
        self.board = _board_in(self.board_file)
        self.is_stopping = threading.Event()
        self._size = size
        self._others: list[_Other] = []

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Once the first is serving. All serve inside the block, and all drain from its end."""
        try:
            for _ in range(self._size - 1):
                self._others.append(_Other(self))
            for other in self._others:
                if problem := other.set_to_work():
                    raise ConfigError(f"a worker could not start: {problem}")
                threading.Thread(target=other.replace_whenever_it_dies, daemon=True).start()
            yield
        finally:
            self.is_stopping.set()
            for other in self._others:
                other.process.terminate()

    def join(self) -> None:
        for other in self._others:
            with suppress(subprocess.TimeoutExpired):
                other.process.wait(self.guard.config.server.shutdown_timeout + _ANSWER_SECONDS)
            other.process.kill()

    def reload_others(self, config: Config) -> None:
        for other in self._others:
            if other.ask(config):
                other.process.kill()  # Its successor starts with the new config.

    def metrics_of_others(self) -> Iterable[Any]:
        return [metric for other in self._others for metric in other.metrics()]


class _Other:
    """A worker and its successors, as the first sees them."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._asking = threading.RLock()
        self._metrics: list[Any] = []
        self._metrics_of_the_dead: list[Any] = []
        """Without them the sums would fall, which reads as a restart and then a spike."""
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            files = theirs.fileno(), self._crew.board_file
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, files)],
                pass_fds=files,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # A terminal's signals are for the first.
            )

    def set_to_work(self) -> Any:
        return self.ask((self._crew.guard.config, self._crew.ports), _START_SECONDS)

    def ask(self, order: object, seconds: float = _ANSWER_SECONDS) -> Any:
        """Its answer; or, as text, what went wrong."""
        with self._asking:
            with suppress(OSError, EOFError):
                self._pipe.send(order)
                if self._pipe.poll(seconds):
                    return self._pipe.recv()
            self.process.kill()
            return "it did not answer"

    def metrics(self) -> list[Any]:
        with self._asking:
            if not self._crew.is_stopping.is_set() and type(new := self.ask(_METRICS)) is list:
                self._metrics = new
            return self._metrics + self._metrics_of_the_dead

    def replace_whenever_it_dies(self) -> None:
        crew, log = self._crew, self._crew.guard.log
        while True:
            status = self.process.wait()
            if crew.is_stopping.wait(_RESTART_SECONDS):
                return
            log.write(ERROR, "a worker ended, and is being replaced", status=status)
            with self._asking:
                self._bury_metrics()
                try:
                    self._start()
                    problem = self.set_to_work()
                except OSError as error:
                    problem = error.strerror
            if problem:
                log.write(ERROR, "a worker could not start", error=problem)
            if crew.is_stopping.is_set():
                self.process.terminate()

    def _bury_metrics(self) -> None:
        if self._metrics:
            counts = [each for each in self._metrics if each.type != "gauge"]
            self._metrics_of_the_dead = summed(self._metrics_of_the_dead + counts)
            self._metrics = []


def _board_in(file: int) -> memoryview:
    return memoryview(mmap.mmap(file, BOARD_BYTES))


def _work(pipe: Connection, board_file: int) -> None:
    """The life of a worker other than the first."""
    place = Place()
    place.shares_ports, place.is_first, place.board = True, False, _board_in(board_file)
    process.tune()
    with process.signals() as signals:
        try:
            config, place.ports = pipe.recv()
            guard = Guard(config, log=process.log_stream())
            guard.place = place
            guard.start()
        except HivedMemoryError as error:
            pipe.send(str(error))
            return
        threading.Thread(target=_obey, args=(pipe, guard), daemon=True).start()
        while next(signals) == signal.SIGHUP:
            pass
    guard.stop(config.server.shutdown_timeout)


def _obey(pipe: Connection, guard: Guard) -> None:
    answer: Any = None
    try:
        while True:
            pipe.send(answer)
            order, answer = pipe.recv(), None
            if order == _METRICS and guard.metrics:
                answer = guard.metrics.collect()
            else:
                guard.reload(order)
    finally:  # The first is gone, or this one cannot follow it.
        os._exit(1)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _work(Connection(int(sys.argv[1])), int(sys.argv[2]))
