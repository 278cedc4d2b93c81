"""mindD's RPCs as data, for the client and the servers alike."""

from typing import TypeVar

from google.protobuf.message import Message

from hived_memory._wire import admin, artifact, episodic, kv, lease, semantic

TOKEN_HEADER = "x-mindd-capability"
WAIT_HEADER, WATCH_HEADER = "hived-wait", "hived-watch"
"""They ask our servers to hold a Range until there is news: see `server/news.py`."""
MAX_MESSAGE_BYTES = 4 * 1024 * 1024
"""The largest request that mindD takes, and the largest reply that its HTTP gateway passes on."""

REPLACED, CLOSED, REVOKED = "replaced: ", "closed: ", "revoked: "
"""How the fence's refusals begin. Their status is PERMISSION_DENIED."""

Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)
"""Shared, so that the many signatures that pass an RPC along need not repeat the bounds."""


class Rpc[Request: Message, Reply: Message]:
    """One method: its route, its messages, and the op that a token needs for it."""

    def __init__(self, name: str, op: str, request: type[Request], reply: type[Reply]) -> None:
        (service,) = request.DESCRIPTOR.file.services_by_name.values()
        method = service.methods_by_name[name]
        self.name = name
        self.op = op
        self.request = request
        self.reply = reply
        self.block = op.partition(".")[0]
        self.service: str = service.full_name
        self.path = f"/{self.service}/{name}"
        self.uploads: bool = method.client_streaming
        self.streams: bool = method.server_streaming

    def __repr__(self) -> str:
        return f"<Rpc {self.path}>"


KV_GET = Rpc("Get", "kv.get", kv.GetRequest, kv.GetResponse)
KV_MULTI_GET = Rpc("MultiGet", "kv.get", kv.MultiGetRequest, kv.MultiGetResponse)
KV_PUT = Rpc("Put", "kv.put", kv.PutRequest, kv.PutResponse)
KV_DELETE = Rpc("Delete", "kv.delete", kv.DeleteRequest, kv.DeleteResponse)
KV_SCAN = Rpc("Scan", "kv.scan", kv.ScanRequest, kv.KVItem)

EPISODIC_APPEND = Rpc("Append", "episodic.append", episodic.AppendRequest, episodic.AppendResponse)
EPISODIC_RANGE = Rpc("Range", "episodic.range", episodic.RangeRequest, episodic.Event)
EPISODIC_TAIL = Rpc("Tail", "episodic.tail", episodic.TailRequest, episodic.Event)
EPISODIC_EXPIRE = Rpc("Expire", "episodic.expire", episodic.ExpireRequest, episodic.ExpireResponse)

SEMANTIC_UPSERT = Rpc("Upsert", "semantic.upsert", semantic.UpsertRequest, semantic.UpsertResponse)
SEMANTIC_SEARCH = Rpc("Search", "semantic.search", semantic.SearchRequest, semantic.SearchResponse)
SEMANTIC_DELETE = Rpc("Delete", "semantic.delete", semantic.DeleteRequest, semantic.DeleteResponse)
SEMANTIC_EXPIRE = Rpc("Expire", "semantic.expire", semantic.ExpireRequest, semantic.ExpireResponse)

ARTIFACT_PUT = Rpc("Put", "artifact.put", artifact.PutRequest, artifact.PutResponse)
ARTIFACT_GET = Rpc("Get", "artifact.get", artifact.GetRequest, artifact.GetResponse)
ARTIFACT_STAT = Rpc("Stat", "artifact.stat", artifact.StatRequest, artifact.StatResponse)
ARTIFACT_DELETE = Rpc("Delete", "artifact.delete", artifact.DeleteRequest, artifact.DeleteResponse)
ARTIFACT_LIST = Rpc("List", "artifact.list", artifact.ListRequest, artifact.ArtifactMeta)

LEASE_ACQUIRE = Rpc("Acquire", "lease.acquire", lease.AcquireRequest, lease.AcquireResponse)
LEASE_RENEW = Rpc("Renew", "lease.renew", lease.RenewRequest, lease.RenewResponse)
LEASE_RELEASE = Rpc("Release", "lease.release", lease.ReleaseRequest, lease.ReleaseResponse)
LEASE_INSPECT = Rpc("Inspect", "lease.inspect", lease.InspectRequest, lease.InspectResponse)
LEASE_LIST = Rpc("List", "lease.list", lease.ListRequest, lease.ListResponse)

ADMIN_LIST_NAMESPACES = Rpc(
    "ListNamespaces", "admin.inspect", admin.ListNamespacesRequest, admin.ListNamespacesResponse
)

ALL = tuple(value for value in globals().values() if isinstance(value, Rpc))
