"""gRPC on TCP, TLS and a Unix socket; health and reflection; starting and stopping."""

import socket
import ssl
import stat
import tempfile
import threading
from pathlib import Path

import grpc
import httpx
import pytest
import trustme
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from hived_memory import rpcs
from hived_memory.errors import ConfigError
from hived_memory.server.stub import Stub
from tests.server.harness import (
    ANY_PORT,
    WITH_GATEWAY,
    Caller,
    Spy,
    config,
    eventually,
    mint,
    refusal,
    run_claims,
    succeeds,
)

TOKEN = mint(run_claims("a"), ttl=9999)


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too long for one.
        yield Path(folder, "memory %41.sock")


@pytest.fixture
def pki(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("server", "client"):
        leaf = authority.issue_cert("127.0.0.1")
        leaf.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        leaf.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return tmp_path


def mutual_tls(pki):
    return {
        "cert_file": pki / "server.pem",
        "key_file": pki / "server.key",
        "client_ca_file": pki / "ca.pem",
        "require_client_cert": True,
    }


def test_health_and_reflection_need_no_token(lab):
    channel = lab.channel(lab.stub().endpoint)
    check = health_pb2_grpc.HealthStub(channel).Check
    for service in ("", "mindd.kv.v1.KV"):
        assert check(health_pb2.HealthCheckRequest(service=service)).status == 1
    assert refusal(check, health_pb2.HealthCheckRequest(service="x")).startswith("NOT_FOUND")

    database = ProtoReflectionDescriptorDatabase(channel)
    pool = DescriptorPool(database)
    services = [pool.FindServiceByName(name) for name in database.get_services()]
    routes = {f"/{each.full_name}/{method.name}" for each in services for method in each.methods}
    assert routes > {rpc.path for rpc in rpcs.ALL}

    v1 = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    assert b"mindd.lease.v1.Lease" in next(v1(iter([request])))


def test_a_request_over_4_mib_is_refused_before_the_token_is_read(lab):
    mindd = lab.mindd()
    assert lab.direct(mindd).put("k", bytes(4 * 2**20 - 15)).version == 1
    assert refusal(lab.with_token(mindd, None).put, "k", bytes(4 * 2**20 - 14)) == (
        "RESOURCE_EXHAUSTED: grpc: received message larger than max (4194305 vs. 4194304)"
    )
    assert refusal(lab.direct(mindd).put, "k", bytes(20 * 2**20)).startswith("RESOURCE_EXHAUSTED")


def test_a_compressed_request_is_measured_after_it_is_unpacked(lab):
    a = Caller(lab.channel(lab.stub().endpoint, ("grpc.default_compression_algorithm", 2)), TOKEN)
    assert a.put("run/a/x", bytes(2**20)).version == 1
    assert refusal(a.put, "run/a/x", bytes(5 * 2**20)).startswith("RESOURCE_EXHAUSTED")


def test_a_reply_over_4_mib_passes(lab, start):
    a = Caller(lab.channel(start().endpoint, ("grpc.max_receive_message_length", -1)), TOKEN)
    keys = ["run/a/1", "run/a/2"]
    for key in keys:
        a.put(key, bytes(3 * 2**20))
    assert a(rpcs.KV_MULTI_GET, keys=keys).ByteSize() > 6 * 2**20


def test_damaged_and_unknown_calls_get_a_status(lab):
    a = lab.run(lab.stub())
    get, graph = map(a.channel.unary_unary, [rpcs.KV_GET.path, "/mindd.graph.v1.Graph/GetNode"])
    assert refusal(get, b"\xff\xff", metadata=a.metadata).startswith("INTERNAL")
    assert refusal(graph, b"", metadata=a.metadata).startswith("UNIMPLEMENTED")
    assert refusal(a.get, "k", namespace="é" * 99_999).startswith("PERMISSION_DENIED")
    assert refusal(a.send(rpcs.ARTIFACT_PUT, iter([])).result) == (
        "INVALID_ARGUMENT: expected PutInit: EOF"
    )


def test_a_client_that_pings_too_often_is_sent_away(lab):
    host, port = lab.mindd().endpoint.split(":")
    settings, ping = bytes([0, 0, 0, 4]) + bytes(5), bytes([0, 0, 8, 6]) + bytes(13)
    with socket.create_connection((host, int(port)), timeout=15) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + ping * 5)
        assert b"too_many_pings" in b"".join(iter(lambda: connection.recv(4096), b""))


def test_a_unix_socket_serves_beside_tcp_and_can_be_the_guards_upstream(lab, socket_path):
    mindd = lab.mindd(server={"grpc": {"tcp": ANY_PORT, "uds": socket_path}})
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o660
    lab.run(lab.guard(upstream=lab.upstream(mindd.unix_endpoint))).put("run/a/x")
    assert lab.direct(mindd).get("run/a/x").found


def test_a_dead_servers_socket_is_replaced_but_nothing_else_is(lab, socket_path):
    server = {"grpc": {"tcp": ANY_PORT, "uds": socket_path}}
    socket_path.write_text("precious")
    with pytest.raises(ConfigError, match="no socket"):
        lab.stub(server=server)
    socket_path.unlink()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(socket_path))
    lab.stub(server=server)
    with pytest.raises(ConfigError, match=r"server\.grpc\.uds.*already in use"):
        lab.stub(server=server)


