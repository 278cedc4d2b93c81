"""A read gives every byte and every entry, or raises."""

import asyncio
import random

import pytest

from hived_memory import AsyncRunMemory, Event, RunMemory, UnavailableError, UsageError

DATA = random.Random(0).randbytes(2_000_000)


def on_a_loop(call):
    async def main():
        return call()

    return asyncio.run(main())


def directly(call):
    return call()


@pytest.mark.parametrize(("start", "go_on"), [(on_a_loop, directly), (directly, on_a_loop)])
def test_blocking_iterators_belong_to_no_loop(hive, start, go_on):
    with RunMemory(hive.grant()) as memory:
        memory.artifacts.put("a", DATA)
        with start(lambda: memory.artifacts.open("a")) as file:
            pieces = [start(lambda: file.read(10)), go_on(lambda: file.read(700_000)), file.read()]
        assert b"".join(pieces) == DATA

        memory.log("l").append(*(Event("e", n) for n in range(3)))
        entries = memory.log("l").follow()
        assert [how(lambda: next(entries)).payload for how in (start, go_on, start)] == [0, 1, 2]


def test_a_read_that_failed_keeps_failing(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    memory.artifacts.put("a", bytes(40_000_000))  # More than gRPC takes in ahead of its reader.
    with memory.artifacts.open("a") as file, hive.outage():
        for size in (-1, -1, 40_000_000):
            with pytest.raises(UnavailableError) as failure:
                file.read(size)
    assert failure.value.key == "a"


def test_a_read_that_was_interrupted_is_not_the_end(hive):
    def interrupt(done, total):
        if done > 1_000_000:
            raise KeyboardInterrupt

    with RunMemory(hive.grant()) as memory:
        memory.artifacts.put("a", DATA)
        with memory.artifacts.open("a", progress=interrupt) as file:
            with pytest.raises(KeyboardInterrupt):
                file.read(len(DATA))
            for read in file.read, file.readline, lambda: file.read(1):
                with pytest.raises(UsageError, match="open it again"):
                    read()


def test_a_read_that_was_cancelled_or_closed_is_not_the_end(hive):
    async def main():
        async with AsyncRunMemory(hive.grant()) as memory:
            await memory.artifacts.put("a", DATA)
            async with memory.artifacts.open("a") as closed, memory.artifacts.open("a") as file:
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0):
                        await file.read()
                with pytest.raises(UsageError, match="open it again"):
                    await file.read()
                with pytest.raises(UsageError, match="open it again"):
                    _ = [piece async for piece in file]
            with pytest.raises(UsageError, match="open it again"):
                await closed.read()

    asyncio.run(main())
