"""The quirks that the contract leaves out: they race, need a restart, or would hurt neighbours."""

import json
import secrets

import grpc
import pytest

from hived_memory import rpcs
from hived_memory.server.stub.quirks import memory
from tests.contract.wire import DIMENSIONS, PROFILES, fails, seconds, status

POSTGRES = FS = "postgres+fs"
S3 = "postgres+s3"


def race(wire, rpc, requests):
    """The replies to the calls that succeed, of those sent at once."""
    calls = [wire.open(rpc, **fields) for fields in requests]
    return [call.result() if call.code() is grpc.StatusCode.OK else None for call in calls]


def racing_creates(wire, name):
    puts = [{"key": wire.name(name), "value": value, "if_version": 0} for value in (b"a", b"b")]
    return [reply and reply.version for reply in race(wire, rpcs.KV_PUT, puts)]


def test_on_postgres_two_creates_both_succeed_and_the_later_stays(stubs):
    wire = stubs.start(POSTGRES)
    # A busy machine can keep two calls from overlapping, so there are several tries.
    name, versions = next(
        (name, versions) for name in "abcdefghij" if all(versions := racing_creates(wire, name))
    )
    assert sorted(versions) == [1, 2]
    assert wire.get(name).value == (b"a", b"b")[versions.index(2)]

    def upserts(name):
        replies = race(
            wire, rpcs.SEMANTIC_UPSERT, [{"records": [wire.record(name, if_version=0)]}] * 2
        )
        return {reply and reply.versions[0] for reply in replies}

    assert {1, 2} in map(upserts, "abcdefghij")


@pytest.mark.parametrize("profile", [None, "memory"])
def test_elsewhere_one_create_wins(stubs, profile):
    wire = stubs.start(profile)
    assert all(set(racing_creates(wire, name)) == {1, None} for name in "abcdefghij")


def write_everywhere(wire):
    wire.put("k")
    wire.append()
    wire.upsert(wire.record("r"))
    wire.upload("a", b"x")
    wire.acquire("l")


def found_anywhere(wire):
    leases = wire(rpcs.LEASE_LIST).leases
    return [
        len(found) for found in (wire.scan(), wire.range(), wire.find(), wire.listing(), leases)
    ]


@pytest.mark.parametrize("profile", [None, *PROFILES])
@pytest.mark.parametrize("settings", [{}, {"tenant_isolation": True}], ids=["unset", "set"])
def test_as_mindd_tenants_are_pooled_unless_the_config_says_otherwise(stubs, profile, settings):
    write_everywhere(stubs.start(profile, **settings))
    is_pooled = profile is not None and not settings
    assert found_anywhere(stubs.caller("acme")) == [1] * 5
    assert found_anywhere(stubs.caller("other")) == [int(is_pooled)] * 5


@pytest.mark.parametrize("profile", [None, *PROFILES])
def test_only_the_memory_driver_forgets_on_restart(stubs, tmp_path, caplog, profile):
    write_everywhere(stubs.start(profile, data=tmp_path / "data"))
    stubs.close()
    wire = stubs.start(profile, data=tmp_path / "data")
    kept = int(profile != "memory")
    assert found_anywhere(wire) == [kept] * 5
    assert (wire.put("k").version, wire.append().cursor) == (kept + 1, kept + 1)
    assert ("stays out of the data file" in caplog.text) == (not kept)


def test_capacity_evicts_the_coldest_keys(stubs):
    access = {"capacity": 3, "track": True, "heat_half_life_seconds": 10}
    wire = stubs.start("memory", extras={"kv": {"access": access}})
    for name in "abc":
        wire.put(name)
    for name in "aaab":
        wire.get(name)
    wire.put("d")
    assert wire.scan() == ["a", "b", "d"]
    stubs.clock.now += 60
    wire(rpcs.KV_MULTI_GET, keys=[wire.name("b"), wire.name("d")])
    wire.put("e")
    assert wire.scan() == ["b", "d", "e"]


