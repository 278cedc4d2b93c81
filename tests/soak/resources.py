"""Memory, threads and sockets of each process over time, from /proc."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.soak.checker import Violation


class Usage(NamedTuple):
    megabytes: float
    threads: float
    sockets: float
    files: float

    def __str__(self):
        return ", ".join(f"{value:.0f} {name}" for name, value in self._asdict().items())


_NOISE = Usage(megabytes=8, threads=12, sockets=12, files=4)
_NOISE_SHARE = 0.1
# What grpcio and asyncio keep for themselves. A leak of one for each attempt soon passes it.
_IDLE_SOCKETS = 12
_IDLE_THREADS_OF_A_CELL = 24


def usage_of(child):
    folder = Path("/proc", str(child.process.pid))
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    targets = []
    for descriptor in (folder / "fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(descriptor.readlink()))
    sockets = sum(target.startswith("socket:") for target in targets)
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    return Usage(megabytes, int(status["Threads"]), sockets, len(targets) - sockets)


def check_at_rest(servers, cells):
    """Once every handle is closed, what was opened for it must be gone."""
    for child in (*servers, *cells):
        usage = usage_of(child)
        if usage.sockets > _IDLE_SOCKETS or (
            child in cells and usage.threads > _IDLE_THREADS_OF_A_CELL
        ):
            yield Violation("leak", f"{child.name} holds {usage} with no Run left")


class Gauges:
    def __init__(self, children, log):
        self._children = children
        self._log = log
        self._samples = defaultdict(list)

    async def sample(self, has_usual_load):
        with self._log.open("w", buffering=1) as log:
            while True:
                for child in self._children:
                    if child.process and has_usual_load(child):
                        with suppress(OSError, KeyError):  # It has only just died.
                            self._samples[child.name].append(usage := usage_of(child))
                            log.write(f"{time.monotonic():.0f} {child.name} {usage}\n")
                await asyncio.sleep(1)

    def trend(self, child):
        """The medians of the last two quarters of its life. Until then, its Runs' states fill."""
        samples = self._samples[child.name]
        quarter = len(samples) // 4
        parts = samples[-2 * quarter : -quarter], samples[-quarter:]
        return [Usage(*map(median, zip(*part, strict=True))) for part in parts]

    def check_growth(self, child):
        for name, early, late, noise in zip(Usage._fields, *self.trend(child), _NOISE, strict=True):
            if late > early * (1 + _NOISE_SHARE) + noise:
                yield Violation(
                    "growth", f"{child.name} went from {early:.0f} to {late:.0f} {name}"
                )
