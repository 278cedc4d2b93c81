"""A guard whose mindD is away or silent, and servers that run out of threads."""

import gc
import threading
from contextlib import contextmanager

import pytest

from hived_memory import RetryableError, RunMemory, rpcs
from hived_memory.server.guard import upstream
from hived_memory.testing import Hive
from tests.clients.silence import Proxy
from tests.server.harness import eventually, is_healthy, refusal, succeeds


@contextmanager
def no_more_threads(is_refused):
    """Yields the threads that were not started."""
    start, refused = threading.Thread.start, []

    def refuse(thread):
        if is_refused(thread):
            refused.append(thread)
            raise RuntimeError("can't start new thread")
        start(thread)

    with pytest.MonkeyPatch.context() as monkey:
        monkey.setattr(threading.Thread, "start", refuse)
        yield refused


def test_a_call_that_times_out_gets_the_next_a_new_connection(lab, monkeypatch):
    monkeypatch.setattr(upstream, "_WATCH_SECONDS", 60)
    with Proxy(lab.mindd().endpoint) as proxy:
        a = lab.run(lab.guard(proxy))
        a.put("run/a/x")
        proxy.silence()
        assert refusal(a.get, "run/a/x", timeout=0.3).startswith("DEADLINE_EXCEEDED")
        eventually(lambda: succeeds(lambda: a.get("run/a/x", timeout=0.3)))


def test_silence_is_noticed_without_calls_and_ends_idle_streams(lab, monkeypatch):
    monkeypatch.setattr(upstream, "_WATCH_SECONDS", 0.4)
    with Proxy(lab.mindd().endpoint) as proxy:
        a = lab.run(lab.guard(proxy))
        tail = a.start(rpcs.EPISODIC_TAIL, include_historical=True)
        assert a.append("run/a/log") == next(tail)
        proxy.silence()
        assert refusal(next, tail).startswith("UNAVAILABLE: guard: ")
        assert a.put("run/a/x").version == 1
        eventually(lambda: is_healthy(a))


def test_a_guard_notices_at_once_that_mindd_has_gone_and_recovers(lab, monkeypatch):
    monkeypatch.setattr(upstream, "_WATCH_SECONDS", 60)
    mindd = lab.mindd()
    a = lab.run(lab.guard(mindd))
    eventually(lambda: is_healthy(a))
    mindd.stop()
    eventually(lambda: not is_healthy(a))
    mindd.start()
    eventually(lambda: is_healthy(a))
    assert a.put("run/a/x").version == 1


@pytest.mark.parametrize("http", [False, True], ids=["grpc", "http"])
def test_a_server_that_cannot_start_a_thread_refuses_the_call_and_lives(http):
    with Hive(http=http) as hive, RunMemory(hive.grant(), retry_for=0) as memory:
        with no_more_threads(lambda thread: thread.name == "rpc"):
            for call in memory.kv.list, lambda: memory.kv.put("k", b"v"):
                with pytest.raises(RetryableError):
                    call()
        assert memory.kv.put("k", b"v") == 1


def test_a_guard_whose_channel_got_no_thread_takes_another(lab):
    mindd = lab.mindd()
    with no_more_threads(lambda _: threading.current_thread().name == "upstream") as refused:
        guard = lab.guard(mindd)
        eventually(lambda: refused)
    a = lab.run(guard)
    eventually(lambda: succeeds(a.put, "run/a/x"))
    gc.collect()  # Finalizing the old channel would hang.
