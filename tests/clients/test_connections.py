"""Every way to connect, and connections that break."""

import asyncio
import pickle
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from hived_memory import (
    TLS,
    AsyncRunMemory,
    ConfigError,
    Event,
    Grant,
    Issuer,
    RateLimitedError,
    Run,
    RunMemory,
    UnavailableError,
    UsageError,
)
from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.testing import Hive
from hived_memory.tokens import SigningKey

KEY = SigningKey.generate()
ANY_PORT = "127.0.0.1:0"


def stub(grpc=(), **sections):
    config = {
        "server": {"grpc": {"tcp": ANY_PORT, **dict(grpc)}, "http": {"addr": ANY_PORT}},
        "auth": {"paseto": {"public_key_hex": KEY.public_hex}},
    }
    return Stub(Config.model_validate(config | sections))


def grant(endpoint, **settings):
    issuer = Issuer(endpoint=endpoint, signing_key=KEY.secret_hex, **settings)
    return issuer.grant(Run("acme", "agent", "uid"))


@pytest.fixture
def silent_port():
    """Accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_local_traffic_skips_the_proxy(open_memory, monkeypatch, silent_port):
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{silent_port}")
    with tempfile.TemporaryDirectory() as short, stub({"uds": f"{short}/m.sock"}) as server:
        endpoints = [server.endpoint, f"unix://{short}/m.sock", server.http_endpoint]
        for version, endpoint in enumerate(endpoints, 1):
            assert open_memory(grant(endpoint)).kv.put("k", b"v") == version


@pytest.mark.parametrize("scheme", ["grpcs", "https"])
def test_mutual_tls(open_memory, monkeypatch, tmp_path, scheme):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    ca, client = tmp_path / "ca", (tmp_path / "client.crt", tmp_path / "client.key")
    tls = {
        "cert_file": tmp_path / "server.crt",
        "key_file": tmp_path / "server.key",
        "client_ca_file": ca,
        "require_client_cert": True,
    }
    with stub({"tls": tls}) as server:
        secure = grant(server.http_endpoint if scheme == "https" else f"grpcs://{server.endpoint}")
        assert open_memory(secure, tls=TLS(ca, *client)).kv.put("k", b"v") == 1
        for wrong in (TLS(ca), TLS(tmp_path / "other-ca", *client)):
            with pytest.raises(UnavailableError):
                open_memory(secure, tls=wrong, retry_for=0).kv.get("k")

        for name, path in zip(("CA", "CERT", "KEY"), (ca, *client), strict=True):
            monkeypatch.setenv(f"HIVED_MEMORY_TLS_{name}_FILE", str(path))
        assert open_memory(secure).kv.get("k").value == b"v"


@pytest.mark.parametrize("scheme", ["grpc", "http"])
def test_every_call_has_a_deadline(open_memory, silent_port, scheme):
    memory = open_memory(grant(f"{scheme}://127.0.0.1:{silent_port}"), timeout=0.05, retry_for=0.06)
    for call in (
        memory.resume,
        memory.kv.list,
        lambda: memory.kv.get("k"),
        lambda: memory.artifacts.put("a", b"v"),
        lambda: memory.artifacts.get("a"),
    ):
        # On a busy machine, the time can be up before the connection is made.
        with pytest.raises(UnavailableError, match=r"in time|cannot reach") as failure:
            call()
    assert pickle.loads(pickle.dumps(failure.value)).status == failure.value.status


@pytest.mark.parametrize("http", [False, True])
def test_calls_ride_out_an_outage(open_memory, http):
    with Hive(http=http) as hive, ThreadPoolExecutor() as pool:
        memory = open_memory(hive.grant())
        memory.resume()
        with hive.outage():
            pass  # An idle connection is cut.
        memory.commit("one", [Event("e")])
        with hive.outage():
            committing = pool.submit(memory.commit, "two", [Event("e")])
            with pytest.raises(UnavailableError, match="cannot reach"):
                open_memory(hive.grant(), retry_for=0.2).resume()
            assert not committing.done()
        assert committing.result().endswith(".2")
        assert [entry.step for entry in memory.transcript.read()] == [1, 2]


def test_a_download_goes_on_after_an_outage(hive, open_memory):
    data = bytes(range(256)) * 100_000
    memory = open_memory(hive.grant())
    memory.artifacts.put("a", data)
    with memory.artifacts.open("a") as file:
        start = file.read(100)
        with hive.outage():
            pass
        assert start + file.read() == data


def test_a_write_that_is_unsafe_to_repeat_is_sent_once(hive, open_memory):
    memory = open_memory(hive.grant())
    memory.kv.put("k", b"v")
    hive.faults.delay(1)
    with pytest.raises(UnavailableError):
        memory.kv.delete("k", if_version=1)
    assert memory.kv.get("k")


def test_a_rate_limit_is_waited_out_within_bounds(open_memory):
    def limited(rate):
        rule = {"name": "slow", "effect": "rate_limit", "bucket": {"rate_per_second": rate}}
        return stub(policy={"rules": [rule]})

    with limited(100) as server:
        memory = open_memory(grant(server.endpoint))
        assert [memory.kv.put("k", b"v", if_version=n) for n in range(4)] == [1, 2, 3, 4]
    with limited(0.001) as server, pytest.raises(RateLimitedError):
        memory = open_memory(grant(server.endpoint), retry_for=0.1)
        memory.kv.get("k")
        memory.kv.get("k")


def test_tokens_are_renewed_before_they_run_out():
    async def main(endpoint):
        async def renew():
            renewals.append(time.time())
            if len(renewals) == 1:
                raise OSError("the Keeper is away")
            return grant(endpoint, ttl=600).token

        first, renewals, skipped = grant(endpoint, ttl=600, clock=lambda: real() - 450), [], 0
        monkey.setattr(time, "time", lambda: real() + skipped)
        async with AsyncRunMemory(first, renew=renew) as memory:
            for skipped in (0, 40, 50, 80, 90):  # noqa: B007
                await memory.kv.put("k", b"v")
        return len(renewals)

    real = time.time
    with stub() as server, pytest.MonkeyPatch.context() as monkey:
        assert asyncio.run(main(server.endpoint)) == 2


def test_an_async_handle_belongs_to_one_loop(hive):
    memory = AsyncRunMemory(hive.grant())
    asyncio.run(memory.resume())
    for call in (memory.resume, lambda: memory.commit(1), lambda: memory.kv.get("k")):
        with pytest.raises(UsageError, match="event loop"):
            asyncio.run(call())
    asyncio.run(memory.close())


def test_a_blocking_handle_works_inside_a_loop(hive):
    async def main():
        with RunMemory(Grant(hive.endpoint, hive.grant().token)) as memory:
            memory.resume()
            memory.commit("state", [Event("e")])
            return next(memory.transcript.follow()).type

    assert asyncio.run(main()) == "e"


def test_reconnecting_never_slows_down_however_long_the_outage():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(3)  # Without a cap, the pause before the tenth attempt would pass it.
        memory = RunMemory(grant(f"127.0.0.1:{listener.getsockname()[1]}"), retry_for=30)
        with ThreadPoolExecutor() as pool, memory:
            waiting = pool.submit(memory.kv.get, "k")
            for _ in range(10):
                listener.accept()[0].close()
        assert isinstance(waiting.exception(), UsageError)


def test_pages_shrink_to_a_policys_cap(open_memory):
    rule = {"name": "small", "effect": "cap", "max": {"limit": 10}}
    with stub(policy={"rules": [rule]}) as server:
        memory = open_memory(grant(server.endpoint))
        memory.resume()
        memory.transcript.append(*(Event("e", n) for n in range(35)))
        memory.flush()
        assert [entry.payload for entry in memory.resume().events] == list(range(35))
        for n in range(12):
            memory.artifacts.put(str(n), b"")
        assert len(memory.artifacts.list()) == 12


def test_a_server_with_only_kv_names_what_it_lacks(open_memory):
    namespaces = [{"block": "kv", "name": "hived", "backend": "m"}]
    with stub(backends=[{"name": "m", "driver": "memory"}], namespaces=namespaces) as server:
        memory = open_memory(grant(server.endpoint))
        assert memory.kv.update("k", lambda value: b"v").version == 1
        with pytest.raises(ConfigError, match='the lease block\'s namespace "hived"'):
            memory.lease("plan").acquire()


def test_calling_a_handle_from_inside_itself_is_refused(hive):
    def renew():
        with pytest.raises(UsageError, match="inside one of its own calls"):
            memory.flush()
        return hive.grant(memory.run)

    with RunMemory(hive.grant(), renew=renew) as memory:
        memory.resume()
        hive.clock.advance(3600)
        assert memory.commit("state")


def test_closing_an_async_handle_cancels_no_other_task(hive):
    async def main():
        memory, fault = AsyncRunMemory(hive.grant()), hive.faults.pause(1)
        writing = asyncio.create_task(memory.kv.put("k", b"v"))
        await asyncio.to_thread(fault.struck.wait)
        await memory.close()
        with pytest.raises(UsageError, match="closed during the call"):
            await writing

    asyncio.run(main())