@pytest.mark.parametrize(
    ("profile", "apart", "left"),
    [
        ("memory", False, "ac"),
        ("memory", True, "abc"),
        (POSTGRES, False, "abc"),
        (None, False, "abc"),
    ],
)
def test_capacity_needs_the_memory_driver_and_pooled_tenants(stubs, profile, apart, left):
    wire = stubs.start(profile, extras={"kv": {"access": {"capacity": 2}}}, tenant_isolation=apart)
    for name in "cba":
        wire.put(name)
    assert wire.scan() == list(left)


def test_a_read_slides_a_ttl_even_to_shorten_it(stubs):
    wire = stubs.start("memory", extras={"kv": {"access": {"slide_ttl_seconds": 5}}})
    wire.put("slides", ttl=seconds(100))
    wire.put("stays")
    assert wire.get("slides").expires_at.seconds == stubs.clock.now + 5
    assert wire.get("stays").found
    stubs.clock.now += 5
    assert wire.scan() == ["stays"]


@pytest.mark.parametrize("profile", [None, "memory", POSTGRES])
def test_only_the_memory_driver_drops_a_slow_tail_reader(stubs, monkeypatch, profile):
    monkeypatch.setattr(memory, "_TAIL_BUFFER", 16)
    wire = stubs.start(profile, small_window=True)
    for _ in range(8):  # More than gRPC buffers, so the stub is held up in the replay.
        wire.append(payload=bytes(200_000))
    tail = wire.open(rpcs.EPISODIC_TAIL, include_historical=True)
    cursors = [next(tail).cursor]
    last = [wire.append().cursor for _ in range(20)][-1]
    ending = None
    try:
        while cursors[-1] < last:
            cursors.append(next(tail).cursor)
    except grpc.RpcError as error:
        ending = status(error)
    tail.cancel()
    if profile == "memory":
        assert ending == "INTERNAL: tail: episodic/memory: subscriber lagged and was detached"
        assert cursors == list(range(1, 8 + 16 + 1))
    else:
        assert cursors == list(range(1, last + 1))


def test_on_postgres_a_tail_from_past_the_head_is_silent_until_then(stubs):
    wire = stubs.start(POSTGRES)
    tail = wire.open(rpcs.EPISODIC_TAIL, after_cursor=2, include_historical=True)
    events = [wire.append() for _ in range(3)]
    assert next(tail) == events[2]
    tail.cancel()


@pytest.mark.parametrize("profile", [None, "memory", POSTGRES])
def test_on_postgres_a_neighbours_records_crowd_ours_out(stubs, profile):
    ours, theirs = stubs.start(profile, tenant_isolation=True), stubs.caller("other")
    query, close = [1] * DIMENSIONS, [2] + [1] * (DIMENSIONS - 1)
    ours.upsert(ours.record("ours", vector=close))
    theirs.upsert(*(theirs.record(str(n), vector=query) for n in range(39)))
    assert len(ours.search(query_vector=query)) == 1
    theirs.upsert(*(theirs.record(str(n), vector=query) for n in range(39, 45)))
    found = [len(wire.search(query_vector=query, top_k=50)) for wire in (ours, theirs)]
    assert found == ([0, 40] if profile == POSTGRES else [1, 45])
    assert ours.find() == ["ours"]


@pytest.mark.parametrize(("profile", "affected"), [("memory", 2), (POSTGRES, 1)])
def test_on_postgres_an_empty_expire_filter_selects_only_bare_records(stubs, profile, affected):
    wire = stubs.start(profile)
    wire.upsert(wire.record("marked"), {"id": "bare", "content": "text"})
    reply = wire(rpcs.SEMANTIC_EXPIRE, action="EXPIRE_ACTION_HARD_DELETE", max_rows=9)
    assert reply.affected == affected


def test_on_postgres_a_long_lease_key_or_record_id_fails(stubs):
    wire, name = stubs.start(POSTGRES), secrets.token_hex(1500)
    assert fails(wire.acquire, name).startswith("INTERNAL: acquire: postgres: index row size")
    assert fails(wire.upsert, wire.record(name)).startswith("INTERNAL: upsert: ")
    assert wire.acquire(name[:2500]).holder_id


