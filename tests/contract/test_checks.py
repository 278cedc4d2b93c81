"""What is checked before storage, in which order, and in which words."""

from hived_memory import rpcs
from hived_memory.tokens import SigningKey
from tests.contract.wire import fails, seconds

NOWHERE = "contract-nowhere"
TTL = "ttl required and must be > 0"
# Even if a server let one of these Expires through, it would select nothing.
NO_EVENT = {"before_cursor": 1}
NO_RECORD = {"filter": {"contract": "nothing"}}
REQUIRED = [
    (rpcs.KV_GET, {}, "key required"),
    (rpcs.KV_PUT, {}, "key required"),
    (rpcs.KV_DELETE, {}, "key required"),
    (rpcs.EPISODIC_APPEND, {}, "type required"),
    (rpcs.EPISODIC_EXPIRE, NO_EVENT, "action must be one of soft_delete, hard_delete"),
    (rpcs.EPISODIC_EXPIRE, {**NO_EVENT, "action": 1}, "max_rows must be > 0"),
    (rpcs.SEMANTIC_DELETE, {}, "id required"),
    (rpcs.SEMANTIC_EXPIRE, NO_RECORD, "action must be one of invalidate, soft_delete, hard_delete"),
    (rpcs.SEMANTIC_EXPIRE, {**NO_RECORD, "action": 1}, "max_rows must be > 0"),
    (rpcs.ARTIFACT_GET, {}, "id required"),
    (rpcs.ARTIFACT_STAT, {}, "id required"),
    (rpcs.ARTIFACT_DELETE, {}, "id required"),
    (rpcs.LEASE_ACQUIRE, {}, "key required"),
    (rpcs.LEASE_ACQUIRE, {"key": "k", "ttl": seconds(-1)}, TTL),
    (rpcs.LEASE_RENEW, {"key": "k"}, "key and holder_id required"),
    (rpcs.LEASE_RENEW, {"key": "k", "holder_id": "h"}, TTL),
    (rpcs.LEASE_RELEASE, {"holder_id": "h"}, "key and holder_id required"),
    (rpcs.LEASE_INSPECT, {}, "key required"),
]


def test_the_token_comes_first(wire):
    def refusal(token):
        return wire.refusal(rpcs.KV_GET, token=token)

    foreign = SigningKey.generate().mint(wire.claims, issuer="mindd", now=wire.now, ttl=60)
    assert refusal("") == "UNAUTHENTICATED: missing x-mindd-capability header"
    assert refusal(foreign).endswith(": bad signature")
    for token in (foreign, "junk", wire.mint(ttl=-3600), wire.mint(issuer="somebody")):
        assert refusal(token).startswith("UNAUTHENTICATED: invalid token: ")


def test_a_bearer_prefix_is_allowed(wire):
    assert not wire(rpcs.KV_GET, key=wire.name("k"), token=f"Bearer {wire.token}").found


def test_required_arguments_come_before_the_scope(wire):
    found = [(rpc, wire.refusal(rpc, namespace=NOWHERE, **fields)) for rpc, fields, _ in REQUIRED]
    assert found == [(rpc, f"INVALID_ARGUMENT: {message}") for rpc, _, message in REQUIRED]


def test_then_the_namespace_then_the_op_then_the_config(wire):
    def refusal(**claims):
        token = wire.mint(**claims)
        return wire.refusal(rpcs.KV_GET, namespace=NOWHERE, key=wire.name("k"), token=token)

    assert refusal(namespaces=["*/" + NOWHERE], ops=[]) == (
        f"PERMISSION_DENIED: namespace kv/{NOWHERE} not in capability scope"
    )
    assert refusal(namespaces=["kv/contract-*"], ops=["kv.*", "kv.put"]) == (
        "PERMISSION_DENIED: op kv.get not in capability scope"
    )
    for ops in (["kv.get"], ["get"], ["*"]):
        assert (
            refusal(namespaces=["*"], ops=ops) == f'NOT_FOUND: namespace "{NOWHERE}" not configured'
        )


def test_prefixes_confine_nothing_on_mindd_itself(wire, server):
    wire.put("k")
    token = wire.mint(key_prefixes=["run/another/"])
    if server.confines:
        assert wire.refusal(rpcs.KV_GET, key=wire.name("k"), token=token).startswith("PERMISSION")
    else:
        assert wire(rpcs.KV_GET, key=wire.name("k"), token=token).found


def test_a_request_may_have_4_mib(wire):
    assert wire.put("k", bytes(rpcs.MAX_MESSAGE_BYTES - 1024)).version == 1
    assert fails(wire.put, "k", bytes(rpcs.MAX_MESSAGE_BYTES)).startswith("RESOURCE_EXHAUSTED")


def test_admin_lists_every_namespace_in_order_whatever_the_token_covers(wire):
    reply = wire(rpcs.ADMIN_LIST_NAMESPACES, token=wire.mint(namespaces=["kv/" + NOWHERE]))
    names = [(each.block, each.name) for each in reply.namespaces]
    assert reply.server.version
    assert names == sorted(names)
    assert set(names) >= set(wire.namespaces.items())
    for each in reply.namespaces:
        assert each.backend
        assert bool(each.embedder.dimensions) == (each.block == "semantic")
    assert wire.refusal(rpcs.ADMIN_LIST_NAMESPACES, token=wire.mint(ops=["kv.get"])) == (
        "PERMISSION_DENIED: op admin.inspect not in capability scope"
    )
