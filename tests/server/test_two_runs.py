"""Random calls from two Runs through the guard: neither can see or change what is the other's."""

import random

import grpc
import pytest

from hived_memory import mapping, rpcs
from hived_memory._wire import semantic
from tests.server.harness import ALL_OPS, chunk, init

UIDS = ("1", "10")  # One starts the other.
STARTS = ("run/1/", "run/10/") * 6 + ("", "run/", "run/1", "run/1/../10/", "run/_/", "%", "RUN/1/")
WRITES = [rpcs.KV_PUT, rpcs.EPISODIC_APPEND, rpcs.SEMANTIC_UPSERT, rpcs.ARTIFACT_PUT]
RPCS = [rpc for rpc in rpcs.ALL if rpc is not rpcs.EPISODIC_TAIL] + WRITES * 2
BLOCKS_OF_DRIVER = {
    "memory": {*mapping.BLOCKS, "admin"},
    "postgres": {*mapping.BLOCKS} - {"artifact"},
    "fs": {"artifact"},
    "s3": {"artifact"},
}


class Player:
    """Marks all that it writes as its own, and aims at both Runs with what either has learnt."""

    def __init__(self, caller, uid, rng, learnt):
        self.caller, self.rng, self.learnt = caller, rng, learnt
        self.mark = f"<{uid}'s>"

    def play(self, choices):
        rpc = self.rng.choice(choices)
        if rpc.uploads:
            first = init(self.artifact_id(), metadata=self.metadata())
            request = iter([first, chunk(self.mark.encode())])
        else:
            request = rpc.request(**self.fields(rpc.request, rpc.block))
        try:
            call = self.caller.send(rpc, request)
            replies = list(call) if rpc.streams else [call.result()]
        except grpc.RpcError as error:
            return rpc, error.details(), False
        if rpc is rpcs.EPISODIC_APPEND:
            self.learnt["events"].append(replies[0].event.id)
        if rpc is rpcs.LEASE_ACQUIRE:
            self.learnt["holders"].append(replies[0].handle.holder_id)
        return rpc, b"".join(reply.SerializeToString() for reply in replies).decode("latin-1"), True

    def fields(self, message, block):
        rng, key = self.rng, self.key
        id = self.artifact_id if block == "artifact" else key
        always = {
            "namespace": lambda: "hived",
            "key": key,
            "id": id,
            "session_id": key,
            "keys": lambda: [key(), key()],
            "value": self.mark.encode,
            "payload": self.mark.encode,
            "content": lambda: f"text {self.mark}",
            "query_text": lambda: "text",
            "metadata": self.metadata,
            "records": lambda: [self.fields(semantic.Record, block)],
            "ttl": lambda: {"seconds": 600},
            "holder_id": lambda: rng.choice(self.learnt["holders"][-3:]),
            "action": lambda: rng.randint(1, 2),
            "max_rows": lambda: 99,
            "before_cursor": lambda: 10**6,
            "include_values": lambda: True,
        }
        sometimes = {
            "key_prefix": lambda: rng.choice(STARTS),
            "start_after": id,
            "dedup_key": key,
            "supersedes": lambda: [
                rng.choice(self.learnt["events"]) if block == "episodic" else key()
            ],
            "filter": lambda: {mapping.SCOPE_STAMP: rng.choice(STARTS)[:-1]},
            "limit": lambda: rng.randint(1, 3),
            "mode": lambda: rng.randint(1, 3),
            "if_version": lambda: rng.randint(0, 2),
        } | dict.fromkeys(
            ["reverse", "hard", "include_deleted", "include_invalidated"], lambda: True
        )
        makers = always | {name: make for name, make in sometimes.items() if rng.random() < 0.4}
        if message is rpcs.EPISODIC_APPEND.request:
            makers["type"] = lambda: "note"
        if message is rpcs.EPISODIC_RANGE.request and rng.random() < 0.5:
            del makers["session_id"]
        names = [field.name for field in message.DESCRIPTOR.fields]
        return {name: makers[name]() for name in names if name in makers}

    def key(self):
        return self.rng.choice(STARTS) + self.rng.choice(["x", "y", "x", ""])

    def artifact_id(self):
        return self.key().replace("/", ".") + self.rng.choice(["", "", "", ".json"])

    def metadata(self):
        forged = self.rng.choice([mapping.SCOPE_STAMP, mapping.SCOPE_STAMP.title()])
        return {"mark": self.mark, forged: f"run/{self.rng.choice(UIDS)}"}


def everything_but(uid, direct):
    """All that mindD holds outside one Run's prefixes, read from behind the guard."""
    found = direct(rpcs.SEMANTIC_SEARCH, query_text="text", top_k=999, include_invalidated=True)
    records = [
        *((item.key, item) for item in direct(rpcs.KV_SCAN, include_values=True)),
        *((each.session_id, each) for each in direct(rpcs.EPISODIC_RANGE, include_deleted=True)),
        *sorted(((hit.record.id, hit.record) for hit in found.hits), key=lambda pair: pair[0]),
        *((meta.id, meta) for meta in direct(rpcs.ARTIFACT_LIST)),
        *((handle.key, handle) for handle in direct(rpcs.LEASE_LIST).leases),
    ]
    run = mapping.Scope.of_run(uid)
    own = (*run.prefixes, run.fence_prefix)
    return [record for key, record in records if not key.startswith(own)]


@pytest.mark.parametrize(("seed", "driver"), [(1, "memory"), (2, "postgres"), (3, "fs"), (4, "s3")])
def test_random_calls_never_cross(lab, seed, driver):
    rng, mindd = random.Random(seed), lab.mindd(driver=driver)
    guard, direct = lab.guard(mindd), lab.direct(mindd)
    learnt = {"events": ["unknown"], "holders": ["unknown"]}
    players = {uid: Player(lab.run(guard, uid, ops=ALL_OPS), uid, rng, learnt) for uid in UIDS}
    choices = [rpc for rpc in RPCS if rpc.block in BLOCKS_OF_DRIVER[driver]]
    served, saw_own = set(), set()

    for turn in range(6):
        uid, other = UIDS if turn % 2 else reversed(UIDS)
        before = everything_but(uid, direct)
        for _ in range(len(choices) * 5 // 2):
            rpc, answer, is_ok = players[uid].play(choices)
            assert players[other].mark not in answer, rpc
            if is_ok:
                served.add(rpc)
            if players[uid].mark in answer:
                saw_own.add(rpc.block)
        assert everything_but(uid, direct) == before

    # A guard that refused everything would pass the checks above.
    assert saw_own == BLOCKS_OF_DRIVER[driver] - {"admin"}
    assert len(served) >= len(set(choices)) * 3 / 4
