"""Packs, the outbox's failures, what a purge leaves, and takeovers from a busy writer."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from benchmarks.relay import relay
from hived_memory import ConflictError, Event, Operator, RunMemory, StaleAttemptError
from tests.support import stored_events, stored_keys, stored_payloads, wait_until


@pytest.fixture
def memory(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    memory.resume()
    return memory


def test_events_are_packed_only_when_shipping_is_behind(hive, memory):
    memory.transcript.append(Event("alone"))
    memory.flush()
    fault = hive.faults.pause(1, op="episodic.append")
    memory.transcript.append(Event("held up"))
    fault.struck.wait()
    for n in range(10):
        payloads = [n, b"\xff", (datetime(2026, 1, 1, tzinfo=UTC),)]
        memory.commit(n, [Event("e", each, role="tool", id=f"é {n}") for each in payloads])
    memory.call("k", int, 1)
    unshipped = memory.transcript.read()
    fault.release()
    memory.flush()

    stored = stored_events(hive, memory.run)
    assert [event.type for event in stored] == ["alone", "held up", "hived.pack"]
    assert memory.transcript.read() == unshipped
    assert memory.transcript.read(after=7, last=3, types="e") == unshipped[-4:-1]
    operator, run = Operator(hive.issuer), memory.run
    assert operator.show(run.colony, run.uid).usage["transcript"].records == 33
    assert operator.purge(run.colony, run.uid).events_tombstoned == 33


def test_a_few_events_now_and_then_are_never_packed(hive, memory):
    for step in range(8):
        memory.commit(step, [Event("e", n) for n in range(3)])
        memory.flush()
        time.sleep(0.015)
    assert [event.type for event in stored_events(hive, memory.run)] == ["e"] * 24


@pytest.mark.parametrize("after", [False, True], ids=["the new pack wins", "the old pack wins"])
def test_the_packs_of_two_shippers_never_overlap(hive, memory, after):
    late = hive.faults.pause(1, op="episodic.append", after=after)
    memory.transcript.append(*(Event("e", n) for n in range(20)))
    late.struck.wait()
    memory.transcript.append(*(Event("e", n) for n in range(20, 40)))
    with RunMemory(hive.grant(memory.run, attempt=2)) as successor:
        successor.resume()
        successor.transcript.append(*(Event("e", n) for n in range(40, 60)))
        successor.flush()
        late.release()
        memory.close()
        assert [entry.payload for entry in successor.transcript.read()] == list(range(60))
    assert stored_payloads(hive, memory.run) == list(range(60))


def test_shipping_that_keeps_failing_warns_once_and_recovers_by_itself(hive, memory, caplog):
    faults = [hive.faults.delay(1, op="episodic.append") for _ in range(2)]
    with caplog.at_level(logging.INFO, "hived_memory"):
        memory.commit("one", [Event("e", 1)])
        wait_until(lambda: len(caplog.messages) >= 2)
    assert all(fault.struck.is_set() for fault in faults)
    assert "cannot ship its outbox" in caplog.messages[0]
    assert "ships its outbox again" in caplog.messages[1]
    assert stored_payloads(hive, memory.run) == [1]


@pytest.mark.parametrize("name", ["", "notes"])
def test_a_drone_that_closes_after_a_purge_leaves_nothing(hive, memory, name):
    journal = memory.journal(name) if name else memory
    journal.resume()
    journal.commit("a secret")
    Operator(hive.issuer).purge(memory.run.colony, memory.run.uid)
    memory.close()
    stored = stored_keys(hive, memory.run)
    assert [key for key in stored if "/head" not in key] == []
    assert not any(b"secret" in value for value in stored.values())


def test_a_writer_that_wakes_after_a_delete_leaves_nothing(hive, memory, open_memory):
    notes = memory.journal("notes")
    notes.resume()
    fault = hive.faults.pause(1, op="episodic.append")
    notes.commit(bytes(60_000), [Event("e", "a secret")])
    fault.struck.wait()
    assert open_memory(hive.grant(memory.run)).journal("notes").delete()
    fault.release()
    with pytest.raises(ConflictError, match="deleted"):
        notes.commit("late")
    assert [key for key in stored_keys(hive, memory.run) if "/head" not in key] == []
    assert not any(event.payload for event in stored_events(hive, memory.run, session=""))


def test_a_far_taker_is_not_starved_by_a_busy_writer(hive):
    run, is_busy = hive.run(), threading.Event()

    def commit_flat_out():
        with RunMemory(hive.grant(run)) as memory, suppress(StaleAttemptError):
            step = memory.resume().step
            while memory.commit(step + 1):
                step += 1
                is_busy.set()
        return step

    with relay(hive.endpoint, 0.1) as far, ThreadPoolExecutor() as pool:
        old = pool.submit(commit_flat_out)
        is_busy.wait()
        with RunMemory(replace(hive.grant(run, attempt=2), endpoint=far)) as taker:
            assert taker.resume().state == old.result()
