"""No Run starves another of threads, turns, uploads or database connections."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hived_memory import Event, Issuer, RateLimitedError, Run, RunMemory, rpcs
from hived_memory.server.shares import limits, pace, passage, streams
from tests.server.harness import (
    KEEPER_KEY,
    WITH_GATEWAY,
    Spy,
    chunk,
    eventually,
    init,
    refusal,
    succeeds,
)

WAIT = {"key": "run/a/lock", "ttl": {"seconds": 1}, "wait_for": {"seconds": 60}}
PATIENT, IMPATIENT = 2000, 10
"""Deadlines, for calls that are to wait for their turn and for those that are to be refused it."""


@pytest.fixture
def _short_patience(monkeypatch):
    monkeypatch.setattr(passage, "_PATIENCE", 0.01)


def test_a_run_that_opens_very_many_idle_calls_is_held_to_its_share(lab, monkeypatch):
    monkeypatch.setitem(limits.IDLE_CALLS_PER_RUN, rpcs.EPISODIC_TAIL, limit := 30)
    spy = Spy(rpcs.EPISODIC_TAIL)
    guard = lab.guard(lab.mindd(intercept=spy))
    a, b = lab.run(guard, "a"), lab.run(guard, "b")
    a.acquire("run/a/lock")
    waits = [a.start(rpcs.LEASE_ACQUIRE, **WAIT) for _ in range(20)]
    tails = [a.start(rpcs.EPISODIC_TAIL, timeout=None) for _ in range(limit + 10)]
    eventually(lambda: len(spy.calls) == limit and sum(tail.done() for tail in tails) == 10)

    assert refusal(a, rpcs.EPISODIC_TAIL).startswith("RESOURCE_EXHAUSTED: too many calls that wait")
    assert a.put("run/a/x").version == b.put("run/b/x").version == 1
    assert len(a(rpcs.KV_SCAN)) == 1
    assert b.acquire("run/b/lock").holder_id
    assert not any(wait.done() for wait in waits)

    for call in waits + tails:
        call.cancel()
    eventually(lambda: len(spy.ended) == limit)
    event = a.append("run/a/log")
    assert next(a.start(rpcs.EPISODIC_TAIL, include_historical=True)) == event


def test_calls_that_send_no_request_hold_up_no_other_run(lab, monkeypatch):
    monkeypatch.setattr(passage, "STALL_SECONDS", 0.05)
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
    monkeypatch.setattr(limits, "IDLE_CALLS", 4)
    spy = Spy(rpcs.EPISODIC_TAIL)
    stub = lab.stub(intercept=spy)
    tails = [lab.run(stub, uid).start(rpcs.EPISODIC_TAIL) for uid in "bcde"]
    eventually(lambda: len(spy.calls) == 4)
    a = lab.run(stub)
    assert "too many calls that wait" in refusal(a, rpcs.EPISODIC_TAIL)
    assert a.put("run/a/x").version == 1
    tails[0].cancel()
    eventually(lambda: succeeds(a.acquire, "run/a/lock"))


class Gate(Spy):
    """Holds one Run's calls of an RPC until it is opened."""

    def __init__(self, lab, rpc):
        super().__init__(rpc, self.hold)
        self.is_open, self.held = threading.Event(), []
        self.is_open.set()
        lab.callback(self.is_open.set)

    def hold(self, handler, call, request):
        if not self.is_open.is_set() and request.key.startswith("run/a/"):
            self.held.append(request.key)
            self.is_open.wait(20)
        return handler(call, request)


@pytest.mark.usefixtures("_short_patience")
def test_large_calls_of_one_run_go_one_at_a_time_and_others_pass_them(lab):
    gate = Gate(lab, rpcs.KV_PUT)
    guard = lab.guard(lab.mindd(intercept=gate))
    a, b, large = lab.run(guard, "a"), lab.run(guard, "b"), bytes(2_500_000)
    a.put("run/a/x", large)
    gate.is_open.clear()
    puts = [a.start(rpcs.KV_PUT, PATIENT, key=f"run/a/{n}", value=large) for n in range(3)]
    eventually(lambda: gate.held)

    assert b.put("run/b/x", large).version == 1
    refused = refusal(a.put, "run/a/late", large, timeout=IMPATIENT)
    assert refused.startswith("RESOURCE_EXHAUSTED: too many bytes in flight")
    assert len(gate.held) == 1
    gate.is_open.set()
    assert [put.result().version for put in puts] == [1, 1, 1]
    assert not a.get("run/a/late").found


@pytest.mark.usefixtures("_short_patience")
def test_a_commit_that_is_refused_its_turn_is_not_in_doubt(lab):
    gate = Gate(lab, rpcs.KV_PUT)
    stub = lab.stub(intercept=gate)
    issuer = Issuer(endpoint=stub.endpoint, signing_key=KEEPER_KEY.secret_hex)
    with RunMemory(
        issuer.grant(Run("acme", "researcher", "a")), timeout=IMPATIENT, retry_for=0
    ) as memory:
        memory.resume()
        gate.is_open.clear()
        a = lab.run(stub)
        puts = [a.start(rpcs.KV_PUT, PATIENT, key=f"run/a/{n}") for n in range(20)]
        eventually(lambda: len(gate.held) == 16)
        with pytest.raises(RateLimitedError):
            memory.commit({"step": 1}, [Event("once")])
        gate.is_open.set()
        assert all(put.result() for put in puts)
        memory.commit({"step": 1}, [Event("once")])
        assert [entry.type for entry in memory.transcript.read()] == ["once"]


