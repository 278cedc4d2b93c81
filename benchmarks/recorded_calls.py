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


async def calls(interface: Interface) -> None:
    """In runs, so that the shipping that calls cause is not charged to the Puts."""
    keys = map(str, count())
    async with interface.open() as (memory, baseline):
        await done(memory.resume())
        for size, rounds in ((200, 15), (100_000, 3)):
            result = message(0, size)

            async def tool(result: object = result) -> object:
                return result

            function: object = tool if interface.is_async else partial(dict, result)

            async def ours(function: object = function) -> None:
                for _ in range(_IN_A_ROW):
                    await done(memory.call(next(keys), function))
                await done(memory.flush())

            async def theirs(result: object = result) -> None:
                for _ in range(_IN_A_ROW):
                    await done(baseline.put(next(keys), msgspec.json.encode(result)))

            times = [each / _IN_A_ROW for each in await race(rounds, ours, theirs)]
            report(f"{interface.name}: call, {size:,} bytes", *times, at_most=1.3)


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
    await calls(interface)
    times = await resume_after(interface, 10_000), await resume_after(interface, 1000)
    report(f"{interface.name}: resume after 10,000 calls, against 1,000", *times, at_most=10)


def main() -> None:
    on_each_interface(compare)
