"""The JSON-over-HTTP gateway."""

import base64
import http.client
import json
import select
import threading

import grpc
import pytest

from hived_memory import rpcs
from hived_memory.server.call import StatusError
from tests.server.harness import WITH_GATEWAY, Spy, eventually, mint, run_claims

TOKEN = mint(run_claims("a"), ttl=9999)
KEY = {"namespace": "hived", "key": "run/a/x"}
INIT = {"init": {"namespace": "hived", "id": "run.a.file"}}


def encoded(data):
    return base64.b64encode(data).decode()


class Browser(http.client.HTTPConnection):
    """One connection, which every request of a test must be able to use again."""

    def __init__(self, lab, server):
        super().__init__(server.http_endpoint.removeprefix("http://"), timeout=20)
        self.connect()
        self.auto_open = False
        lab.callback(self.close)

    def ask(self, rpc, body, method="POST", headers=None):
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {rpcs.TOKEN_HEADER: TOKEN} if headers is None else headers
        self.request(method, getattr(rpc, "path", rpc), body, headers)

    def __call__(self, *request, **how):
        self.ask(*request, **how)
        self.response = self.getresponse()
        return self.response.status, *map(json.loads, self.response.read().splitlines())


@pytest.fixture
def post(lab):
    return Browser(lab, lab.stub(server=WITH_GATEWAY))


def test_replies_use_camel_case_and_leave_defaults_out(lab, start):
    post = Browser(lab, start(server=WITH_GATEWAY))
    assert post(rpcs.KV_GET, KEY) == (200, {})
    written = KEY | {"value": encoded(b"\xff"), "content_type": "a/b", "ttl": "1000.5s"}
    assert post(rpcs.KV_PUT, written)[1].keys() == {"version", "createdAt", "expiresAt"}
    _, found = post(rpcs.KV_GET, KEY)
    assert (found["value"], found["contentType"], found["version"]) == ("/w==", "a/b", "1")
    assert found["metadata"]["hived-run"] == "a"