@pytest.mark.usefixtures("_short_patience")
@pytest.mark.parametrize("http", [False, True], ids=["grpc", "http"])
def test_an_upload_waits_for_its_turn_and_a_silent_one_is_cut(lab, monkeypatch, http):
    spy, done = Spy(rpcs.ARTIFACT_PUT), threading.Event()
    lab.callback(done.set)
    guard = lab.guard(lab.mindd(intercept=spy), server=WITH_GATEWAY, shares={"uploads_per_run": 1})
    a = lab.run(guard)

    def half():
        yield from (init("run.a.half"), chunk(b"half"))
        done.wait()

    silent = a.send(rpcs.ARTIFACT_PUT, half())
    eventually(lambda: spy.calls)
    assert lab.run(guard, "b").upload("run.b.file").size == 6

    issuer = Issuer(
        endpoint=guard.http_endpoint if http else guard.endpoint, signing_key=KEEPER_KEY.secret_hex
    )
    grant, data = issuer.grant(Run("acme", "researcher", "a")), b"data" * 20_000
    impatient = lab.enter_context(RunMemory(grant, timeout=IMPATIENT, retry_for=0))
    with pytest.raises(RateLimitedError, match="too many uploads"):
        impatient.artifacts.put("file", data)
    with RunMemory(grant, timeout=IMPATIENT) as memory, ThreadPoolExecutor() as pool:
        upload = pool.submit(memory.artifacts.put, "file", data)
        monkeypatch.setattr(streams, "SILENT_UPLOAD_SECONDS", 0.4)
        assert refusal(silent.result) == "UNAVAILABLE: the upload was silent for too long"
        upload.result(15)
        assert memory.artifacts.get("file") == data
    assert not a(rpcs.ARTIFACT_STAT, id="run.a.half").found


@pytest.mark.parametrize(
    ("rpc", "fields", "expected"),
    [
        (rpcs.KV_SCAN, {"include_values": True, "limit": 37}, range(37)),
        (rpcs.EPISODIC_RANGE, {"session_id": "run/a/log", "reverse": True}, range(39, -1, -1)),
        (rpcs.EPISODIC_TAIL, {"include_historical": True}, range(40)),
    ],
    ids=["scan", "range", "tail"],
)
def test_a_stalled_reader_lets_go_of_mindd_and_misses_nothing(
    lab, monkeypatch, rpc, fields, expected
):
    monkeypatch.setattr(streams, "STALL_SECONDS", 0.1)
    spy = Spy(rpc)
    mindd = lab.mindd(driver="postgres", intercept=spy)
    writer = lab.direct(mindd)
    for number in range(40):
        value = bytes([number]) * 150_000
        writer.put(f"run/a/{number:02}", value) if "limit" in fields else writer.append(
            "run/a/log", value
        )
    a = lab.run(guard := lab.guard(mindd))
    a.channel = lab.channel(guard.endpoint, ("grpc.http2.bdp_probe", 0))
    stream = a.start(rpc, **fields)
    replies = [next(stream)]
    eventually(lambda: len(spy.ended) == len(spy.calls))
    replies += [next(stream) for _ in expected[1:]]
    assert [(getattr(each, "value", None) or each.payload)[0] for each in replies] == [*expected]
    assert rpc is rpcs.EPISODIC_TAIL or list(stream) == []
    assert len(spy.calls) > 1


@pytest.mark.usefixtures("_short_patience")
def test_small_calls_are_paced_only_if_they_queue_beside_another_run(lab, monkeypatch):
    paced = []
    monkeypatch.setattr(pace.Pace, "charge", lambda _, seconds: paced.append(seconds) or 0)
    monkeypatch.setattr(pace, "_COMPANY_SECONDS", 600)
    gate = Gate(lab, rpcs.KV_PUT)
    stub = lab.stub(intercept=gate)
    a = lab.run(stub, "a")
    assert lab.run(stub, "b").put("run/b/x") and a.put("run/a/x") and a.put("run/a/y")
    gate.is_open.clear()
    assert not paced
    puts = [a.start(rpcs.KV_PUT, PATIENT, key=f"run/a/{n}") for n in range(3)]
    eventually(lambda: len(gate.held) == 3)
    puts += [a.start(rpcs.KV_PUT, PATIENT, key=f"run/a/{n}") for n in range(3, 40)]
    assert refusal(a.put, "run/a/late", timeout=IMPATIENT).startswith("RESOURCE_EXHAUSTED")
    gate.is_open.set()
    assert all(put.result() for put in puts)
    assert 0 < len([seconds for seconds in paced if seconds]) <= len(puts) - 3


def test_large_calls_are_paced_only_while_another_run_is_at_work(lab):
    stub = lab.stub(shares={"mib_per_second": 0.001})
    a, b, large = lab.run(stub, "a"), lab.run(stub, "b"), bytes(200_000)
    assert [a.put("run/a/x", large).version for _ in range(3)] == [1, 2, 3]
    eventually(lambda: b.put("run/b/x") and not succeeds(a.put, "run/a/x", large))
    assert b.put("run/b/y").version == a.append("run/a/log").cursor == 1
