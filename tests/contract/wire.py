"""A caller that knows only mindD's wire, and the stubs that tests point it at."""

import secrets
import time
from datetime import timedelta
from pathlib import Path

import grpc
import pytest

from hived_memory import mapping, rpcs
from hived_memory.clients.endpoint import Endpoint

DEFAULT_NAMESPACES = dict.fromkeys(mapping.BLOCKS, mapping.DEFAULT_NAMESPACE)
ALL_OPS = sorted({rpc.op for rpc in rpcs.ALL})
UUID4 = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
DIMENSIONS = 8
PROFILES = {
    "memory": ("memory", "memory"),
    "postgres+fs": ("postgres", "fs"),
    "postgres+s3": ("postgres", "s3"),
}


def stub_settings(key, profile="memory", *, extras=None, **settings):
    """mindD's config for a profile, as a dict. `extras` adds to a block's namespace."""
    driver, artifact_driver = PROFILES[profile]
    intervals = {"tail_interval": "50ms", "poll_interval": "20ms"}
    extras = {
        "semantic": {"embedder": {"provider": "fake", "dimensions": DIMENSIONS}},
        "artifact": {"backend": "files"},
        **(extras or {}),
    }
    return {
        "server": {"grpc": {"tcp": "127.0.0.1:0"}},
        "auth": {"paseto": {"public_key_hex": key.public_hex}},
        "backends": [
            {"name": "main", "driver": driver, "options": intervals},
            {"name": "files", "driver": artifact_driver},
        ],
        "namespaces": [
            {"block": block, "name": name, "backend": "main", **extras.get(block, {})}
            for block, name in DEFAULT_NAMESPACES.items()
        ],
        **settings,
    }


def connect(endpoint):
    parsed = Endpoint.parse(endpoint)
    if parsed.is_http:
        raise pytest.UsageError("the contract is about gRPC; name mindD's gRPC listener")
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    if parsed.is_local:
        options.append(("grpc.enable_http_proxy", 0))
    if parsed.scheme == "unix":
        return grpc.insecure_channel(
            str(parsed), [*options, ("grpc.default_authority", "localhost")]
        )
    if not (tls := parsed.tls(None)):
        return grpc.insecure_channel(parsed.address, options)
    pems = (path and Path(path).read_bytes() for path in (tls.ca_file, tls.key_file, tls.cert_file))
    return grpc.secure_channel(parsed.address, grpc.ssl_channel_credentials(*pems), options)