def test_errors_carry_the_grpc_code(post):
    assert post(rpcs.KV_PUT, KEY | {"ifVersion": "7"}) == (
        400,
        {"code": 9, "message": "version mismatch"},
    )
    assert post(rpcs.KV_GET, KEY | {"key": "run/b/x"})[0] == 403
    assert post(rpcs.ADMIN_LIST_NAMESPACES, {}) == (404, {"code": 5, "message": "Not Found"})
    assert post("/grpc.health.v1.Health/Check", {})[0] == 404
    assert post(rpcs.KV_GET, None, "GET") == (501, {"code": 12, "message": "Method Not Allowed"})

    status, error = post(rpcs.KV_GET, KEY, headers={"Authorization": f"Bearer {TOKEN}"})
    assert (status, error["code"]) == (401, 16)
    assert post.response.headers["WWW-Authenticate"] == error["message"]
    assert post(rpcs.KV_GET, KEY, headers={f"Grpc-Metadata-{rpcs.TOKEN_HEADER}": TOKEN})[0] == 200


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (KEY | {"colour": "secret"}, 'unknown field "colour"'),
        (KEY | {"value": "secret!!!!!!xx"}, "value"),
        (KEY | {"value": "c2VjcmV0=c2VjcmV0"}, "value"),
        (KEY | {"value": 7}, "value"),
        (KEY | {"ifVersion": "secret"}, "ifVersion"),
        (KEY | {"metadata": {"a": ["secret"]}}, "metadata"),
        ('{"key": "secret', "syntax error"),
        ('{"key": "\\ud800"}', "syntax error"),
        (b'{"key": "\xff"}', "syntax error"),
        ("[]", "syntax error"),
        ('{"key":' + "[" * 99_999, "syntax error"),
        ("", "key required"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_a_400_that_quotes_no_payload(post, body, problem):
    status, error = post(rpcs.KV_PUT, body)
    assert (status, error["code"]) == (400, 3)
    assert problem in error["message"]
    assert "secret" not in error["message"]
    assert post(rpcs.KV_GET, KEY) == (200, {})


def test_messages_over_4_mib_are_a_429_both_ways(post):
    assert post(rpcs.KV_PUT, KEY | {"value": encoded(bytes(4 * 2**20))})[0] == 429
    assert post(rpcs.KV_PUT, b" " * 40 * 2**20)[0] == 429
    keys = ["run/a/1", "run/a/2"]
    for key in keys:
        assert post(rpcs.KV_PUT, KEY | {"key": key, "value": encoded(bytes(3 * 2**20))})[0] == 200
    assert post(rpcs.KV_MULTI_GET, {"namespace": "hived", "keys": keys})[0] == 429


def test_a_head_that_never_ends_costs_its_connection(post):
    with pytest.raises(ConnectionError):
        post.send(b"POST / HTTP/1.1\r\nx: ")
        for _ in range(1000):
            post.send(b"x" * 100_000)


def test_a_stream_is_a_line_for_each_result_and_one_for_an_error(lab):
    def fail_if_limited(handler, call, request):
        yield from handler(call, request)
        if request.limit:
            raise StatusError(grpc.StatusCode.INTERNAL, "scan: it broke")

    post = Browser(lab, lab.stub(server=WITH_GATEWAY, intercept=Spy(rpcs.KV_SCAN, fail_if_limited)))
    whole, broken = {"namespace": "hived"}, {"namespace": "hived", "limit": 9}
    error = {"error": {"code": 13, "message": "scan: it broke"}}
    assert post(rpcs.KV_SCAN, whole) == (200,)
    assert post(rpcs.KV_SCAN, broken) == (500, error)
    post(rpcs.KV_PUT, KEY)
    status, line = post(rpcs.KV_SCAN, whole)
    assert (status, line["result"]["key"]) == (200, "run/a/x")
    assert post(rpcs.KV_SCAN, broken) == (200, line, error)


def test_a_tail_delivers_at_once_and_ends_when_its_reader_hangs_up(lab):
    spy = Spy(rpcs.EPISODIC_TAIL)
    guard = lab.guard(lab.mindd(intercept=spy), server=WITH_GATEWAY)
    post = Browser(lab, guard)
    post.ask(rpcs.EPISODIC_TAIL, {"namespace": "hived", "includeHistorical": True})
    event = lab.run(guard).append("run/a/log")
    with post.getresponse() as response:
        assert json.loads(response.readline())["result"]["id"] == event.id
    post.close()
    eventually(lambda: spy.ended)


def test_grpc_timeout_sets_a_deadline(lab, start):
    server = start(server=WITH_GATEWAY)
    lab.run(server).acquire("run/a/x")
    post, headers = Browser(lab, server), {rpcs.TOKEN_HEADER: TOKEN, "Grpc-Timeout": "30m"}
    assert post(rpcs.EPISODIC_TAIL, {"namespace": "hived"}, headers=headers)[0] == 504
    assert (
        post(rpcs.LEASE_ACQUIRE, KEY | {"ttl": "1s", "waitFor": "60s"}, headers=headers)[0] == 504
    )
    assert post(rpcs.KV_GET, KEY, headers=headers | {"Grpc-Timeout": "soon"})[0] == 400


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_an_upload_is_consecutive_objects_however_they_are_cut(lab, piece):
    stub = lab.stub(server=WITH_GATEWAY)
    tricky = {"init": INIT["init"] | {"metadata": {"note": '}"{ \\', "é": "\\\\"}}}
    first, second = (json.dumps({"chunk": {"data": encoded(data)}}) for data in (b"one", b"two"))
    body = f" {json.dumps(tricky, indent=1)}\r\n{first}{second}\n".encode()
    pieces = (body[at : at + piece] for at in range(0, len(body), piece))

    status, reply = Browser(lab, stub)(rpcs.ARTIFACT_PUT, pieces)
    assert (status, reply["ref"]["size"]) == (200, "6")
    a = lab.run(stub)
    assert a.download("run.a.file") == b"onetwo"
    assert a(rpcs.ARTIFACT_STAT, id="run.a.file").meta.metadata["note"] == '}"{ \\'


def test_an_upload_is_passed_on_as_it_arrives(lab):
    has_arrived = threading.Event()

    def signal(handler, call, messages):
        return handler(call, (has_arrived.set() or message for message in messages))

    def body():
        yield json.dumps(INIT).encode()
        assert has_arrived.wait(15)
        yield json.dumps({"chunk": {"data": encoded(b"data")}}).encode()

    guard = lab.guard(lab.mindd(intercept=Spy(rpcs.ARTIFACT_PUT, signal)), server=WITH_GATEWAY)
    assert Browser(lab, guard)(rpcs.ARTIFACT_PUT, body())[1]["ref"]["size"] == "4"


def test_a_broken_upload_never_replaces_good_data(lab, start):
    server = start(server=WITH_GATEWAY)
    a = lab.run(server)
    a.upload("run.a.file", b"good")
    half = (json.dumps(INIT) + json.dumps({"chunk": {"data": encoded(b"half")}})).encode()
    for ending in (b'{"chunk": {"da', b'{"chunk": 7}', b"}", b"junk"):
        assert Browser(lab, server)(rpcs.ARTIFACT_PUT, half + ending)[0] == 400

    for framing, body in [
        ({"Content-Length": "9999"}, half),
        ({"Transfer-Encoding": "chunked"}, b"%x\r\n%b\r\n" % (len(half), half)),
    ]:
        post = Browser(lab, server)
        post.ask(rpcs.ARTIFACT_PUT, body, headers={rpcs.TOKEN_HEADER: TOKEN, **framing})
        post.sock.shutdown(1)
        assert post.getresponse().status in (400, 499)
    assert a.download("run.a.file") == b"good"


def test_an_upload_that_mindd_refuses_early_leaves_the_connection_usable(lab):
    mindd = lab.mindd(
        policy={"rules": [{"name": "no", "effect": "deny", "match": {"op": ["artifact.put"]}}]}
    )
    post = Browser(lab, lab.guard(mindd, server=WITH_GATEWAY))

    def body():
        yield json.dumps(INIT).encode()
        assert select.select([post.sock], [], [], 15)[0]
        yield json.dumps({"chunk": {"data": encoded(bytes(2**20))}}).encode()

    assert "denied by no" in post(rpcs.ARTIFACT_PUT, body())[1]["message"]
    assert post(rpcs.KV_GET, KEY) == (200, {})
