"""What the transports must get right by themselves: addresses, proxies and a quiet log."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hived_memory import Grant, RunMemory
from hived_memory.testing import Hive


@pytest.fixture
def proxy():
    """Answers every call with a miss, and passes nothing on."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen = self.path, self.headers["host"], self.headers["proxy-authorization"]
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.timeout = 15
        (thread := threading.Thread(target=server.handle_request)).start()
        yield server
        thread.join()


@pytest.mark.parametrize(
    ("address", "host", "path"),
    [
        ("mindd.invalid", "mindd.invalid", ""),
        ("bücher.invalid:8080/gä", "xn--bcher-kva.invalid:8080", "/g%C3%A4"),
    ],
)
def test_a_proxy_gets_the_address_and_its_password(proxy, monkeypatch, address, host, path):
    monkeypatch.setenv("http_proxy", f"me:p%40ss@127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("no_proxy", "")
    with Hive() as hive, RunMemory(Grant(f"http://{address}", hive.grant().token)) as memory:
        assert memory.kv.get("k") is None
    assert proxy.seen == (f"http://{host}{path}/mindd.kv.v1.KV/Get", host, "Basic bWU6cEBzcw==")


def test_an_upload_that_is_broken_off_logs_nothing(caplog):
    with Hive() as hive, RunMemory(hive.grant()) as memory:
        with pytest.raises(ZeroDivisionError):
            memory.artifacts.put("a", bytes(2**21), progress=lambda *_: 1 / 0)
        assert memory.artifacts.stat("a") is None
    assert not [record for record in caplog.records if record.name.startswith("grpc")]
