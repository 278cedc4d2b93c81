"""The guard as a proxy: what it passes on, and when it refuses to serve."""

import random
import threading
import time

import grpc
import pytest

from hived_memory import rpcs
from hived_memory.errors import ConfigError
from hived_memory.server.call import StatusError
from hived_memory.server.config import Config
from hived_memory.server.guard import Guard
from hived_memory.tokens import DEVELOPMENT_PUBLIC_KEY, SigningKey
from tests.server.harness import (
    GUARD_KEY,
    KEEPER_KEY,
    Clock,
    Spy,
    chunk,
    config,
    eventually,
    init,
    is_healthy,
    mindd_settings,
    refusal,
    run_claims,
    succeeds,
)

NEW_KEY = SigningKey(b"n" * 32)


def hang(handler, call, request):
    call.ended().wait()
    raise StatusError(grpc.StatusCode.DEADLINE_EXCEEDED, "context deadline exceeded")


def test_mindd_refuses_a_runs_token_so_the_guard_is_the_only_way_in(lab):
    assert refusal(lab.run(lab.mindd()).get, "run/a/x").startswith("UNAUTHENTICATED")


def test_mindd_sees_the_callers_rights_deadline_and_trace(lab):
    spy = Spy(rpcs.KV_GET)
    a = lab.run(lab.guard(lab.mindd(intercept=spy)), ops=["kv.get"], namespaces=["kv/h*"])
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    a.metadata += [("traceparent", traceparent), ("cookie", "private")]
    a.get("run/a/x", timeout=500)
    a.get("run/a/x", timeout=None)

    timed, untimed = spy.calls
    seen = timed.capability
    assert (seen.tenant, seen.agent) == ("acme", "researcher")
    assert (seen.namespaces, seen.ops) == (("kv/h*",), {"kv.get"})
    assert 400 < timed.time_remaining() < 510
    assert untimed.time_remaining() is None
    assert timed.headers["traceparent"] == traceparent
    assert "cookie" not in timed.headers


@pytest.mark.parametrize("rpc", [rpcs.KV_GET, rpcs.EPISODIC_TAIL], ids=["unary", "stream"])
def test_cancellation_reaches_mindd(lab, rpc):
    spy = Spy(rpc, hang)
    a = lab.run(lab.guard(lab.mindd(intercept=spy)))
    call = a.start(rpc, timeout=None, **({} if rpc.streams else {"key": "run/a/x"}))
    eventually(lambda: spy.calls)
    assert not spy.ended
    call.cancel()
    eventually(lambda: spy.ended)


@pytest.mark.parametrize("code", ["INTERNAL", "UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"])
def test_a_failed_write_keeps_its_status_and_is_not_sent_again(lab, code):
    def fail(handler, call, request):
        raise StatusError(grpc.StatusCode[code], "put: it broke")

    spy = Spy(rpcs.KV_PUT, fail)
    refused = refusal(lab.run(lab.guard(lab.mindd(intercept=spy))).put, "run/a/x")
    assert refused.startswith(f"{code}: {'guard: ' if code == 'UNAVAILABLE' else 'put: it broke'}")
    assert len(spy.calls) == 1


def test_a_stream_that_fails_half_way_is_not_passed_off_as_whole(lab):
    def fail_later(handler, call, request):
        yield from handler(call, request)
        raise StatusError(grpc.StatusCode.INTERNAL, "scan: it broke")

    a = lab.run(lab.guard(lab.mindd(intercept=Spy(rpcs.KV_SCAN, fail_later))))
    a.put("run/a/x")
    assert refusal(a, rpcs.KV_SCAN) == "INTERNAL: scan: it broke"


@pytest.mark.parametrize("how", ["cancel", "hang up", "deadline"])
def test_a_broken_upload_never_replaces_good_data(lab, how):
    outcomes, received = [], threading.Semaphore(0)

    def watch(handler, call, messages):
        def counted():
            for message in messages:
                received.release()
                yield message

        try:
            return handler(call, counted())
        finally:
            outcomes.append(call)

    guard = lab.guard(lab.mindd(intercept=Spy(rpcs.ARTIFACT_PUT, watch)))
    owner, done = lab.run(guard), threading.Event()
    lab.callback(done.set)

    def half():
        yield from (init("run.a.file"), chunk(b"half"))
        done.wait()

    owner.upload("run.a.file", b"good")
    for attempt in range(1 if how == "deadline" else 10):
        while received.acquire(blocking=False):
            pass
        a = owner if how == "deadline" else lab.run(guard)
        upload = a.send(rpcs.ARTIFACT_PUT, half(), timeout=0.75 if how == "deadline" else 20)
        assert received.acquire(timeout=15) and received.acquire(timeout=15)
        if how != "deadline":
            upload.cancel() if how == "cancel" else a.channel.close()
        eventually(lambda attempt=attempt: len(outcomes) == attempt + 2)
        assert owner.download("run.a.file") == b"good"


def test_a_download_and_its_ranges_arrive_exactly(lab):
    a, data = lab.run(lab.guard()), random.Random(1).randbytes(1_200_000)
    a.upload("run.a.file", data)
    assert a.download("run.a.file") == data
    header, *rest = a(rpcs.ARTIFACT_GET, id="run.a.file", offset=7, length=600_000)
    assert header.header.meta.size == len(data)
    assert b"".join(reply.chunk.data for reply in rest) == data[7:600_007]


