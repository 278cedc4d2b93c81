"""Writes that wait share a head, and none depends on its caller staying."""

import asyncio
import random
import signal
import sys
import threading
from contextlib import suppress

import pytest

from hived_memory import (
    AsyncRunMemory,
    CommitInDoubtError,
    Event,
    RunMemory,
    TokenError,
    UnavailableError,
    UsageError,
)
from tests.support import interrupt_at, plain_kv, wait_until


def head_version(hive, run):
    return plain_kv(hive, run, "scan", f"run/{run.uid}/head/", values=False)[0].version


def payloads(entries):
    return [entry.payload for entry in entries]


def on_loop(hive, test, **options):
    async def main():
        async with AsyncRunMemory(hive.grant(), **options) as memory:
            await memory.resume()
            await test(memory)

    asyncio.run(main())


def test_writes_that_wait_share_a_head_in_order(hive):
    async def test(memory):
        before = head_version(hive, memory.run)
        refs = await asyncio.gather(
            *(memory.commit("x" * 300 + str(n), [Event("e", n)]) for n in range(20))
        )
        assert head_version(hive, memory.run) == before + 1
        for n, ref in enumerate(refs):
            assert (await memory.checkpoints.load(ref)).state == "x" * 300 + str(n)
        entries = await memory.transcript.read()
        assert [(e.step, e.payload) for e in entries] == [(n + 1, n) for n in range(20)]

    on_loop(hive, test)


def test_a_write_that_fails_takes_those_behind_it_with_it(hive):
    async def test(memory):
        fault = hive.faults.delay(1)
        large = [Event("e", "x" * 250_000)] * 2
        writes = [memory.transcript.append(event) for event in (*large, Event("behind"))]
        errors = await asyncio.gather(*writes, return_exceptions=True)
        assert [type(error) for error in errors] == [CommitInDoubtError] * 3
        fault.release()
        assert payloads((await memory.resume()).events) == payloads(large)

    on_loop(hive, test, retry_for=0)


def test_a_write_that_was_refused_or_never_left_can_be_tried_again(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    memory.resume()
    hive.clock.advance(3600)
    with pytest.raises(TokenError):
        memory.commit("one", [Event("e", 1)])
    memory.refresh(hive.grant(memory.run))
    with hive.outage():
        with suppress(UnavailableError):
            memory.kv.get("notices that the connection is gone")
        with pytest.raises(UnavailableError) as raised:
            memory.commit("one", [Event("e", 1)])
        assert not isinstance(raised.value, CommitInDoubtError)
    wait_until(lambda: suppressed(memory.commit, "one", [Event("e", 1)]))
    assert (memory.resume().step, payloads(memory.transcript.read())) == (1, [1])


def suppressed(function, *args):
    with suppress(UnavailableError):
        return function(*args)
    return None


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_a_write_whose_task_is_cancelled_goes_on(hive, after):
    async def test(memory):
        async def fail():
            await asyncio.to_thread(fault.struck.wait)
            raise RuntimeError

        fault = hive.faults.pause(1, after=after)
        with pytest.raises(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(memory.commit("one", [Event("e", 1)]))
                group.create_task(memory.transcript.append(Event("e", 2)))
                group.create_task(memory.log("side").append(Event("e", 1), Event("e", 2)))
                group.create_task(fail())
        fault.release()
        assert (await memory.commit("two", [Event("e", 3)])).endswith(".2")
        await memory.log("side").append(Event("e", 3))
        for stream in (memory.transcript, memory.log("side")):
            assert payloads(await stream.read()) == [1, 2, 3]

    on_loop(hive, test)


def test_a_cancelled_write_that_is_refused_does_not_pass_unnoticed(hive):
    async def test(memory):
        fault = hive.faults.pause(1)
        task = asyncio.create_task(memory.transcript.append(Event("lost")))
        await asyncio.to_thread(fault.struck.wait)
        task.cancel()
        await asyncio.wait([task])
        hive.clock.advance(3600)
        fault.release()
        await memory.flush()
        memory.refresh(hive.grant(memory.run))
        with pytest.raises(CommitInDoubtError):
            await memory.commit("without that event")
        assert (await memory.resume()).events == []

    on_loop(hive, test)


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_an_interrupted_write_goes_on(hive, after):
    with RunMemory(hive.grant()) as memory:
        memory.resume()
        faults = []
        for write in (
            lambda: memory.commit("one", [Event("e", 1)]),
            lambda: memory.call("k", int, 2),
            lambda: memory.log("side").append(Event("e", 1), Event("e", 2)),
        ):
            memory.flush()
            faults.append(hive.faults.pause(1, after=after))
            with interrupt_at(faults[-1].struck):
                write()
        assert payloads(memory.resume().events) == [2]
        memory.log("side").append(Event("e", 3))
        for fault in faults:
            fault.release()
        memory.commit("two", [Event("e", 3)])
        for stream in (memory.transcript, memory.log("side")):
            assert payloads(stream.read()) == [1, 2, 3]


def test_interrupts_at_random_moments_never_wedge_a_journal_or_repeat_a_write(hive, monkeypatch):
    # An interrupt can strike a finalizer, and the next one pytest's report of that.
    monkeypatch.setattr(sys, "unraisablehook", id)
    rng, is_armed, acknowledged = random.Random(0), False, []

    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    def knock():
        while not is_over.wait(rng.uniform(0.001, 0.008)):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous, is_over = signal.signal(signal.SIGUSR1, interrupt), threading.Event()
    with RunMemory(hive.grant()) as memory:
        memory.resume()
        (knocker := threading.Thread(target=knock)).start()
        try:
            for n in range(300):
                try:
                    try:
                        is_armed = True
                        memory.commit(n, [Event("e", n)])
                    finally:
                        is_armed = False
                    acknowledged.append(n)
                except KeyboardInterrupt:
                    pass
        finally:
            is_over.set()
            knocker.join()
            signal.signal(signal.SIGUSR1, previous)
        resumed, stored = memory.resume(), payloads(memory.transcript.read())
    assert len(acknowledged) < 300
    assert stored == sorted({*stored, *acknowledged})
    assert (resumed.step, resumed.state) == (len(stored), stored[-1])


def test_a_write_from_inside_a_write_is_refused(hive):
    def renew():
        with pytest.raises(UsageError, match="inside one of its own calls"):
            memory.commit("inner")
        return hive.grant(memory.run)

    with RunMemory(hive.grant(), renew=renew) as memory:
        memory.resume()
        hive.clock.advance(3600)
        assert memory.commit("outer").endswith(".1")
