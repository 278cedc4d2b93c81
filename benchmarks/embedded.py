"""Memory in a file, against DBOS on SQLite. Both flush each write to the disk."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hived_memory
from benchmarks.harness import prose, report

# Each program makes `count` calls, prints the seconds that they took, and dies. Started again, it
# replays them. Every result differs, as a model's replies do.
_WORK = """
import os, sys, time
path, count, text = sys.argv[1], int(sys.argv[2]), sys.stdin.read()

def work(n):
    return {"id": n, "content": text[n:] + text[:n]}

def die(started):
    print(time.perf_counter() - started, flush=True)
    os._exit(0)
"""
_OURS = """
from hived_memory import RunMemory, local

started = time.perf_counter()
memory = RunMemory(local(path, run="r"))
memory.resume()
for n in range(count):
    assert memory.call(f"call {n}", work, n)["id"] == n
if count == 1:
    memory.commit({"done": True})
die(started)
"""
_OURS_ON_ASYNCIO = """
import asyncio
from hived_memory import AsyncRunMemory, local

async def awaited(n):
    return work(n)

async def main():
    started = time.perf_counter()
    memory = AsyncRunMemory(local(path, run="r"))
    await memory.resume()
    for n in range(count):
        assert (await memory.call(f"call {n}", awaited, n))["id"] == n
    if count == 1:
        await memory.commit({"done": True})
    die(started)

asyncio.run(main())
"""
# DBOS leaves SQLite at synchronous=FULL, which flushes each commit.
# Its clock starts inside the workflow, so its launch and its search for work to recover are free.
_DBOS = """
from dbos import DBOS, SetWorkflowID

settings = {"application_version": "1", "log_level": "ERROR"}
DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", **settings})
step = DBOS.step()(work)

@DBOS.workflow()
def workflow():
    started = time.perf_counter()
    for n in range(count):
        assert step(n)["id"] == n
    die(started)

DBOS.launch()
with SetWorkflowID("r"):
    workflow()
"""
# Not what DBOS does by itself, but quicker and as durable.
_IN_WAL_MODE = """
import sqlite3
sqlite3.connect(path).executescript("PRAGMA journal_mode = WAL").connection.close()
"""
_BASELINES = {"DBOS": _DBOS, "DBOS on WAL": _IN_WAL_MODE + _DBOS}
_PROGRAMS = {"sync": _OURS, "asyncio": _OURS_ON_ASYNCIO, **_BASELINES}
_REPLAYED = 1000


class Seconds(NamedTuple):
    calls: float
    process: float
    replay: float


def _run(program: str, path: Path, count: int, size: int) -> tuple[float, float]:
    """The seconds that the calls took, and that the whole process did."""
    command = [sys.executable, "-c", _WORK + program, str(path), str(count)]
    started = time.perf_counter()
    printed = subprocess.check_output(command, input=prose(0, size), text=True)
    return float(printed), time.perf_counter() - started


def timed(names: Iterable[str], *, rounds: int, count: int, size: int) -> dict[str, Seconds]:
    """The medians of each program."""
    compileall.compile_dir(Path(hived_memory.__file__).parent, quiet=1)  # As installing it does.
    samples: dict[str, list[Seconds]] = {name: [] for name in names}
    for _ in range(rounds):
        for name, times in samples.items():
            with tempfile.TemporaryDirectory() as folder:
                run = partial(_run, _PROGRAMS[name], Path(folder, "a.db"), count, size)
                times.append(Seconds(*run(), replay=run()[0] if count == _REPLAYED else 0))
    return {
        name: Seconds(*map(statistics.median, zip(*times, strict=True)))
        for name, times in samples.items()
    }


def main() -> None:
    small, large, first = (
        timed(_PROGRAMS, rounds=3, count=count, size=size)
        for count, size in ((_REPLAYED, 100), (200, 100_000), (1, 100))
    )
    for name in ("sync", "asyncio"):
        for what, times, figure, count, target in (
            ("small call", small, "calls", _REPLAYED, 3),
            ("100 KB call", large, "calls", 200, 3),
            (f"replay of {_REPLAYED:,}", small, "replay", 1, 5),
            ("first commit", first, "process", 1, 3),
        ):
            for baseline in _BASELINES:
                ours, theirs = (getattr(times[each], figure) / count for each in (name, baseline))
                report(f"{name}: {what}, against {baseline}", ours, theirs, at_least=target)
