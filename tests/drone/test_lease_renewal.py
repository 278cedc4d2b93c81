"""What takes real time to show, and so runs in one setting only."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import (
    AsyncRunMemory,
    LeaseHeldError,
    LeaseLostError,
    StaleAttemptError,
    UnavailableError,
)


def test_a_lease_outlives_its_ttl_and_one_failed_renewal(hive, open_memory):
    memory = open_memory(hive.grant())
    fault = hive.faults.delay(1, op="lease.renew")
    with memory.lease("plan", ttl=3) as lease:
        time.sleep(3.1)
        lease.check()
        with pytest.raises(LeaseHeldError):
            memory.lease("plan").acquire()
    assert fault.struck.is_set()


def test_renewals_that_fail_past_the_ttl_lose_the_lease(hive, open_memory):
    memory = open_memory(hive.grant())
    with pytest.raises(LeaseLostError), memory.lease("plan", ttl=0.3) as lease, hive.outage():
        time.sleep(0.35)
        assert not lease.is_held


def test_a_blocked_event_loop_loses_the_lease_and_knows_it(hive):
    async def main():
        async with AsyncRunMemory(hive.grant()) as memory, memory.lease("plan", ttl=0.2) as lease:
            time.sleep(0.4)  # noqa: ASYNC251
            assert not lease.is_held

    with pytest.raises(LeaseLostError):
        asyncio.run(main())


def test_a_replaced_attempt_stops_renewing(hive, open_memory):
    run = hive.run()
    old, new = open_memory(hive.grant(run)), open_memory(hive.grant(run, attempt=2))
    old.resume()
    with pytest.raises(LeaseLostError), old.lease("plan", ttl=0.3):
        new.resume()
        with pytest.raises(StaleAttemptError):
            old.commit("late")
        new.lease("plan", wait=30).acquire()


def test_a_wait_outlasts_an_outage_but_not_its_own_end(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    with ThreadPoolExecutor() as pool:
        with hive.outage():
            waiting = pool.submit(memory.lease("plan", wait=60).acquire)
            started = time.monotonic()
            with pytest.raises(UnavailableError):
                memory.lease("other", wait=0.2).acquire()
            assert time.monotonic() - started >= 0.2
        waiting.result()
