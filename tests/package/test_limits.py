"""Each limit in docs/guarantees.md, just under and just over, with memory and time capped."""

import resource
import subprocess
import sys

from hived_memory import Event, LimitError, RunMemory
from hived_memory.grant import Grant

MIB = 2**20
MEMORY_CAP = 3000 * MIB


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def family(children):
    parent = {"notes": "x" * 5_000_000}
    parent["children"] = [{"parent": parent} for _ in range(children)]
    return parent


def limits(memory):
    """From each limit's name to a call that takes a size, and the largest size that it allows."""
    log, knowledge = memory.log("log"), memory.knowledge
    return {
        "state": (lambda n: memory.commit(bytes(n)), 256 * MIB - 5),
        "events": (lambda n: memory.transcript.append(Event("e", bytes(n))), 256 * MIB - 13),
        "state depth": (lambda n: memory.commit(nested(n)), 256),
        "payload depth": (lambda n: log.append(Event("e", nested(n))), 256),
        "cycle": (lambda n: memory.commit(family(n * 10_000)), 0),
        "kv value": (lambda n: memory.kv.put("k", bytes(n)), 3 * MIB),
        "log payload": (lambda n: log.append(Event("e", bytes(n))), 3 * MIB),
        "text": (lambda n: knowledge.add("x" * n), 32 * 1024),
        "document": (lambda n: knowledge.add("x" * (3 * MIB - 300 + 300 * n), vector=[1]), 0),
        "artifact name": (lambda n: memory.artifacts.put("x" * n, b""), 1024),
        "key": (lambda n: memory.kv.put("é" * n, b"v"), 65_536),
        "event id": (lambda n: log.append(Event("e", id="é" * n)), 1024),
        "event type": (lambda n: log.append(Event("é" * n)), 1024),
        "hits": (lambda n: knowledge.search("x", top_k=n), 1000),
    }


def try_each_limit(grant):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    with RunMemory(grant, timeout=200) as memory:
        memory.resume()
        for name, (call, most) in limits(memory).items():
            call(most)
            try:
                call(most + 1)
            except LimitError:
                print(name)


def test_each_limit_is_where_the_docs_put_it(hive):
    grant = hive.grant()
    refused = subprocess.check_output(
        [sys.executable, "-m", "tests.package.test_limits"],
        input=f"{grant.endpoint} {grant.token}",
        text=True,
    )
    assert refused.splitlines() == list(limits(RunMemory(grant)))


if __name__ == "__main__":
    try_each_limit(Grant(*sys.stdin.read().split()))
