"""`call` against a bare Put of its result, and resuming after many calls."""

import asyncio
import time
import uuid
from functools import partial
from itertools import count

import msgspec

from benchmarks.harness import Interface, done, message, on_each_interface, race, report
from hived_memory import Run

_IN_A_ROW = 100


async def timed(interface: Interface, size: int) -> list[float]:
    """In runs, so that the shipping that calls cause is not charged to the Puts."""
    keys, result = map(str, count()), message(0, size)

    async def tool() -> object:
        return result

    function: object = tool if interface.is_async else partial(dict, result)
    async with interface.open() as (memory, baseline):

        async def ours() -> None:
            for _ in range(_IN_A_ROW):
                await done(memory.call(next(keys), function))
            await done(memory.flush())

        async def theirs() -> None:
            for _ in range(_IN_A_ROW):
                await done(baseline.put(next(keys), msgspec.json.encode(result)))

        await done(memory.resume())
        return [each / _IN_A_ROW for each in await race(3 if size > 1000 else 9, ours, theirs)]


async def resume_after(interface: Interface, calls: int) -> float:
    run = Run("bench", "agent", str(uuid.uuid4()))
    async with Interface("", interface.endpoint, interface.key, is_async=True).open(run) as (
        memory,
        _,
    ):
        await memory.resume()

        async def tool(n: int) -> object:
            return message(n, 200)

        for start in range(0, calls, 20):
            await asyncio.gather(*(memory.call(str(n), tool, n) for n in range(start, start + 20)))
    samples = []
    for _ in range(5):
        async with interface.open(run) as (memory, _):
            await done(memory.kv.get("connect"))
            started = time.perf_counter()
            await done(memory.resume())
            samples.append(time.perf_counter() - started)
    return min(samples)


async def compare(interface: Interface) -> None:
    for size in (200, 100_000):
        what = f"{interface.name}: call, {size:,} bytes"
        report(what, *await timed(interface, size), at_most=1.3)
    times = await resume_after(interface, 10_000), await resume_after(interface, 1000)
    report(f"{interface.name}: resume after 10,000 calls, against 1,000", *times, at_most=10)


def main() -> None:
    on_each_interface(compare)