def test_on_fs_json_ids_damage_their_neighbours(stubs):
    wire = stubs.start(FS)
    wire.upload("a", b"a")
    wire.upload("a.json", b"not JSON")
    assert fails(wire.stat, "a").startswith("INTERNAL: stat: ")
    assert fails(wire.download, "a").startswith("INTERNAL: open: ")
    assert wire.listing() == ["a.json"]

    wire.upload("a.json.tmp", b"temporary")
    wire.upload("a", b"again")
    assert wire.download("a") == b"again"
    assert json.loads(wire.download("a.json"))["id"] == wire.file("a")
    assert fails(wire.download, "a.json.tmp").startswith("NOT_FOUND")


def test_on_fs_a_json_object_plants_a_phantom(stubs):
    wire = stubs.start(FS)
    wire.upload("a.json", json.dumps({"ID": "planted", "Size": 7}).encode())
    assert wire.stat("a").meta.size == 7
    assert fails(wire.download, "a").startswith("NOT_FOUND")
    assert [meta.id for meta in wire(rpcs.ARTIFACT_LIST)] == ["planted", wire.file("a.json")]


@pytest.mark.parametrize("profile", PROFILES)
def test_only_on_fs_does_an_id_with_two_dots_leave_its_tenant(stubs, profile):
    wire = stubs.start(profile, tenant_isolation=True)
    wire(rpcs.ARTIFACT_PUT, wire.upload_messages("..x", [b"secret"]))
    assert stubs.caller("other")(rpcs.ARTIFACT_STAT, id="..x").found == (profile == FS)
    assert wire.refusal(rpcs.ARTIFACT_STAT, id="..") == (
        'INVALID_ARGUMENT: artifact: id ".." is not a valid artifact id'
    )


@pytest.mark.parametrize("profile", [None, *PROFILES])
def test_what_becomes_of_an_upload_with_a_bad_id(stubs, profile):
    wire = stubs.start(profile)
    if profile == "memory":
        wire.upload("a/b", b"x")
    else:
        start = "INTERNAL: put: " if profile else "INVALID_ARGUMENT: "
        assert fails(wire.upload, "a/b", b"x").startswith(f"{start}artifact: id must match")
    assert wire.listing() == (["a/b"] if profile == "memory" else [])


@pytest.mark.parametrize("profile", [FS, S3])
@pytest.mark.parametrize("tenant", ["a/b", ""])
def test_on_fs_and_s3_a_bad_tenant_fails_every_call(stubs, profile, tenant):
    wire = stubs.start(profile, tenant_isolation=True)
    wire.token = wire.mint(tenant=tenant)
    found = [
        fails(wire.upload, "a"),
        fails(wire.download, "a"),
        fails(wire.stat, "a"),
        wire.refusal(rpcs.ARTIFACT_DELETE, id="a"),
        fails(wire.listing),
    ]
    assert [text.partition(": artifact: tenant")[0] for text in found] == [
        f"INTERNAL: {step}" for step in ("put", "open", "stat", "delete", "list")
    ]


def test_on_s3_metadata_is_small_ascii_and_lower_case(stubs):
    wire = stubs.start(S3)
    wire.upload("a", b"x", metadata={"Owner": "forged", "owner": "true", "name": "é"})
    assert wire.stat("a").meta.metadata == {"owner": "forged", "name": "=?UTF-8?B?w6k=?="}
    assert wire.listing(filter={"Owner": "forged"}) == []
    assert wire.listing(filter={"owner": "forged"}) == ["a"]
    assert fails(wire.upload, "a", metadata={"k": "x" * 2048}).startswith("INTERNAL: put: ")
    assert wire.download("a") == b"x"


@pytest.mark.parametrize(
    ("profile", "apart", "counts"),
    [
        (None, True, [1, 1, 2, 1, 1]),  # With the fence.
        ("memory", False, [1, 1, 1, 1, 1]),
        ("memory", True, [1, 1, 0, 1, 1]),
        (S3, False, [None, None, None, None, 1]),
    ],
)
def test_admin_counts_what_the_driver_can(stubs, profile, apart, counts):
    wire = stubs.start(profile, tenant_isolation=apart)
    write_everywhere(wire)
    listed = wire(rpcs.ADMIN_LIST_NAMESPACES).namespaces
    assert [each.item_count if each.has_count else None for each in listed] == counts