class Wire:
    """Calls as one tenant, with keys under one Run's prefix. Both are random by default."""

    def __init__(
        self, channel, key, namespaces=DEFAULT_NAMESPACES, now=None, tenant=None, run=None
    ):
        unique = f"contract-{secrets.token_hex(8)}"
        self.channel = channel
        self.key = key
        self.namespaces = namespaces
        self.now = now or time.time()
        self.scope = mapping.Scope.of_run(run or unique)
        self.claims = mapping.operator_claims(
            tenant or unique,
            namespaces={block: (name,) for block, name in namespaces.items()},
            ops=ALL_OPS,
            prefixes=self.scope.prefixes,
        )
        self.token = self.mint()
        self.leftovers = []
        """Calls that would delete what this caller has written."""

    def mint(self, *, issuer="mindd", ttl=86_400, **claims):
        return self.key.mint(self.claims | claims, issuer=issuer, now=self.now, ttl=ttl)

    def name(self, name=""):
        """A key, a session or a record id of our own."""
        return self.scope.prefix + name

    def file(self, name=""):
        """An artifact id of our own."""
        return self.scope.artifact_prefix + name

    def open(self, rpc, request=None, *, token=None, timeout=20, **fields):
        """Start a call. A streamed reply comes back unread, and any other as a future."""
        if request is None:
            if rpc.block in self.namespaces:
                fields.setdefault("namespace", self.namespaces[rpc.block])
            request = rpc.request(**fields)
        shape = "stream_unary" if rpc.uploads else "unary_stream" if rpc.streams else "unary_unary"
        method = getattr(self.channel, shape)(
            rpc.path, rpc.request.SerializeToString, rpc.reply.FromString
        )
        token = self.token if token is None else token
        metadata = [(rpcs.TOKEN_HEADER, token)] if token else []
        return (method if rpc.streams else method.future)(request, timeout, metadata)

    def __call__(self, rpc, request=None, **fields):
        call = self.open(rpc, request, **fields)
        reply = list(call) if rpc.streams else call.result()
        if rpc is rpcs.KV_PUT:
            self.leftovers.append((rpcs.KV_DELETE, {"key": fields["key"]}))
        elif rpc is rpcs.SEMANTIC_UPSERT:
            self.leftovers += [(rpcs.SEMANTIC_DELETE, {"id": id, "hard": True}) for id in reply.ids]
        elif rpc is rpcs.ARTIFACT_PUT:
            self.leftovers.append((rpcs.ARTIFACT_DELETE, {"id": reply.ref.id}))
        return reply

    def refusal(self, rpc, request=None, **fields):
        """The status that a call fails with, as `CODE: message`."""
        with pytest.raises(grpc.RpcError) as caught:
            self(rpc, request, **fields)
        return status(caught.value)

    def put(self, name, value=b"v", **fields):
        return self(rpcs.KV_PUT, key=self.name(name), value=value, **fields)

    def get(self, name):
        return self(rpcs.KV_GET, key=self.name(name))

    def scan(self, prefix="", **fields):
        items = self(rpcs.KV_SCAN, key_prefix=self.name(prefix), **fields)
        return [item.key.removeprefix(self.name()) for item in items]

    def append(self, session="s", type="note", **fields):
        return self(rpcs.EPISODIC_APPEND, session_id=self.name(session), type=type, **fields).event

    def range(self, session="s", **fields):
        return self(rpcs.EPISODIC_RANGE, session_id=self.name(session), **fields)

    def record(self, name, content="text", metadata=(), **fields):
        """A semantic record, marked as ours so that `search` and Expire can keep to ours."""
        metadata = self.mark | dict(metadata)
        return {"id": self.name(name), "content": content, "metadata": metadata, **fields}

    @property
    def mark(self):
        return {mapping.SCOPE_STAMP: self.scope.mark}

    def upsert(self, *records):
        return self(rpcs.SEMANTIC_UPSERT, records=records)

    def search(self, text="", filter=(), **fields):
        filter = self.mark | dict(filter)
        return self(rpcs.SEMANTIC_SEARCH, query_text=text, filter=filter, **fields).hits

    def find(self, text="text", mode="SEARCH_MODE_SPARSE", **fields):
        hits = self.search(text, mode=mode, **fields)
        return [hit.record.id.removeprefix(self.name()) for hit in hits]

    def upload_messages(self, id, chunks=(), **fields):
        message = rpcs.ARTIFACT_PUT.request
        yield message(init={"namespace": self.namespaces["artifact"], "id": id, **fields})
        for chunk in chunks:
            yield message(chunk={"data": chunk})

    def upload(self, name, *chunks, **fields):
        return self(rpcs.ARTIFACT_PUT, self.upload_messages(self.file(name), chunks, **fields)).ref

    def download(self, name, **fields):
        _header, *rest = self(rpcs.ARTIFACT_GET, id=self.file(name), **fields)
        return b"".join(message.chunk.data for message in rest)

    def stat(self, name):
        return self(rpcs.ARTIFACT_STAT, id=self.file(name))

    def listing(self, after="", count=100, **fields):
        metas = self(rpcs.ARTIFACT_LIST, start_after=self.file(after), limit=count, **fields)
        return [meta.id.removeprefix(self.file()) for meta in metas if self.file() in meta.id]

    def acquire(self, name, ttl=30, wait=0, **fields):
        durations = {"ttl": seconds(ttl), "wait_for": seconds(wait)}
        return self(rpcs.LEASE_ACQUIRE, key=self.name(name), **durations, **fields).handle


def seconds(count):
    return timedelta(seconds=count)


def status(error):
    return f"{error.code().name}: {error.details()}"


def fails(action, *args, **kwargs):
    """The status that one of `Wire`'s shorthands fails with."""
    with pytest.raises(grpc.RpcError) as caught:
        action(*args, **kwargs)
    return status(caught.value)


def unstamped(metadata):
    return {key: value for key, value in metadata.items() if not key.startswith("hived-")}