def test_a_port_in_use_is_named_and_the_others_are_freed(lab):
    taken = lab.stub().endpoint
    with pytest.raises(ConfigError, match=rf"{taken} \(server.grpc.tcp\): it is already in use"):
        lab.stub(server={"grpc": {"tcp": taken}})

    stopped = lab.stub()
    stopped.stop()
    with pytest.raises(ConfigError, match=r"server\.http\.addr"):
        lab.stub(server={"grpc": {"tcp": stopped.endpoint}, "http": {"addr": taken}})
    stopped.start()


def test_mutual_tls_covers_grpc_and_the_gateway(lab, start, pki):
    server = start(server=WITH_GATEWAY | {"grpc": {"tcp": ANY_PORT, "tls": mutual_tls(pki)}})

    def over_grpc(*files):
        credentials = grpc.ssl_channel_credentials(*((pki / name).read_bytes() for name in files))
        channel = lab.enter_context(grpc.secure_channel(server.endpoint, credentials))
        return succeeds(Caller(channel, TOKEN).put, "run/a/x")

    assert over_grpc("ca.pem", "client.key", "client.pem")
    assert not over_grpc("ca.pem")
    assert not succeeds(lab.run(server).get, "run/a/x")

    def over_http():
        body = {"namespace": "hived", "key": "run/a/x"}
        url, headers = server.http_endpoint + rpcs.KV_GET.path, {rpcs.TOKEN_HEADER: TOKEN}
        return httpx.post(url, json=body, headers=headers, verify=context, trust_env=False)

    context = ssl.create_default_context(cafile=pki / "ca.pem")
    with pytest.raises(httpx.TransportError):
        over_http()
    context.load_cert_chain(pki / "client.pem", pki / "client.key")
    assert over_http().json()["found"]


def test_the_guard_reaches_mindd_over_mutual_tls(lab, pki):
    mindd = lab.mindd(server={"grpc": {"tcp": ANY_PORT, "tls": mutual_tls(pki)}})
    tls = {
        "ca_file": pki / "ca.pem",
        "cert_file": pki / "client.pem",
        "key_file": pki / "client.key",
    }
    guard = lab.guard(upstream=lab.upstream(f"grpcs://{mindd.endpoint}", tls=tls))
    assert lab.run(guard).put("run/a/x").version == 1


def test_tls_files_may_start_with_a_byte_order_mark(lab, pki):
    for name in "server.pem", "server.key", "ca.pem":
        (pki / name).write_text((pki / name).read_text(), encoding="utf-8-sig")
    assert lab.stub(server={"grpc": {"tcp": ANY_PORT, "tls": mutual_tls(pki)}}).endpoint


def test_bad_tls_files_are_named(lab, pki):
    for change, problem in [
        ({"key_file": pki / "client.key"}, "cert_file and key_file: not PEM, encrypted, or not a"),
        ({"client_ca_file": pki / "gone.pem"}, "client_ca_file: No such file"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            lab.stub(server={"grpc": {"tcp": ANY_PORT, "tls": mutual_tls(pki) | change}})


@pytest.mark.parametrize("file", [None, "stub.db"])
def test_a_stub_comes_back_on_the_same_ports_and_data(lab, tmp_path, file):
    with Stub(config(server=WITH_GATEWAY), data=file and tmp_path / file) as stub:
        lab.run(stub).put("run/a/x")
        before = stub.endpoint, stub.http_endpoint
        stub.stop()
        assert refusal(lab.run(stub).get, "run/a/x").startswith("UNAVAILABLE")
        stub.start()
        assert (stub.endpoint, stub.http_endpoint) == before
        assert lab.run(stub).get("run/a/x").found


def test_draining_finishes_open_calls_and_sends_idle_ones_away(lab):
    may_finish = threading.Event()
    spy = Spy(rpcs.KV_PUT, lambda handler, *call: may_finish.wait(20) and handler(*call))
    guard = lab.guard(lab.mindd(intercept=spy))
    a = lab.run(guard)
    a.append("run/a/log")
    tail = a.start(rpcs.EPISODIC_TAIL, include_historical=True)
    next(tail)
    put = a.start(rpcs.KV_PUT, key="run/a/x", value=b"1")
    eventually(lambda: spy.calls)

    stopping = threading.Thread(target=guard.stop, args=[60])
    stopping.start()
    assert refusal(next, tail) == "UNAVAILABLE: the server is shutting down"
    assert not succeeds(lab.run(guard).get, "run/a/x")
    may_finish.set()
    assert put.result().version == 1
    stopping.join(20)
    assert not stopping.is_alive()


def test_cancelled_health_watches_never_stall_the_server(hive):
    request = health_pb2.HealthCheckRequest()
    with grpc.insecure_channel(hive.endpoint) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        previous = health.Watch(request)
        for _ in range(100):
            current = health.Watch(request, timeout=30)
            previous.cancel()
            assert next(current) == health.Check(request, timeout=30)
            previous = current
