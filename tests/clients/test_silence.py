"""Connections that go silent while the server is well."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import Grant, UnavailableError
from hived_memory.testing import Hive
from tests.clients.silence import Proxy
from tests.support import wait_until


@pytest.fixture(params=["grpc", "http"])
def hive(request):
    with Hive(http=request.param == "http") as hive:
        yield hive


def test_the_call_after_a_timeout_gets_a_new_connection(hive, open_memory):
    with Proxy(hive.endpoint) as proxy:
        memory = open_memory(Grant(proxy.endpoint, hive.grant().token), timeout=0.2)
        memory.kv.put("k", b"v")
        memory.kv.list()
        silenced = set(proxy.open)
        proxy.silence()
        assert memory.kv.get("k").value == memory.kv.list()[0].value == b"v"
        wait_until(lambda: not proxy.open & silenced)


def test_a_timeout_leaves_the_old_connections_other_calls_alone(hive, open_memory):
    memory = open_memory(hive.grant(), timeout=1, retry_for=0)
    slow_upload = hive.faults.pause(1, op="artifact.put")
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(memory.artifacts.put, "a", bytes(2_000_000))  # It has 8 s more.
        slow_upload.struck.wait()
        hive.faults.pause(1, op="kv.put")
        with pytest.raises(UnavailableError, match="did not answer in time") as failure:
            memory.kv.put("k", b"v")
        assert failure.value.status == "DEADLINE_EXCEEDED"
        slow_upload.release()
        assert upload.result().size == 2_000_000
