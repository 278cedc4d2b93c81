"""The client's methods that RunMemory does not use, and records that other clients wrote."""

import hashlib

import pytest

from hived_memory import DataLossError, RunMemory, mapping
from hived_memory._wire import semantic
from hived_memory.clients.admin import AdminClient
from hived_memory.clients.artifact import ArtifactClient
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.lease import LeaseClient
from hived_memory.clients.runtime import Threads, iterate_blocking, run_blocking
from hived_memory.clients.semantic import SemanticClient
from hived_memory.keeper.issuer import signer_of
from hived_memory.testing import Hive

PREFIX = "colony/notes/"


@pytest.fixture
def hive():
    with Hive("memory") as running:
        yield running


@pytest.fixture
def other(hive):
    """Another mindD client of the same tenant, which knows nothing of stamps."""
    claims = {"tenant": "test", "namespaces": ["*"], "ops": ["*"]}
    connection = Connection(
        hive.endpoint, Minted(lambda: signer_of(hive.issuer).operator_token(claims)), Threads()
    )
    yield connection
    run_blocking(connection.close())


@pytest.fixture
def notes(hive):
    with RunMemory(hive.grant(shared={"colony/notes": "write"})) as memory:
        yield memory.shared("colony/notes")


def upload(connection, id, data, metadata):
    async def chunks():
        yield data

    return run_blocking(
        ArtifactClient(connection, "hived").put(id, chunks, metadata, size=len(data))
    )


def test_unstamped_records_are_readable_by_prefix_with_no_author(other, notes):
    run_blocking(KVClient(other, "hived").put(f"{PREFIX}kv/my_key", b"v", {}))
    for payload in (b'{"a": 1}', b"\xffnot json"):
        events = EpisodicClient(other, "hived")
        run_blocking(events.append(f"{PREFIX}log/news", "e", payload, {}, dedup_key=""))
    assert upload(other, "colony.notes.a.txt", b"v", {}).sha256 == hashlib.sha256(b"v").hexdigest()

    item, (info,), entries = (
        notes.kv.get("my_key"),
        notes.artifacts.list(),
        notes.log("news").read(),
    )
    assert [record.author for record in (item, info, *entries)] == [None] * 4
    assert [entry.payload for entry in entries] == [{"a": 1}, b"\xffnot json"]
    assert (item.value, info.name, notes.artifacts.get("a.txt")) == (b"v", "a.txt", b"v")
    assert notes.artifacts.delete("a.txt")
    assert notes.artifacts.list() == []


def test_search_needs_both_the_scope_stamp_and_the_prefix(other, notes):
    stamp = {mapping.SCOPE_STAMP: "colony/notes"}
    records = [
        semantic.Record(id=f"{PREFIX}knowledge/unstamped", content="word"),
        semantic.Record(id=f"{PREFIX}knowledge/stamped", content="word", metadata=stamp),
        semantic.Record(id="colony/other/knowledge/forged", content="word", metadata=stamp),
    ]
    assert run_blocking(SemanticClient(other, "hived").upsert(records)) == [1, 1, 1]
    assert [(hit.id, hit.author) for hit in notes.knowledge.search("word")] == [("stamped", None)]
    assert notes.knowledge.delete("unstamped")


def test_an_artifact_that_does_not_match_our_digest_is_not_handed_over(other, notes):
    notes.artifacts.put("a", b"good")
    id = mapping.Scope(PREFIX).artifact_id("a")
    stamps = dict(run_blocking(ArtifactClient(other, "hived").stat(id)).metadata)
    for damaged in (b"evil", b"goo", b"good and more"):
        upload(other, id, damaged, stamps)
        with pytest.raises(DataLossError, match="digest"):
            notes.artifacts.get("a")
        with pytest.raises(DataLossError), notes.artifacts.open("a") as file:
            file.read(1)


def test_tail_lease_list_and_admin(other, notes):
    events = EpisodicClient(other, "hived")
    first = run_blocking(events.append("s", "first", b"", {}, dedup_key=""))
    run_blocking(events.append("s", "second", b"", {}, dedup_key="", supersedes=[first.id]))
    tail = iterate_blocking(events.tail(after=0, timeout=30))
    assert next(tail).type == "second"
    run_blocking(events.append("t", "live", b"", {}, dedup_key=""))
    assert next(tail).type == "live"
    tail.close()

    with notes.lease("plan"):
        (handle,) = run_blocking(LeaseClient(other, "hived").list())
    assert handle.key == f"{PREFIX}lease/plan"
    listed = run_blocking(AdminClient(other).list_namespaces())
    assert {each.block for each in listed.namespaces} == set(mapping.BLOCKS)