def test_a_stalled_reader_fills_no_buffer_and_holds_mindd_only_until_expiry(lab):
    sent = []

    def endless(handler, call, request):
        reply = rpcs.ARTIFACT_GET.reply(chunk={"data": bytes(2**20)})
        while len(sent) < 400:
            sent.append(1)
            yield reply

    clock, spy = Clock(), Spy(rpcs.ARTIFACT_GET, endless)
    a = lab.run(lab.guard(lab.mindd(intercept=spy), clock=clock))
    download = a.start(rpcs.ARTIFACT_GET, id="run.a.file")
    next(download)
    settled_at = 0
    while settled_at != len(sent):
        settled_at = len(sent)
        time.sleep(0.15)
    assert settled_at < 100
    clock.now += 700
    eventually(lambda: spy.ended)
    assert refusal(list, download).startswith("UNAUTHENTICATED")


def test_it_serves_only_while_tenants_are_apart(lab):
    mindd = lab.mindd(tenant_isolation=False)
    a = lab.run(lab.guard(mindd))
    refused = refusal(a.get, "run/a/x")
    assert refused.startswith("UNAVAILABLE: guard: ")
    assert "tenant_isolation" in refused
    assert not is_healthy(a)

    def replaced(old, **sections):
        old.stop()
        return lab.mindd(server={"grpc": {"tcp": old.endpoint}}, **sections)

    mindd = replaced(mindd)
    eventually(lambda: succeeds(a.get, "run/a/x"))
    eventually(lambda: is_healthy(a))

    replaced(mindd, tenant_isolation=False)

    def is_refused_for_pooling():
        try:
            a.get("run/a/x")
        except grpc.RpcError as error:
            return "tenant_isolation" in error.details()

    eventually(is_refused_for_pooling)
    eventually(lambda: not is_healthy(a))


def test_a_probe_that_cannot_tell_keeps_the_last_verdict(lab):
    probes, is_denying = [], False

    def deny_probes(handler):
        def intercept(call, request):
            if is_denying and "run/probe-" in request.key:
                probes.append(call)
                raise StatusError(grpc.StatusCode.PERMISSION_DENIED, "policy: default deny")
            return handler(call, request)

        return intercept

    mindd = lab.mindd(intercept=deny_probes)
    a = lab.run(lab.guard(upstream=lab.upstream(mindd.endpoint, probe_interval="10ms")))
    a.put("run/a/x")
    is_denying = True
    eventually(lambda: len(probes) >= 2)
    assert a.get("run/a/x").found
    # A guard that has never had a verdict has none to keep.
    refused = refusal(lab.run(lab.guard(mindd)).get, "run/a/x")
    assert refused.startswith("UNAVAILABLE: guard: ")
    assert "default deny" in refused


def test_a_refusal_of_the_guards_own_token_is_not_the_callers_fault(lab):
    mindd = lab.mindd()
    a = lab.run(lab.guard(mindd))
    a.put("run/a/x")
    mindd.reload(Config.model_validate(mindd_settings(NEW_KEY)))
    for caller in a, lab.run(lab.guard(mindd)):
        refused = refusal(caller.get, "run/a/x")
        assert refused.startswith("UNAVAILABLE: guard: ")
        assert "upstream.signing_key_file" in refused


def test_rotating_the_guards_key_interrupts_no_run(lab):
    mindd = lab.mindd()
    guard = lab.guard(mindd)
    a = lab.run(guard)
    tail = a.start(rpcs.EPISODIC_TAIL, include_historical=True)
    assert a.append("run/a/log") == next(tail)

    mindd.reload(Config.model_validate(mindd_settings(GUARD_KEY, NEW_KEY)))
    lab.key_file.write_text(NEW_KEY.secret_hex)
    guard.reload(guard.config)
    mindd.reload(Config.model_validate(mindd_settings(NEW_KEY)))
    assert a.append("run/a/log") == next(tail)


def test_its_own_tokens_are_renewed(lab):
    clock = Clock()
    guard = lab.guard(lab.mindd(clock=clock), clock=clock)
    a = lab.caller(guard, run_claims("a"), ttl=99_999)
    for version in range(1, 5):
        assert a.put("run/a/x").version == version
        clock.now += 299


def test_guards_are_interchangeable(lab):
    mindd = lab.mindd()
    first, second = (lab.run(lab.guard(mindd)) for _ in range(2))
    held = first.acquire("run/a/lock")
    assert second(rpcs.LEASE_INSPECT, key=held.key).handle == held
    assert second(rpcs.LEASE_RELEASE, key=held.key, holder_id=held.holder_id).existed


def test_keys_that_leave_a_way_round_it_are_refused(lab):
    upstream = lab.upstream("127.0.0.1:1")
    development = {"paseto": {"public_key_hex": DEVELOPMENT_PUBLIC_KEY.upper()}}
    guard = lab.guard()
    for bad, problem in [
        (config(KEEPER_KEY, GUARD_KEY, upstream=upstream), "also under auth.paseto"),
        (config(auth=development, upstream=upstream), "development key"),
        (config(auth={}, upstream=upstream), "no key is trusted"),
        (config(upstream=upstream | {"signing_key_file": "gone"}), "upstream.signing_key_file"),
        (config(), "upstream: is required"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            Guard(bad)
        with pytest.raises(ConfigError, match=problem):
            guard.reload(bad)
        assert lab.run(guard).put("run/a/x")
