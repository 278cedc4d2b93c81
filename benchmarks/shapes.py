"""One commit of each shape of state, against a Put of all of it as JSON."""

import asyncio
import dataclasses
import random
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from benchmarks.harness import Interface, done, message, on_each_interface, prose, race, report

Shape = Callable[[int], Iterator[Any]]
"""From a size in bytes, the state of each step."""


def deeply_nested(size: int) -> Iterator[Any]:
    levels: list[dict[str, Any]] = [{"note": prose(n, size // 100)} for n in range(100)]
    for outer, inner in zip(levels, levels[1:], strict=False):  # noqa: RUF007
        outer["next"] = inner
    for step in count():
        levels[step * 37 % 100]["seen"] = step
        yield levels[0]


def one_growing_string(size: int) -> Iterator[Any]:
    text = prose(0, size)
    for step in count():
        text += prose(step, size // 500)
        yield {"scratchpad": text}


def many_small_keys(size: int) -> Iterator[Any]:
    rng, counters = random.Random(0), {f"key-{n}": n for n in range(size // 18)}
    names = list(counters)
    while True:
        counters.update((name, rng.randrange(10**6)) for name in rng.sample(names, 20))
        yield counters


def sliding_window(size: int) -> Iterator[Any]:
    window = [message(n, 400) for n in range(size // 440)]
    for step in count(len(window)):
        window = [*window[1:], message(step, 400)]
        yield {"step": step, "messages": window}


def wholly_new(size: int) -> Iterator[Any]:
    rng, words = random.Random(0), prose(0, 50_000).split()
    states = [[" ".join(rng.choices(words, k=60)) for _ in range(size // 400)] for _ in range(3)]
    for step in count():
        yield states[step % 3]


def with_tuples(size: int) -> Iterator[Any]:
    calls = [(n, "search", prose(n, 200)) for n in range(size // 220)]
    for step in count():
        calls.append((step, "search", prose(step, 200)))
        yield {"calls": calls}


@dataclasses.dataclass
class Message:
    id: int
    role: str
    content: str


@dataclasses.dataclass
class Conversation:
    messages: list[Message]


def a_dataclass(size: int) -> Iterator[Any]:
    state = Conversation([Message(**message(n, 1000)) for n in range(size // 1040)])
    for step in count():
        state.messages.append(Message(**message(step, 50)))
        yield state


SHAPES: tuple[Shape, ...] = (
    *(deeply_nested, one_growing_string, many_small_keys, sliding_window, wholly_new),
    *(with_tuples, a_dataclass),
)


async def timed(interface: Interface, shape: Shape, size: int) -> list[float]:
    states, state = shape(size), None

    def next_step() -> Any:
        nonlocal state
        state = next(states)
        return (asyncio.sleep if interface.is_async else time.sleep)(0.002)

    async with interface.open() as (memory, baseline):
        await done(memory.resume())
        # Each side follows a pause, in which the other's background work ends.
        _, ours, _, theirs = await race(
            16 if size > 100_000 else 48,
            next_step,
            lambda: memory.commit(state),
            lambda: (asyncio.sleep if interface.is_async else time.sleep)(0.002),
            lambda: baseline.put_state(state),
        )
    return [ours, theirs]


async def compare(interface: Interface) -> None:
    for shape in SHAPES:
        for size in (4000, 100_000, 1_000_000):
            what = f"{interface.name}: {shape.__name__.replace('_', ' ')}, {size // 1000:,} KB"
            report(what, *await timed(interface, shape, size), at_least=1)


def main() -> None:
    on_each_interface(compare)
