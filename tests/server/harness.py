"""Servers, tokens and callers for tests that speak the raw wire."""

import time
from contextlib import ExitStack

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from hived_memory import mapping, rpcs
from hived_memory._wire import artifact
from hived_memory.server.config import Config
from hived_memory.server.guard import Guard
from hived_memory.server.stub import Stub
from hived_memory.tokens import SigningKey
from hived_memory.types import Run

KEEPER_KEY = SigningKey(b"k" * 32)
GUARD_KEY = SigningKey(b"g" * 32)
NAMESPACES = dict.fromkeys(mapping.BLOCKS, ("hived",))
ALL_OPS = sorted({rpc.op for rpc in rpcs.ALL})
ANY_PORT = "127.0.0.1:0"
WITH_GATEWAY = {"grpc": {"tcp": ANY_PORT}, "http": {"addr": ANY_PORT}}


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


def run_claims(uid, *, colony="acme", agent="researcher", shared=None, **changes):
    run = Run(colony, agent, uid, session="chat")
    claims = mapping.run_claims(run, namespaces=NAMESPACES, shared=shared or {}, access="write")
    return {name: value for name, value in (claims | changes).items() if value is not None}


def operator_claims(*prefixes):
    return mapping.operator_claims("acme", namespaces=NAMESPACES, ops=ALL_OPS, prefixes=prefixes)


def mint(claims, *, key=KEEPER_KEY, issuer="hived-keeper", ttl=600):
    return key.mint(claims, issuer=issuer, now=time.time(), ttl=ttl)


def settings(*keys, **sections):
    trusted = [key.public_hex for key in keys or [KEEPER_KEY]]
    base = {
        "server": {"grpc": {"tcp": ANY_PORT}},
        "auth": {"paseto": {"public_key_hexes": trusted}},
    }
    return base | sections


def config(*keys, **sections):
    return Config.model_validate(settings(*keys, **sections))


def mindd_settings(*keys, driver="memory", access=None, **sections):
    """The namespaces `hived` and `other` in each block, on `driver` where it can hold them."""
    blocks = {"postgres": {"kv", "episodic", "semantic", "lease"}}.get(driver, {"artifact"})
    extras = {
        "semantic": {"embedder": {"provider": "fake", "dimensions": 8}},
        "kv": {"access": access},
    }
    base = {
        "tenant_isolation": True,
        "backends": [{"name": "chosen", "driver": driver}, {"name": "rest", "driver": "memory"}],
        "namespaces": [
            {"block": block, "name": name, "backend": "chosen" if block in blocks else "rest"}
            | extras.get(block, {})
            for block in mapping.BLOCKS
            for name in ("hived", "other")
        ],
    }
    return settings(*(keys or [GUARD_KEY]), **(base | sections))


class Caller:
    """Calls any RPC with one token. Fields are keywords, and the namespace is `hived`."""

    def __init__(self, channel, token):
        self.channel = channel
        self.metadata = [(rpcs.TOKEN_HEADER, token)] if token is not None else []

    def __call__(self, rpc, **fields):
        call = self.start(rpc, **fields)
        return list(call) if rpc.streams else call.result()

    def start(self, rpc, timeout=20, **fields):
        if rpc.block != "admin":
            fields.setdefault("namespace", "hived")
        return self.send(rpc, rpc.request(**fields), timeout)

    def send(self, rpc, request, timeout=20):
        shape = "stream_unary" if rpc.uploads else "unary_stream" if rpc.streams else "unary_unary"
        method = getattr(self.channel, shape)(
            rpc.path, rpc.request.SerializeToString, rpc.reply.FromString
        )
        return (method if rpc.streams else method.future)(request, timeout, self.metadata)

    def put(self, key, value=b"secret", **fields):
        return self(rpcs.KV_PUT, key=key, value=value, **fields)

    def get(self, key, **fields):
        return self(rpcs.KV_GET, key=key, **fields)

    def append(self, session_id, payload=b"secret", **fields):
        fields |= {"session_id": session_id, "payload": payload}
        return self(rpcs.EPISODIC_APPEND, type="note", **fields).event

    def upsert(self, id, content="secret", **fields):
        return self(rpcs.SEMANTIC_UPSERT, records=[{"id": id, "content": content, **fields}])

    def search(self, text="secret", **fields):
        hits = self(rpcs.SEMANTIC_SEARCH, query_text=text, **fields).hits
        return [hit.record.id for hit in hits]

    def acquire(self, key, **fields):
        return self(rpcs.LEASE_ACQUIRE, key=key, ttl={"seconds": 3600}, **fields).handle

    def upload(self, id, data=b"secret", **fields):
        return self.send(rpcs.ARTIFACT_PUT, iter([init(id, **fields), chunk(data)])).result().ref

    def download(self, id):
        return b"".join(reply.chunk.data for reply in self(rpcs.ARTIFACT_GET, id=id))

    def artifact_ids(self, **fields):
        return [meta.id for meta in self(rpcs.ARTIFACT_LIST, **fields)]


