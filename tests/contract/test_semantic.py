import math
import random
import re
import struct
from hashlib import sha256

import pytest

from hived_memory import rpcs
from tests.contract.wire import UUID4, fails, unstamped

BLOCK = "semantic"
MISMATCH = "FAILED_PRECONDITION: version mismatch"
DENSE, HYBRID = "SEARCH_MODE_DENSE", "SEARCH_MODE_HYBRID"


@pytest.fixture
def near(wire, info):
    """Vectors at a given cosine to a direction of our own, where nobody else's records are."""
    generator = random.Random(wire.name())
    own = [generator.choice((-1, 1)) for _ in range(info.embedder.dimensions)]
    across = [own[1], -own[0]] + [0] * (len(own) - 2)

    def vector(cosine, length=1):
        along, aside = cosine / math.hypot(*own), math.sqrt(1 - cosine**2) / math.hypot(*across)
        return [length * (along * a + aside * b) for a, b in zip(own, across, strict=True)]

    return vector


def predicate(op, *values, key="n"):
    return {"key": key, "op": f"PREDICATE_OP_{op}", "values": values}


def only(wire, **fields):
    (hit,) = wire.search("text", mode="SEARCH_MODE_SPARSE", **fields)
    return hit.record


def test_a_hit_carries_payload_and_vector_only_on_request(wire, near):
    wire.upsert(
        wire.record("a", metadata={"x": "1"}, payload=b"p", vector=near(1), source="s", version=9)
    )
    record = only(wire)
    assert (record.content, record.source, record.version) == ("text", "s", 1)
    assert (unstamped(record.metadata), record.payload, record.vector) == ({"x": "1"}, b"", [])
    assert abs(record.valid_from.seconds - wire.now) < 300
    assert abs(record.created_at.seconds - wire.now) < 300
    whole = {"include_payload": True, "include_vector": True}
    record = only(wire, **whole)
    assert (record.payload, record.vector) == (b"p", pytest.approx(near(1), abs=1e-6))
    assert only(wire, ids_only=True, **whole) == type(record)(id=wire.name("a"))


def test_upsert_replaces_a_record_whole(wire, driver):
    wire.upsert(wire.record("a", metadata={"x": "1"}))
    first = only(wire)
    wire(rpcs.SEMANTIC_DELETE, id=first.id)
    reply = wire.upsert(wire.record("b", "other"), wire.record("a", metadata={"y": "2"}))
    assert (reply.ids, reply.versions) == ([wire.name("b"), first.id], [1, 2])
    second = only(wire)
    assert unstamped(second.metadata) == {"y": "2"}
    assert (second.created_at == first.created_at) == (driver != "memory")
    assert not wire.upsert().ids


def test_mindd_itself_names_a_record_that_has_no_id(wire, server):
    record = wire.record("") | {"id": ""}
    if server.confines:
        assert fails(wire.upsert, record).startswith(("PERMISSION_DENIED", "INVALID_ARGUMENT"))
    else:
        assert re.fullmatch(UUID4, wire.upsert(record).ids[0])


def test_one_wrong_version_fails_the_whole_batch(wire):
    wire.upsert(wire.record("a", if_version=0))
    assert fails(wire.upsert, wire.record("b"), wire.record("a", if_version=0)) == MISMATCH
    assert wire.find() == ["a"]
    assert wire.upsert(wire.record("a", if_version=1)).versions == [2]


def test_only_memory_judges_versions_before_the_batch(wire, driver):
    batch = wire.record("a"), wire.record("a", if_version=1)
    if driver == "memory":
        assert fails(wire.upsert, *batch) == MISMATCH
    else:
        assert wire.upsert(*batch).versions == [1, 2]


