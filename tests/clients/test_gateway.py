"""The HTTP gateway's oddities, and what a proxy puts in its place."""

import json

import httpx
import pytest

from hived_memory import (
    ConfigError,
    ConflictError,
    Grant,
    InvalidInputError,
    LimitError,
    PermissionDeniedError,
    RateLimitedError,
    UnavailableError,
)

URL = "http://127.0.0.1:1"


@pytest.fixture
def memory(hive, open_memory):
    return open_memory(Grant(URL, hive.grant().token), retry_for=0)


@pytest.fixture
def reply(respx_mock):
    def arrange(method, status, body):
        content = body if isinstance(body, str) else json.dumps(body)
        return respx_mock.post(f"{URL}/mindd.{method}").respond(status, content=content)

    return arrange


def test_a_miss_is_an_empty_object(memory, reply):
    route = reply("kv.v1.KV/Get", 200, {})
    assert memory.kv.get("k") is None
    headers = route.calls.last.request.headers
    assert headers["x-mindd-capability"].startswith("v4.public.")
    assert headers["grpc-timeout"] == "10001m"
    assert headers["accept-encoding"] == "identity"


def test_defaults_are_left_out_and_new_fields_ignored(memory, reply):
    reply("kv.v1.KV/Get", 200, {"found": True, "value": "dg==", "version": "7", "new": 1})
    item = memory.kv.get("k")
    assert (item.value, item.version, item.author) == (b"v", 7, None)


def test_a_conflict_comes_as_a_400(memory, reply):
    reply("kv.v1.KV/Delete", 400, {"code": 9, "message": "version mismatch"})
    with pytest.raises(ConflictError):
        memory.kv.delete("k", if_version=3)


def test_an_error_line_under_a_200_is_not_a_short_list(memory, reply):
    lines = [{"result": {"key": "a"}}, {"error": {"code": 13, "message": "scan: connection reset"}}]
    first = httpx.Response(200, content="\n".join(map(json.dumps, lines)))
    reply("kv.v1.KV/Scan", 200, "").side_effect = [first, httpx.Response(500, json=lines[1])]
    with pytest.raises(UnavailableError, match="connection reset"):
        memory.kv.list()


def test_an_empty_stream_has_no_body(memory, reply):
    reply("kv.v1.KV/Scan", 200, "")
    assert memory.kv.list() == []


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (200, UnavailableError),
        (302, ConfigError),
        (403, ConfigError),
        (413, LimitError),
        (429, RateLimitedError),
        (502, UnavailableError),
    ],
)
def test_a_proxys_page_is_never_taken_for_an_answer(memory, reply, status, error):
    page = "<html>\n<body>Your request, echoed: v4.public.secret</body></html>"
    reply("kv.v1.KV/Get", status, page)
    reply("kv.v1.KV/Scan", status, page)
    for call in (lambda: memory.kv.get("k"), memory.kv.list):
        with pytest.raises(error, match=f"HTTP {status}.*proxy") as refusal:
            call()
        assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("code", "message", "error"),
    [
        (5, "Not Found", ConfigError),
        (5, 'namespace "hived" not configured', ConfigError),
        (8, "policy: rate limited by all", RateLimitedError),
        (8, "policy: limit 500 exceeds cap 100 (rule small)", LimitError),
        (8, "grpc: received message larger than max (5000000 vs. 4194304)", LimitError),
        (
            3,
            "expected PutInit: rpc error: code = ResourceExhausted desc = policy: x",
            RateLimitedError,
        ),
        (
            3,
            "expected PutInit: rpc error: code = PermissionDenied desc = policy: x",
            PermissionDeniedError,
        ),
        (13, "put: artifact: id must match ^[a-zA-Z0-9_.-]{1,128}$", InvalidInputError),
        (13, "put: postgres: dial tcp: connection refused \x1b[31m", UnavailableError),
    ],
)
def test_mindds_miscoded_errors_get_the_right_kind(memory, reply, code, message, error):
    reply("artifact.v1.Artifact/Put", 400, {"code": code, "message": message})
    with pytest.raises(error) as refusal:
        memory.artifacts.put("a", b"v")
    assert type(refusal.value) is error
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("proxy", ["ftp://u:secret@127.0.0.1:1", "u:secret@127.0.0.1:x", "http://"])
def test_a_proxy_variable_that_cannot_work_is_named(hive, open_memory, monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(ConfigError, match="HTTP_PROXY is not a URL") as refusal:
        open_memory(Grant("http://mind.test", hive.grant().token)).kv.get("k")
    assert "secret" not in str(refusal.value)
