"""Promises 1 to 3, with a fault at every write that a short but eventful Run makes.

Both kinds of handle run the same protocol, so the faults are shared out between them. To stop just
after one write leaves what stopping before the next does, so each fault strikes on one side only.
"""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from hived_memory import (
    AsyncRunMemory,
    DataLossError,
    Event,
    HivedMemoryError,
    Operator,
    RunClosedError,
    RunMemory,
    StaleAttemptError,
    UnavailableError,
)
from hived_memory.testing import Hive
from tests.journal.script import STATES, STEPS, steps_after, take_steps, transcript_at
from tests.support import plain_kv, stored_events, stored_keys, stored_payloads, wait_until


@pytest.fixture
def hive():
    with Hive("postgres") as running:
        yield running


def assert_whole(hive, run):
    """Each step and each event is there once, for our readers and for any other mindD client."""
    expected = transcript_at(STEPS)
    with RunMemory(hive.grant(run, attempt=9)) as memory:
        assert memory.resume().state == STATES[STEPS]
        assert [each.step for each in memory.checkpoints.list()] == list(range(1, STEPS + 1))
        for step in (1, STEPS - 1):
            assert memory.checkpoints.load(step).state == STATES[step]
        assert [(e.type, e.payload) for e in memory.transcript.read()] == [
            (event.type, event.payload) for event in expected
        ]
    assert stored_payloads(hive, run) == [event.payload for event in expected]


def assert_agrees(memory, at_least):
    """State and transcript are those of one step, and no acknowledged step is missing."""
    resumed = memory.resume()
    assert resumed.step in (at_least, at_least + 1)
    assert resumed.state == STATES.get(resumed.step)
    with_state = memory.transcript.read()[: -len(resumed.events) or None]
    assert [e.payload for e in with_state] == [e.payload for e in transcript_at(resumed.step)]


def each_write(hive, arm):
    """Yields a new Run with a fault armed for each write in turn, while there are writes."""
    for write in count(1):
        fault = arm(write)
        yield hive.run(), fault
        hive.faults.clear()
        if not fault.struck.is_set():
            assert write > 2 * STEPS
            return


def test_the_script_reaches_every_kind_of_write(hive):
    run = hive.run()
    with RunMemory(hive.grant(run)) as memory:
        take_steps(memory, [])
    kinds = {key.split("/")[-2] for key in stored_keys(hive, run)}
    assert kinds == {"head", "blob", "segment", "snapshot"}


@pytest.mark.parametrize("style", ["sync"])
def test_a_kill(hive, open_memory):
    for run, _ in each_write(hive, lambda write: hive.faults.die(write, after=True)):
        acknowledged = [0]
        with suppress(HivedMemoryError), open_memory(hive.grant(run)) as first:
            take_steps(first, acknowledged)
        hive.faults.clear()
        with open_memory(hive.grant(run, attempt=2)) as second:
            assert_agrees(second, acknowledged[-1])
            take_steps(second, [])
        assert_whole(hive, run)


@pytest.mark.parametrize("style", ["async"])
def test_a_lost_reply(hive, open_memory):
    for run, _ in each_write(hive, hive.faults.lose_reply):
        with open_memory(hive.grant(run)) as memory:
            take_steps(memory, [])
        hive.faults.clear()
        assert_whole(hive, run)


@pytest.mark.parametrize("style", ["sync"])
def test_a_write_that_lands_late(hive, open_memory):
    for run, fault in each_write(hive, hive.faults.delay):
        acknowledged = [0]
        with suppress(UnavailableError), open_memory(hive.grant(run), retry_for=0) as first:
            take_steps(first, acknowledged)
        hive.faults.clear()
        fault.release()
        with open_memory(hive.grant(run, attempt=2)) as second:
            assert_agrees(second, acknowledged[-1])
            take_steps(second, [])
        assert_whole(hive, run)


@pytest.mark.parametrize("style", ["sync"])
def test_a_writer_that_wakes_after_it_was_replaced(hive, open_memory):
    def drone(run, acknowledged, finished):
        with suppress(StaleAttemptError), open_memory(hive.grant(run)) as memory:
            take_steps(memory, acknowledged)
        finished.set()

    with ThreadPoolExecutor() as pool:
        for run, fault in each_write(hive, hive.faults.pause):
            finished = threading.Event()
            first = pool.submit(drone, run, [], finished)
            while not (fault.struck.wait(0.002) or finished.is_set()):
                pass
            if fault.struck.is_set():
                with open_memory(hive.grant(run, attempt=2)) as second:
                    take_steps(second, [])
            fault.release()
            first.result()
            hive.faults.clear()
            assert_whole(hive, run)


