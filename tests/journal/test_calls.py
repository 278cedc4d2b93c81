"""Once a function has returned, nothing runs it again; and a call never straddles a step."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import Mock

import pytest

from hived_memory import (
    AsyncRunMemory,
    CallInDoubtError,
    CommitInDoubtError,
    InvalidInputError,
    Operator,
    PermissionDeniedError,
    RunClosedError,
    RunMemory,
    StaleAttemptError,
    TokenError,
    UsageError,
)


@dataclass
class Quote:
    price: int


@pytest.fixture
def memory(hive, open_memory):
    memory = open_memory(hive.grant(), retry_for=0)
    memory.resume()
    return memory


@pytest.fixture
def pay():
    return Mock(spec=[], return_value="paid")


def next_attempt(hive, memory, **options):
    successor = RunMemory(hive.grant(memory.run, attempt=2), **options)
    successor.resume()
    return successor


@pytest.mark.parametrize("way_on", ["retry", "resume", "close"])
def test_a_result_whose_record_is_refused_is_kept(hive, memory, pay, way_on):
    hive.clock.advance(3600)
    with pytest.raises(TokenError):
        memory.call("pay", pay)
    memory.refresh(hive.grant(memory.run))
    with pytest.raises(UsageError, match="'pay' has run and is not recorded"):
        memory.commit("too soon")

    if way_on == "retry":
        assert memory.call("pay", pay) == "paid"
    elif way_on == "resume":
        assert [entry.payload for entry in memory.resume().events] == ["paid"]
    else:
        memory.close()
    with next_attempt(hive, memory) as successor:
        assert successor.call("pay", pay) == "paid"
        assert (pay.call_count, len(successor.transcript.read())) == (1, 1)


@pytest.mark.parametrize("fault", ["lose_reply", "delay"])
def test_a_record_in_doubt_is_there_once_after_resume(hive, memory, pay, fault):
    armed = getattr(hive.faults, fault)(1)
    for key in ("pay", "another"):
        with pytest.raises(CommitInDoubtError, match=r"resume\(\)"):
            memory.call(key, pay)
    memory.resume()
    armed.release()
    assert memory.call("pay", pay) == "paid"
    assert (pay.call_count, len(memory.transcript.read())) == (1, 1)


def test_no_function_starts_without_the_right_to_record(hive, open_memory, pay):
    with pytest.raises(UsageError, match=r"resume\(\)"):
        open_memory(hive.grant()).call("pay", pay)
    with pytest.raises(PermissionDeniedError):
        open_memory(hive.grant(access="read")).call("pay", pay)
    assert not pay.called


def test_a_result_of_an_undeclared_class_is_recorded_first(hive, memory):
    ask = Mock(spec=[], return_value=Quote(3))
    for _ in range(2):
        with pytest.raises(InvalidInputError, match=r"Quote.*types="):
            memory.call("ask", ask)
    with next_attempt(hive, memory, types=[Quote]) as successor:
        assert (successor.call("ask", ask), ask.call_count) == (Quote(3), 1)


def test_a_result_that_cannot_be_stored_leaves_the_call_in_doubt(hive, memory):
    ran = []

    def connect():
        ran.append(1)
        return {"lock": threading.Lock()}

    for handle in (lambda: memory, lambda: memory, lambda: next_attempt(hive, memory)):
        with pytest.raises(CallInDoubtError, match="has run, but") as raised:
            (latest := handle()).call("connect", connect)
        assert raised.value.path == "the call's result['lock']"
    with latest:
        assert (latest.call("connect", lambda: "settled"), ran) == ("settled", [1])


def test_a_commit_is_refused_during_a_call(memory):
    started, may_return = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(memory.call, "slow", lambda: started.set() or may_return.wait())
        started.wait()
        with pytest.raises(UsageError, match="'slow' is still running"):
            memory.commit("too soon")
        with pytest.raises(UsageError, match="in use"):
            memory.call("slow", print)
        memory.resume()
        may_return.set()
        assert slow.result() is True
    memory.commit("now")


def test_a_call_that_begins_during_a_commit_is_of_the_next_step(hive, memory, pay):
    memory.call("pay", pay)
    memory.flush()
    fault = hive.faults.pause(1)
    with ThreadPoolExecutor() as pool:
        pool.submit(memory.commit, "one")
        fault.struck.wait()
        key, paying = memory.idempotency_key("pay"), pool.submit(memory.call, "pay", pay)
        with pytest.raises(TimeoutError):
            paying.result(0.05)
        assert pay.call_count == 1
        fault.release()
    assert (pay.call_count, key) == (2, memory.idempotency_key("pay"))
    assert [entry.step for entry in memory.transcript.read()] == [0, 1]


def test_an_async_handle_takes_any_function_and_a_blocking_one_says_so(hive):
    async def on_loop(value):
        return value, threading.get_ident()

    async def main():
        async with AsyncRunMemory(hive.grant()) as memory:
            await memory.resume()
            here = threading.get_ident()
            assert await memory.call("a", on_loop, 1) == (1, here)
            assert await memory.call_at_most_once("b", lambda: on_loop(2)) == (2, here)
            assert await memory.call("c", threading.get_ident) != here

    asyncio.run(main())
    with RunMemory(hive.grant()) as memory:
        memory.resume()
        for function in (on_loop, lambda value: on_loop(value)):
            with pytest.raises(UsageError, match="AsyncRunMemory"):
                memory.call("a", function, 1)
        assert memory.transcript.read() == []


@pytest.mark.parametrize("way_on", ["retry", "close"])
def test_a_plain_function_outlasts_its_cancelled_caller_and_is_recorded(hive, way_on):
    ran, may_return, run = [], threading.Event(), hive.run()

    def pay():
        ran.append(1)
        return may_return.wait()

    async def main():
        async with AsyncRunMemory(hive.grant(run)) as memory:
            await memory.resume()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(memory.call("pay", pay), 0.05)
            asyncio.get_running_loop().call_later(0.05, may_return.set)
            if way_on == "retry":
                assert await memory.call("pay", pay) is True
        return memory

    with next_attempt(hive, asyncio.run(main())) as successor:
        assert (successor.call("pay", pay), ran) == (True, [1])


def test_a_cancel_reaches_an_async_function(hive):
    async def main():
        async with AsyncRunMemory(hive.grant()) as memory:
            await memory.resume()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(memory.call("nap", asyncio.sleep, 60), 0.01)
            assert await memory.call("nap", asyncio.sleep, 0, "woke") == "woke"

    asyncio.run(main())


@pytest.mark.parametrize("cause", ["replaced", "closed", "revoked"])
def test_no_function_starts_once_any_write_has_met_the_fence(hive, memory, pay, cause):
    run, operator = memory.run, Operator(hive.issuer)
    if cause == "replaced":
        next_attempt(hive, memory).close()
    else:
        (operator.close if cause == "closed" else operator.revoke)(run.colony, run.uid)
    for refused in (lambda: memory.kv.put("key", 1), lambda: memory.call("pay", pay)):
        with pytest.raises((StaleAttemptError, PermissionDeniedError), match=cause):
            refused()
    assert not pay.called


def test_a_function_that_meets_another_runs_fence_leaves_this_run_alone(hive, memory):
    with RunMemory(hive.grant()) as helper:
        Operator(hive.issuer).close(helper.run.colony, helper.run.uid, missing_ok=True)
        with pytest.raises(RunClosedError):
            memory.call("help", helper.kv.put, "key", 1)
    assert memory.commit("goes on")


def test_a_result_that_raises_when_it_is_read_leaves_only_its_call_in_doubt(memory):
    @dataclass
    class Detached:
        def __getattribute__(self, name):
            if name == "__dict__":
                raise KeyError(name)
            return super().__getattribute__(name)

    with pytest.raises(CallInDoubtError, match="raised KeyError"):
        memory.call("load", Detached)
    assert memory.call("load", str, "settled") == "settled"
    assert memory.commit("goes on")


def test_a_handle_that_is_closed_during_a_call_says_so(hive):
    memory = RunMemory(hive.grant())
    memory.resume()
    with pytest.raises(UsageError, match="this handle is closed"):
        memory.call("close", memory.close)
