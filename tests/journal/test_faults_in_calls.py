"""A fault at every write of calls, groups, packs, a named journal and its delete."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from hived_memory import (
    AsyncRunMemory,
    CallInDoubtError,
    Event,
    HivedMemoryError,
    RunMemory,
    StaleAttemptError,
)
from hived_memory.testing import Hive
from tests.support import stored_events, stored_keys

TOOLS = ["a", "b", "c"]


@pytest.fixture
def hive():
    with Hive("postgres") as running:
        yield running


class World:
    """What one Run's calls have done, and which of them its Drones saw recorded."""

    def __init__(self, run):
        self.run = run
        self.effects, self.recorded, self.payments = Counter(), set(), set()

    async def act(self, key):
        assert key not in self.recorded
        self.effects[key] += 1
        return key

    async def call(self, memory, key):
        self.payments.add(memory.idempotency_key(key))
        assert await memory.call(key, self.act, key) == key
        self.recorded.add(key)

    async def drone(self, memory):
        resumed = await memory.resume()
        if not resumed.step:
            outcomes = await asyncio.gather(
                *(self.call(memory, key) for key in TOOLS), return_exceptions=True
            )
            for failure in filter(None, outcomes):
                raise failure
            try:
                await memory.call_at_most_once("mail", self.act, "mail")
            except CallInDoubtError:
                await memory.call("mail", str, "mail")
            await memory.commit("called", [Event("e", n) for n in range(20)])
        if resumed.step < 2:
            scratch = memory.journal("scratch")
            await scratch.resume()
            await scratch.commit("a secret", [Event("e", "a secret")])
            await memory.flush()
            await scratch.delete()
            await memory.commit("deleted")
        await memory.flush()

    async def attempt(self, hive, number, **options):
        async with AsyncRunMemory(hive.grant(self.run, attempt=number), **options) as memory:
            await self.drone(memory)

    def assert_whole(self, hive):
        with RunMemory(hive.grant(self.run, attempt=9, access="read")) as memory:
            entries = memory.transcript.read(types=["e", "hived.call"])
            assert sorted(entry.id for entry in entries[:4]) == [*TOOLS, "mail"]
            assert [entry.payload for entry in entries[4:]] == list(range(20))
            assert (memory.checkpoints.load().step, memory.journal_names()) == (2, [])
        assert (self.effects["mail"] <= 1, len(self.payments)) == (True, len(TOOLS))
        left = [event.payload for event in stored_events(hive, self.run, session="")]
        assert not any(b"secret" in each for each in (*left, *stored_keys(hive, self.run).values()))


def at_each_write(hive, arm, scenario):
    for write in count(1):
        world, fault = World(hive.run()), arm(write)
        asyncio.run(scenario(world, fault))
        hive.faults.clear()
        world.assert_whole(hive)
        if not fault.struck.is_set():
            assert write > 10
            return


async def struck(fault, task):
    while not (fault.struck.is_set() or task.done()):  # noqa: ASYNC110
        await asyncio.sleep(0.001)


def test_a_kill(hive):
    async def scenario(world, fault):
        with suppress(HivedMemoryError):
            await world.attempt(hive, 1)
        hive.faults.clear()
        await world.attempt(hive, 2)

    at_each_write(hive, hive.faults.die, scenario)


def test_a_lost_reply(hive):
    async def scenario(world, fault):
        await world.attempt(hive, 1)
        assert set(world.effects.values()) == {1}

    at_each_write(hive, hive.faults.lose_reply, scenario)


def test_a_write_that_lands_late(hive):
    async def scenario(world, fault):
        async with AsyncRunMemory(hive.grant(world.run), retry_for=0) as memory:
            with suppress(HivedMemoryError):
                await world.drone(memory)
            hive.faults.clear()
            await asyncio.to_thread(fault.release)
            await world.drone(memory)
        assert set(world.effects.values()) == {1}

    at_each_write(hive, hive.faults.delay, scenario)


def test_a_cancellation(hive):
    async def scenario(world, fault):
        async with AsyncRunMemory(hive.grant(world.run)) as memory:
            await struck(fault, task := asyncio.create_task(world.drone(memory)))
            task.cancel()
            await asyncio.wait([task])
            hive.faults.clear()
            await world.drone(memory)
        assert set(world.effects.values()) == {1}

    at_each_write(hive, lambda write: hive.faults.pause(write, after=True), scenario)


def test_a_writer_that_wakes_after_it_was_replaced(hive):
    async def scenario(world, fault):
        await struck(fault, old := asyncio.create_task(world.attempt(hive, 1)))
        if fault.struck.is_set():
            await world.attempt(hive, 2)
        fault.release()
        with suppress(StaleAttemptError):
            await old

    at_each_write(hive, hive.faults.pause, scenario)