def test_a_cancellation(hive):
    async def steps(memory):
        for _, intents, state, results in steps_after(await memory.resume()):
            await memory.transcript.append(*intents)
            await memory.commit(state, results)
        await memory.flush()

    async def main(run, fault):
        async with AsyncRunMemory(hive.grant(run)) as memory:
            task = asyncio.create_task(steps(memory))
            while not (fault.struck.is_set() or task.done()):  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            hive.faults.clear()  # The cancelled write now races the next resume().
            await steps(memory)

    for run, fault in each_write(hive, hive.faults.pause):
        asyncio.run(main(run, fault))
        assert_whole(hive, run)


def test_a_real_sigkill(hive):
    for write in (5, 14):
        run, fault = hive.run(), hive.faults.pause(write, after=write % 2)
        command = [sys.executable, "-m", "tests.journal.script"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as cell:
            print(json.dumps(hive.bootstrap(run)), file=cell.stdin, flush=True)
            assert fault.struck.wait(60)
            cell.kill()
        fault.release()
        assert cell.returncode == -signal.SIGKILL
        with RunMemory(hive.grant(run, attempt=2)) as second:
            take_steps(second, [])
        assert_whole(hive, run)


def test_close_writes_no_head_after_a_failed_commit(hive, open_memory):
    run = hive.run()
    memory = open_memory(hive.grant(run), retry_for=0)
    memory.resume()
    memory.commit("one", [Event("e")])
    fault = hive.faults.delay(1, op="kv.put")
    with pytest.raises(UnavailableError):
        memory.commit("two")
    memory.close()
    fault.release()
    assert open_memory(hive.grant(run, attempt=2)).resume().state == "two"


def test_racing_first_resumes_agree_on_one_head(hive, open_memory):
    def race(memory, name, start):
        start.wait()
        with suppress(StaleAttemptError):
            memory.resume()
            return memory.commit(name, [Event("e", name)]), name

    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            run, start = hive.run(), threading.Barrier(4)
            handles = [open_memory(hive.grant(run, attempt=attempt)) for attempt in (1, 1, 2, 2)]
            commits = dict(filter(None, pool.map(race, handles, "abcd", [start] * 4)))

            reader = handles[0]
            assert commits
            assert {ref: reader.checkpoints.load(ref).state for ref in commits} == commits
            assert sorted(e.payload for e in reader.transcript.read()) == sorted(commits.values())


@pytest.mark.parametrize("end", ["close", "purge"])
def test_a_writer_that_wakes_after_the_run_ended(hive, open_memory, end):
    run = hive.run()
    memory = open_memory(hive.grant(run))
    take_steps(memory, [])
    getattr(Operator(hive.issuer), end)(run.colony, run.uid)

    with pytest.raises(RunClosedError):
        memory.commit("late")
    with pytest.raises(RunClosedError):
        open_memory(hive.grant(run, attempt=5)).resume()
    assert len(list(memory.transcript.follow())) == (
        len(transcript_at(STEPS)) if end == "close" else 0
    )


def test_a_server_that_forgot_is_never_a_fresh_start():
    with Hive("memory") as hive, RunMemory(hive.grant()) as memory:
        memory.resume()
        memory.commit("one")
        for key in stored_keys(hive, memory.run):
            plain_kv(hive, memory.run, "delete", key)
        with pytest.raises(StaleAttemptError, match="head is gone"):
            memory.commit("two")
        with pytest.raises(DataLossError, match="keeps its data across restarts"):
            memory.resume()


def test_a_full_outbox_makes_commit_wait(hive, open_memory):
    memory = open_memory(hive.grant())
    memory.resume()
    fault, done = hive.faults.pause(1, op="episodic.append"), []

    def commit_many():
        done.extend(memory.commit(n, [Event("e", [n, "x" * 9000])]) for n in range(100))

    with ThreadPoolExecutor() as pool:
        committing = pool.submit(commit_many)
        wait_until(lambda: len(done) > 1)
        with pytest.raises(TimeoutError):
            committing.result(0.5)
        fault.release()
    assert [entry.payload[0] for entry in memory.transcript.read()] == list(range(100))


def test_shipping_starts_again_after_an_outage(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    memory.resume()
    fault = hive.faults.delay(1, op="episodic.append")
    memory.commit("one", [Event("e", 1)])
    fault.struck.wait()
    with suppress(UnavailableError):
        memory.flush()
    memory.flush()
    assert len(stored_events(hive, memory.run)) == 1
