"""The stub as a child process, killed with SIGKILL while it works."""

import itertools
import os
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import pytest

from hived_memory import rpcs
from hived_memory.tokens import SigningKey
from tests.contract.wire import Wire, connect
from tests.support import wait_until

KEY = SigningKey.generate()


@contextmanager
def child(data):
    command = [sys.executable, "-c", "from hived_memory.cli.servers import stub; stub()"]
    with subprocess.Popen(
        [*command, "--listen", "127.0.0.1:0", "--data", data],
        env=os.environ | {"HIVED_MEMORY_SIGNING_KEY": KEY.secret_hex},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            with connect(process.stdout.readline().partition("=")[2]) as channel:
                yield process, Wire(channel, KEY, tenant="acme", run="r")
        finally:
            process.kill()


def keep_writing(write, acknowledged):
    with suppress(grpc.RpcError):
        for n in itertools.count(len(acknowledged)):
            write(n)
            acknowledged.append(n)


def value(n):
    return f"{n:08}".encode() * 4096


def writers(wire):
    return {
        "kv": lambda n: wire.put("hot", value(n)),
        "episodic": lambda n: wire.append(payload=value(n), dedup_key=wire.name(f"s/{n}")),
        "semantic": lambda n: wire.upsert(*(wire.record(f"{n}-{i}") for i in range(5))),
        "artifact": lambda n: wire.upload("hot", value(n), value(n)),
        "lease": lambda n: wire.acquire(f"{n}-{wire.now}", ttl=600),
    }


def check(wire, acknowledged):
    """Everything acknowledged is there, with at most the one write that was under way, whole."""
    count = {block: len(numbers) for block, numbers in acknowledged.items()}
    assert wire.get("hot").value in (value(count["kv"] - 1), value(count["kv"]))
    events = wire.range()
    assert len(events) - count["episodic"] in (0, 1)
    assert all((each.cursor, each.payload) == (n + 1, value(n)) for n, each in enumerate(events))
    records = wire.find(top_k=5 * count["semantic"] + 6, ids_only=True)
    assert len(records) - 5 * count["semantic"] in (0, 5)
    assert wire.download("hot") in (value(count["artifact"] - 1) * 2, value(count["artifact"]) * 2)
    held = {
        int(each.key[len(wire.name()) :].split("-")[0]) for each in wire(rpcs.LEASE_LIST).leases
    }
    assert held >= set(acknowledged["lease"])


def test_nothing_acknowledged_is_lost_to_a_kill(tmp_path):
    acknowledged = {block: [] for block in writers(None)}
    for goal in (5, 15):
        with ThreadPoolExecutor(5) as pool, child(tmp_path / "data") as (process, wire):
            if goal > 5:
                check(wire, acknowledged)
            goals = {block: len(numbers) + goal for block, numbers in acknowledged.items()}
            for block, write in writers(wire).items():
                pool.submit(keep_writing, write, acknowledged[block])
            wait_until(lambda goals=goals: all(len(acknowledged[b]) >= goals[b] for b in goals))
            process.kill()
            pool.shutdown()
    with child(tmp_path / "data") as (_, wire):
        check(wire, acknowledged)
    assert len(list(tmp_path.glob("data-artifacts/*"))) == 1


def test_a_killed_upload_replaces_nothing_and_is_cleared_away(tmp_path):
    def sizes():
        return sorted(path.stat().st_size for path in tmp_path.glob("data-artifacts/*"))

    chunks = queue.SimpleQueue()
    chunks.put(bytes(1_000_000))
    with child(tmp_path / "data") as (process, wire):
        wire.upload("a", b"good")
        messages = wire.upload_messages(wire.file("a"), iter(chunks.get, None))
        call = wire.open(rpcs.ARTIFACT_PUT, messages)
        wait_until(lambda: sizes()[-1] > 4)
        process.kill()
        assert call.code() is grpc.StatusCode.UNAVAILABLE
        chunks.put(None)
    with child(tmp_path / "data") as (_, wire):
        assert wire.download("a") == b"good"
    assert sizes() == [4]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_artifact_passes_through_in_little_memory(tmp_path):
    def peak_after(mebibytes):
        size = wire.upload("a", *[bytes(2**20)] * mebibytes).size
        download = wire.open(rpcs.ARTIFACT_GET, id=wire.file("a"))
        assert sum(len(message.chunk.data) for message in download) == size == mebibytes * 2**20
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    with child(tmp_path / "data") as (process, wire):
        at_first = peak_after(4)
        assert peak_after(64) - at_first < 32
