"""Calls that stay open starve no other call."""

import threading

import grpc

from hived_memory import rpcs
from hived_memory.server.shares import seats
from tests.server.harness import Spy, eventually, refusal, succeeds

WAIT = {"key": "run/a/lock", "ttl": {"seconds": 1}, "wait_for": {"seconds": 60}}


def test_a_run_that_opens_very_many_idle_calls_is_held_to_its_share(lab):
    limit = seats.IDLE_CALLS_PER_RUN[rpcs.EPISODIC_TAIL]
    spy = Spy(rpcs.EPISODIC_TAIL)
    guard = lab.guard(lab.mindd(intercept=spy))
    a, b = lab.run(guard, "a"), lab.run(guard, "b")
    a.acquire("run/a/lock")
    waits = [a.start(rpcs.LEASE_ACQUIRE, **WAIT) for _ in range(20)]
    tails = [a.start(rpcs.EPISODIC_TAIL, timeout=None) for _ in range(limit + 100)]
    eventually(lambda: len(spy.calls) == limit and sum(tail.done() for tail in tails) == 100)

    assert refusal(a, rpcs.EPISODIC_TAIL).startswith("RESOURCE_EXHAUSTED: too many Tail calls")
    assert a.put("run/a/x").version == b.put("run/b/x").version == 1
    assert len(a(rpcs.KV_SCAN)) == 1
    assert b.acquire("run/b/lock").holder_id
    assert not any(wait.done() for wait in waits)

    for call in waits + tails:
        call.cancel()
    eventually(lambda: len(spy.ended) == limit)
    event = a.append("run/a/log")
    assert next(a.start(rpcs.EPISODIC_TAIL, include_historical=True)) == event


def test_calls_that_send_no_request_hold_up_no_other_run(lab):
    stub, done = lab.stub(), threading.Event()
    lab.callback(done.set)

    def silent_get(caller):
        get = caller.channel.stream_unary(rpcs.KV_GET.path)
        return get.future(iter(done.wait, True), metadata=caller.metadata)

    assert silent_get(lab.with_token(stub, None)).code() is grpc.StatusCode.UNAUTHENTICATED
    silent = [silent_get(run) for uid in "bcdefgh" for run in [lab.run(stub, uid)] * 3]
    assert lab.run(stub).put("run/a/x").version == 1
    assert not any(call.done() for call in silent)


def test_idle_calls_of_all_runs_together_leave_room_for_others(lab, monkeypatch):
    monkeypatch.setattr(seats, "IDLE_CALLS", 4)
    spy = Spy(rpcs.EPISODIC_TAIL)
    stub = lab.stub(intercept=spy)
    tails = [lab.run(stub, uid).start(rpcs.EPISODIC_TAIL) for uid in "bcde"]
    eventually(lambda: len(spy.calls) == 4)
    a = lab.run(stub)
    assert "the server has 4 open" in refusal(a, rpcs.EPISODIC_TAIL)
    assert a.put("run/a/x").version == 1
    tails[0].cancel()
    eventually(lambda: succeeds(a.acquire, "run/a/lock"))
