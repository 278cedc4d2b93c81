"""A journal 20 ms from its server."""

import asyncio
import statistics
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.harness import Interface, done, prose, race, report, servers
from benchmarks.relay import relay
from hived_memory import Event, Run, RunMemory, StaleAttemptError

ROUND_TRIP = 0.02
CROWD = 16


def events(count: int, size: int = 400) -> list[Event]:
    return [Event("e", {"text": prose(n, size)}) for n in range(count)]


async def commits(interface: Interface) -> None:
    async def seconds_for(listed: list[Event]) -> float:
        async with interface.open() as (memory, _):
            await done(memory.resume())
            started = time.perf_counter()
            for step in range(100):
                await done(memory.commit({"step": step}, listed))
            return (time.perf_counter() - started) / 100

    without = await seconds_for([])
    for size in (400, 4000):
        with_events = await seconds_for(events(10, size))
        what = f"{interface.name}: a commit with 10 events of {size:,} B"
        report(what, with_events, without, at_least=0.9)


async def burst(interface: Interface) -> None:
    for size in (400, 4000):
        async with interface.open() as (memory, baseline):
            await done(memory.resume())
            (round_trip,) = await race(10, partial(baseline.get, "k"))
            started = time.perf_counter()
            await done(memory.transcript.append(*events(500, size)))
            await done(memory.commit("state"))
            await done(memory.close())
            seconds = time.perf_counter() - started
        what = f"{interface.name}: 500 events of {size:,} B, commit, close"
        report(what, seconds, round_trip, at_most=10)


async def crowds(interface: Interface) -> None:
    async def seconds_each(write: Callable[[], Any], writers: int) -> float:
        async def write_many() -> None:
            for _ in range(30):
                await done(write())

        started = time.perf_counter()
        if interface.is_async:
            await asyncio.gather(*(write_many() for _ in range(writers)))
        else:
            with ThreadPoolExecutor(writers) as pool:
                list(pool.map(lambda _: asyncio.run(write_many()), range(writers)))
        return (time.perf_counter() - started) / 30 / writers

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
        direct, on_asyncio = running.interfaces[:2]
        with (
            relay(direct.endpoint, ROUND_TRIP) as far,
            relay(direct.endpoint, ROUND_TRIP / 10) as near,
        ):
            for interface in (direct, on_asyncio):
                for benchmark in (commits, burst, crowds):
                    asyncio.run(benchmark(replace(interface, endpoint=far)))
            cells = replace(direct, endpoint=near), replace(direct, endpoint=far)
            seconds = [takeover(*cells) for _ in range(5)]
    for name, figure in (("median", statistics.median(seconds)), ("worst", max(seconds))):
        report(f"takeover from a busy, nearer Cell, {name} of 5", figure, 2, at_most=1)