def test_bad_records_and_queries_are_named(wire, info):
    size = info.embedder.dimensions
    long = [1] * (size + 1)
    found = [
        fails(wire.upsert, wire.record("a"), wire.record("b", vector=long)),
        fails(wire.upsert, wire.record("a", "")),
        fails(wire.find, ""),
        fails(wire.find, "", HYBRID),
        fails(wire.find, "text", HYBRID, query_vector=long),
        fails(wire.search, "text", query_vector=long),
        fails(wire.search),
        fails(wire.search, query_vector=long),
        fails(wire.find, predicates=[predicate("EQ", "1", key="")]),
        fails(wire.find, predicates=[predicate("EQ", "1", "2")]),
        fails(wire.find, predicates=[predicate("IN")]),
        fails(wire.find, predicates=[predicate("UNSPECIFIED", "1")]),
        fails(wire.find, predicates=[predicate("GT", "one")]),
    ]
    assert [status.removeprefix("INVALID_ARGUMENT: ") for status in found] == [
        f"records[1].vector dim {size + 1} != namespace dim {size}",
        "records[0]: at least one of content or vector required",
        "query_text is required for sparse search",
        "query_text is required for hybrid search",
        "query_vector is not supported with hybrid search; use query_text",
        "set query_text OR query_vector, not both",
        "query_text or query_vector required",
        f"query vector dim {size + 1} != namespace dim {size}",
        "predicate: empty key",
        'predicate "n": op requires exactly one value, got 2',
        'predicate "n": IN requires at least one value',
        'predicate "n": unspecified or unknown op',
        'predicate "n": value "one" is not numeric',
    ]


def test_dense_search_ranks_by_cosine(wire, near, driver):
    cosines = {"c": 0.99, "a": 0.97, "b": 0.95}
    wire.upsert(*(wire.record(name, vector=near(cosines[name], length=3)) for name in "abc"))
    hits = wire.search(query_vector=near(1, length=2), include_vector=True)
    assert [hit.score for hit in hits] == pytest.approx(list(cosines.values()), abs=1e-4)
    assert math.hypot(*hits[0].record.vector) == pytest.approx(1 if driver == "memory" else 3)
    assert wire.find("", DENSE, query_vector=near(1), top_k=2) == ["c", "a"]


def test_the_fake_embedder_hashes_lower_case_text(wire, info):
    if info.embedder.provider != "fake":
        pytest.skip("the namespace has a real embedder, or none")
    wire.upsert(wire.record("a", f"Text {wire.name()}"))
    (hit,) = wire.search(f"TEXT {wire.name()}", include_vector=True)
    assert hit.score == pytest.approx(1, abs=1e-5)
    numbers = struct.unpack("<2I", sha256(f"text {wire.name()}".encode()).digest()[:8])
    first, second = (2 * number / (2**32 - 1) - 1 for number in numbers)
    assert hit.record.vector[0] * second == pytest.approx(hit.record.vector[1] * first, abs=1e-5)


def test_top_k_is_ten_by_default_and_ties_go_by_id(wire):
    names = [f"{n:02}" for n in range(12)]
    wire.upsert(*map(wire.record, reversed(names)))
    assert wire.find() == names[:10]
    assert wire.find(top_k=11) == names[:11]


def test_sparse_search_needs_any_word_but_on_postgres_all(wire, driver):
    texts = {"a": "Red fox", "b": "The fox is red, and quick!", "c": "quick hen", "d": "foxes"}
    wire.upsert(*(wire.record(name, text) for name, text in texts.items()))
    assert sorted(wire.find("FOX")) == (["a", "b", "d"] if driver == "sqlite" else ["a", "b"])
    if driver == "sqlite":
        assert sorted(wire.find('"quick -fox')) == ["a", "b", "c", "d"]
    elif driver == "postgres":
        assert wire.find("quick fox") == ["b"]
        assert wire.find('"red fox"') == wire.find("fox -quick") == ["a"]
        assert sorted(wire.find("red quick or hen")) == ["b", "c"]
    else:
        hits = wire.search("quick fox fox", mode="SEARCH_MODE_SPARSE")
        assert [(hit.record.id[-1], hit.score) for hit in hits] == [("b", 2), ("a", 1), ("c", 1)]


def test_hybrid_search_adds_reciprocal_ranks(wire, driver):
    if driver == "sqlite":
        pytest.skip("the default stub has no embedder, and so one lane")
    text = f"otter {wire.scope.mark[-16:]}"
    wire.upsert(wire.record("a", text), wire.record("b", "heron"))
    hits = wire.search(text, mode=HYBRID)
    assert (hits[0].record.id, hits[0].score) == (wire.name("a"), pytest.approx(2 / 61))
    assert wire.find(text, HYBRID, rerank_candidate_k=1) == ["a"]