def init(id, namespace="hived", **fields):
    return artifact.PutRequest(init={"namespace": namespace, "id": id, **fields})


def chunk(data):
    return artifact.PutRequest(chunk={"data": data})


class Lab(ExitStack):
    """Starts servers and opens channels, and closes them all at the end of a test."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.key_file = folder / "guard.key"
        self.key_file.write_text(GUARD_KEY.secret_hex)

    def stub(self, *keys, clock=time.time, intercept=None, log=None, **sections):
        stub = Stub(config(*keys, **sections), clock=clock, intercept=intercept, log=log)
        return self.enter_context(stub)

    def mindd(self, *keys, clock=time.time, intercept=None, **sections):
        mindd_config = Config.model_validate(mindd_settings(*keys, **sections))
        stub = Stub(mindd_config, as_mindd=True, clock=clock, intercept=intercept)
        return self.enter_context(stub)

    def upstream(self, endpoint, **more):
        return {"endpoint": endpoint, "signing_key_file": str(self.key_file), **more}

    def guard(self, mindd=None, *, clock=time.time, log=None, **sections):
        if "upstream" not in sections:
            sections["upstream"] = self.upstream((mindd or self.mindd()).endpoint)
        return self.enter_context(Guard(config(**sections), clock=clock, log=log))

    def channel(self, endpoint, *options):
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.default_authority", "localhost"),
            *options,
        ]
        return self.enter_context(grpc.insecure_channel(endpoint, options))

    def with_token(self, server, token):
        return Caller(self.channel(server.endpoint), token)

    def caller(self, server, claims, **how):
        return self.with_token(server, mint(claims, **how))

    def run(self, server, uid="a", **claims):
        return self.caller(server, run_claims(uid, **claims))

    def direct(self, mindd, uid="a", **claims):
        """A Run whose token mindD itself accepts."""
        return self.caller(mindd, run_claims(uid, **claims), key=GUARD_KEY, issuer="mindd")


def refusal(action, /, *arguments, **fields):
    """The status that the action fails with, as `CODE: message`."""
    with pytest.raises(grpc.RpcError) as raised:
        action(*arguments, **fields)
    return f"{raised.value.code().name}: {raised.value.details()}"


def eventually(condition, seconds=60):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "it never came true"
        time.sleep(0.01)
    return result


def is_healthy(caller):
    reply = health_pb2_grpc.HealthStub(caller.channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def succeeds(action, *arguments):
    try:
        action(*arguments)
    except grpc.RpcError:
        return False
    return True


class Spy:
    """An `intercept` that records the calls of one RPC, and can answer them itself."""

    def __init__(self, rpc, instead=None):
        self.rpc, self.instead, self.calls, self.ended = rpc, instead, [], []

    def __call__(self, handler):
        def spy(call, request):
            key = getattr(request, "key", "") or getattr(request, "key_prefix", "")
            is_guards_own = key.startswith(("run/probe-", mapping.ALL_FENCES))
            if call.rpc is not self.rpc or is_guards_own:
                return handler(call, request)
            self.calls.append(call)
            call.on_end(lambda: self.ended.append(call))
            return self.instead(handler, call, request) if self.instead else handler(call, request)

        return spy
