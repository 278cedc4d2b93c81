"""A journal 20 ms from its server."""

import asyncio
import statistics
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.harness import Interface, done, prose, race, report, servers
from benchmarks.relay import relay
from hived_memory import Event, Run, RunMemory, StaleAttemptError

ROUND_TRIP = 0.02
CROWD = 16
COMMITS = 50


def events(count: int, size: int = 400) -> list[Event]:
    return [Event("e", {"text": prose(n, size)}) for n in range(count)]


@contextmanager
def far_from(interface: Interface, round_trip: float = ROUND_TRIP) -> Iterator[Interface]:
    scheme, slashes, address = interface.endpoint.rpartition("//")
    with relay(address, round_trip) as relayed:
        yield replace(interface, endpoint=scheme + slashes + relayed)


async def seconds_per_commit(interface: Interface, count: int = 0, size: int = 400) -> float:
    listed = events(count, size)
    async with interface.open() as (memory, _):
        await done(memory.resume())
        started = time.perf_counter()
        for step in range(COMMITS):
            await done(memory.commit({"step": step}, listed))
        return (time.perf_counter() - started) / COMMITS


async def commits(interface: Interface) -> None:
    without = await seconds_per_commit(interface)
    for size in (400, 4000):
        what = f"{interface.name}: a commit with 10 events of {size:,} B"
        report(what, await seconds_per_commit(interface, 10, size), without, at_least=0.9)


async def burst(interface: Interface) -> None:
    for size in (400, 4000):
        async with interface.open() as (memory, baseline):
            await done(memory.resume())
            (round_trip,) = await race(10, partial(baseline.get, "k"))
            listed, started = events(500, size), time.perf_counter()
            await done(memory.transcript.append(*listed))
            await done(memory.commit("state"))
            await done(memory.close())
            seconds = time.perf_counter() - started
        what = f"{interface.name}: 500 events of {size:,} B, commit, close"
        report(what, seconds, round_trip, at_most=10)


async def crowds(interface: Interface) -> None:
    async def seconds_each(write: Callable[[], Any], writers: int) -> float:
        async def write_many() -> None:
            for _ in range(20):
                await done(write())

        started = time.perf_counter()
        if interface.is_async:
            await asyncio.gather(*(write_many() for _ in range(writers)))
        else:
            with ThreadPoolExecutor(writers) as pool:
                list(pool.map(lambda _: asyncio.run(write_many()), range(writers)))
        return (time.perf_counter() - started) / 20 / writers

    async with interface.open() as (memory, _):
        await done(memory.resume())
        for name, write in (
            ("calls", lambda: memory.call(uuid.uuid4().hex, prose, 0, 400)),
            ("appends", lambda: memory.transcript.append(*events(1))),
        ):
            times = await seconds_each(write, CROWD), await seconds_each(write, 1)
            report(f"{interface.name}: {CROWD} {name} at once, against one", *times, at_least=8)


def takeover(near: Interface, far: Interface) -> float:
    run, is_busy = Run("bench", "agent", str(uuid.uuid4())), threading.Event()

    def commit_flat_out() -> None:
        with RunMemory(near.grant(run)) as memory, suppress(StaleAttemptError):
            memory.resume()
            while memory.commit("state", events(1)):
                is_busy.set()

    with ThreadPoolExecutor() as pool, RunMemory(far.grant(replace(run, attempt=2))) as taker:
        pool.submit(commit_flat_out)
        is_busy.wait()
        started = time.perf_counter()
        taker.resume()
        return time.perf_counter() - started


def main() -> None:
    with servers() as running:
        for interface in running.interfaces:
            with far_from(interface) as far:
                for benchmark in (commits, burst, crowds):
                    asyncio.run(benchmark(far))
        direct = running.interfaces[0]
        with far_from(direct, ROUND_TRIP / 10) as near, far_from(direct) as far:
            seconds = [takeover(near, far) for _ in range(5)]
    for name, figure in (("median", statistics.median(seconds)), ("worst", max(seconds))):
        report(f"takeover from a busy, nearer Cell, {name} of 5", figure, 2, at_most=1)