def test_filters_and_predicates_must_all_hold(wire, driver):
    values = {"a": "9", "b": "10", "c": "ten", "e": "1e3"}
    wire.upsert(wire.record("d"), *(wire.record(k, metadata={"n": v}) for k, v in values.items()))

    def find(*predicates, **fields):
        return "".join(wire.find(predicates=predicates, **fields))

    assert find(filter={"n": "9"}) == find(predicate("EQ", "9")) == "a"
    assert find(predicate("NEQ", "9")) == "bce"
    assert find(predicate("IN", "9", "ten")) == "ac"
    assert find(predicate("LT", "10")) == "a"
    assert find(predicate("GTE", "9"), predicate("LTE", "10")) == "ab"
    assert find(predicate("GT", "9")) == ("b" if driver == "postgres" else "be")
    assert find(predicate("GT", "9"), filter={"n": "9"}) == ""
    assert find(filter={"n": ""}) == ("d" if driver == "memory" else "")


def test_creation_bounds_are_exclusive(wire):
    for name in "abc":
        wire.upsert(wire.record(name))
    a, _, c = (hit.record.created_at for hit in wire.search("text", mode="SEARCH_MODE_SPARSE"))
    assert wire.find(created_after=a, created_before=c) == ["b"]


def test_superseding_ends_validity_where_the_successor_begins(wire):
    def at(second):
        return {"seconds": second}

    wire.upsert(
        wire.record("old", valid_from=at(100)),
        wire.record("short", valid_from=at(100), valid_to=at(150)),
    )
    replaced = map(wire.name, ("old", "short", "new", "unknown"))
    wire.upsert(wire.record("new", valid_from=at(200), supersedes=list(replaced)))
    assert wire.find() == wire.find(as_of=at(200)) == ["new"]
    assert wire.find(as_of=at(150)) == ["old"]
    assert wire.find(as_of=at(100)) == ["old", "short"]
    assert wire.find(as_of=at(99)) == []
    assert wire.find(include_invalidated=True) == ["new", "old", "short"]


def test_a_tombstone_keeps_its_version_until_a_hard_delete(wire):
    def delete(**fields):
        return wire(rpcs.SEMANTIC_DELETE, id=wire.name("a"), **fields).existed

    assert not delete()
    wire.upsert(wire.record("a", valid_from={"seconds": 100}))
    assert [delete(), delete()] == [True, False]
    assert wire.find(as_of={"seconds": 200}) == []
    assert only(wire, include_invalidated=True).HasField("deleted_at")
    assert fails(wire.upsert, wire.record("a", if_version=0)) == MISMATCH
    assert [delete(hard=True), delete(hard=True)] == [True, False]
    assert wire.upsert(wire.record("a", if_version=0)).versions == [1]


@pytest.mark.parametrize("action", ["INVALIDATE", "SOFT_DELETE", "HARD_DELETE"])
def test_expire_can_be_repeated_until_nothing_is_left(wire, action):
    wire.upsert(wire.record("kept"), *(wire.record(name, metadata={"x": "1"}) for name in "abc"))
    fields = {"filter": wire.mark | {"x": "1"}, "action": f"EXPIRE_ACTION_{action}", "max_rows": 2}
    assert [wire(rpcs.SEMANTIC_EXPIRE, **fields).affected for _ in range(3)] == [2, 1, 0]
    assert wire.find() == ["kept"]
    assert len(wire.find(include_invalidated=True)) == (1 if action == "HARD_DELETE" else 4)


def test_only_postgres_refuses_nul_and_nan(wire, near, driver):
    for record in (wire.record("a", "a\0b"), wire.record("b", vector=[math.nan, *near(1)[1:]])):
        if driver == "postgres":
            assert fails(wire.upsert, record).startswith("INTERNAL: upsert: ")
        else:
            assert wire.upsert(record).versions == [1]
