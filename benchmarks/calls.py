"""Single calls against bare ones, batches against loops, and the guard against no guard."""

import asyncio
import random
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from typing import Any

from benchmarks.harness import Interface, Servers, done, prose, race, report, servers
from hived_memory import Event, Run

_RUN = Run("bench", "agent", "guarded")
_large = cache(partial(random.randbytes, 64 * 2**20))
_THROUGH_THE_GUARD: dict[str, tuple[Callable[[Any], object], int, float]] = {
    "kv.put": (lambda memory: memory.kv.put("k", b"value"), 500, 2.5),
    "kv.get": (lambda memory: memory.kv.get("k"), 500, 2.5),
    "log.append": (lambda memory: memory.log("l").append(Event("e")), 500, 2.5),
    "log.read of 20": (lambda memory: memory.log("l").read(last=20), 100, 2.5),
    "upload of 64 MiB": (lambda memory: memory.artifacts.put("a", _large()), 3, 2),
    "download of 64 MiB": (lambda memory: memory.artifacts.get("a"), 3, 2),
}
"""Each call, its rounds and its target. A read finds what the write before it has stored."""


async def timed(interface: Interface, name: str, size: int) -> list[float]:
    # Three in turn, since SQLite skips the pages that a write leaves as they were.
    values = cycle([prose(n, size).encode() for n in range(3)])
    payload = {"text": prose(0, size)}
    async with interface.open() as (memory, baseline):

        async def get() -> Any:
            return (await done(baseline.get("k"))).value

        contenders: dict[str, tuple[Callable[[], Any], ...]] = {
            "kv.put": (
                lambda: memory.kv.put("k", next(values)),
                lambda: baseline.put("k", next(values)),
            ),
            "kv.get": (partial(memory.kv.get, "k"), get),
            "log.append": (
                partial(memory.log("tools").append, Event("e", payload)),
                partial(baseline.append, "e", payload),
            ),
        }
        await race(1, *contenders["kv.put"])
        return await race(50 if size > 1000 else 500, *contenders[name])


async def single_calls(interface: Interface) -> None:
    for size in (200, 200_000):
        for name in ("kv.put", "kv.get", "log.append"):
            times = await timed(interface, name, size)
            report(f"{interface.name}: {name}, {size:,} bytes", *times, at_most=1.15)


async def batches(interface: Interface) -> None:
    async with interface.open() as (memory, baseline):
        events = [Event("e", {"text": prose(n, 200)}) for n in range(500)]
        keys, texts = [f"k{n}" for n in range(100)], [prose(n, 500) for n in range(100)]
        for key in keys:
            await done(memory.kv.put(key, b"value"))

        async def loop(call: Any, items: list[Any]) -> None:
            for item in items:
                await done(call(item))

        def append_with_ids() -> Any:
            log = memory.log(secrets.token_hex())
            return log.append(
                *(Event("e", each.payload, id=str(n)) for n, each in enumerate(events))
            )

        append_each = partial(loop, lambda event: baseline.append("e", event.payload), events)
        for name, ours, theirs in (
            ("log.append of 500", partial(memory.log("bulk").append, *events), append_each),
            ("log.append of 500 with ids", append_with_ids, append_each),
            (
                "kv.get_many of 100",
                partial(memory.kv.get_many, keys),
                partial(loop, baseline.get, keys),
            ),
            (
                "knowledge.add_many of 100",
                partial(memory.knowledge.add_many, texts),
                partial(loop, memory.knowledge.add, texts),
            ),
        ):
            report(f"{interface.name}: {name}, against a loop", *await race(3, ours, theirs))


async def guarded(running: Servers, name: str) -> list[float]:
    call, rounds = _THROUGH_THE_GUARD[name][:2]
    async with (
        running.interfaces[-1].open(_RUN) as (through, _),
        running.unguarded.open(replace(_RUN, uid="direct")) as (direct, _),
    ):
        return await race(rounds, partial(call, through), partial(call, direct))


def main() -> None:
    with servers() as running:
        for benchmark in (single_calls, batches):
            for interface in running.all:
                asyncio.run(benchmark(interface))
        for name, (*_, limit) in _THROUGH_THE_GUARD.items():
            times = asyncio.run(guarded(running, name))
            report(f"the guard against none: {name}", *times, at_most=limit)
