import secrets

from hived_memory import rpcs
from tests.contract.wire import fails, seconds, unstamped
from tests.support import wait_until

BLOCK = "kv"
MISMATCH = "FAILED_PRECONDITION: version mismatch"


def test_a_miss_is_an_empty_reply(wire):
    assert wire.get("k") == rpcs.KV_GET.reply()


def test_put_replaces_everything_but_the_creation_time(wire):
    first = wire.put("k", b"\0one", content_type="a/b", metadata={"x": "1"}, ttl=seconds(60))
    item = wire.get("k")
    assert (item.value, item.content_type, unstamped(item.metadata)) == (
        b"\0one",
        "a/b",
        {"x": "1"},
    )
    assert (first.version, item.version, item.expires_at.seconds) == (
        1,
        1,
        first.expires_at.seconds,
    )
    assert abs(item.expires_at.seconds - item.created_at.seconds - 60) <= 2

    second = wire.put("k", b"two", ttl=seconds(-1))
    later = wire.get("k")
    assert (later.value, later.content_type, unstamped(later.metadata)) == (b"two", "", {})
    assert (second.version, later.version, later.created_at) == (2, 2, item.created_at)
    assert not second.HasField("expires_at")
    assert not later.HasField("expires_at")


def test_if_version_guards_a_put(wire):
    assert fails(wire.put, "k", if_version=1) == MISMATCH
    assert wire.put("k", b"one", if_version=0).version == 1
    assert fails(wire.put, "k", if_version=0) == MISMATCH
    assert fails(wire.put, "k", if_version=2**64 - 1) == MISMATCH
    assert wire.get("k").value == b"one"
    assert wire.put("k", if_version=1).version == 2


def test_of_racing_swaps_exactly_one_wins(wire):
    wire.put("k")
    calls = [wire.open(rpcs.KV_PUT, key=wire.name("k"), value=b"x", if_version=1) for _ in range(8)]
    assert sorted(call.code().name for call in calls) == ["FAILED_PRECONDITION"] * 7 + ["OK"]
    assert wire.get("k").version == 2


def test_if_version_guards_a_delete_and_versions_then_start_again(wire):
    key = wire.name("k")
    assert not wire(rpcs.KV_DELETE, key=key).existed
    assert not wire(rpcs.KV_DELETE, key=key, if_version=0).existed
    assert wire.refusal(rpcs.KV_DELETE, key=key, if_version=1) == MISMATCH
    wire.put("k")
    wire.put("k")
    assert wire.refusal(rpcs.KV_DELETE, key=key, if_version=0) == MISMATCH
    assert wire(rpcs.KV_DELETE, key=key, if_version=2).existed
    assert wire.put("k").version == 1


def test_an_expired_key_is_absent(wire):
    wire.put("k")
    wire.put("k", ttl=seconds(0.02))
    wait_until(lambda: not wire.get("k").found)
    assert wire.scan() == []
    assert not wire(rpcs.KV_MULTI_GET, keys=[wire.name("k")]).items
    assert wire.put("k", if_version=0).version == 1


def test_multi_get_sorts_merges_and_leaves_out_misses(wire):
    for name in "aéZ":
        wire.put(name, name.encode())
    items = wire(rpcs.KV_MULTI_GET, keys=map(wire.name, "éa?Za")).items
    assert [(item.key, item.value.decode()) for item in items] == [(wire.name(n), n) for n in "Zaé"]
    assert not wire(rpcs.KV_MULTI_GET).items


def test_scan_goes_in_byte_order(wire):
    names = ["p/", "p/B", "p/a", "p/a/b", "p/é", "p/\uffff", "p/😀"]
    for name in ["p", "p0", *reversed(names)]:
        wire.put(name)
    assert wire.scan("p/") == names
    assert wire.scan("p/", limit=2, start_after=wire.name("p/B")) == names[2:4]
    assert wire.scan("p/", start_after=wire.name("a")) == names
    assert wire.scan("p/", start_after=wire.name("q")) == []


def test_scan_without_values_blanks_only_the_value(wire):
    wire.put("k", b"value", content_type="a/b", metadata={"x": "1"}, ttl=seconds(60))
    (whole,) = wire(rpcs.KV_SCAN, key_prefix=wire.name(), include_values=True)
    assert (whole.value, whole.version, whole.content_type) == (b"value", 1, "a/b")
    whole.ClearField("value")
    assert wire(rpcs.KV_SCAN, key_prefix=wire.name()) == [whole]


def test_only_postgres_reads_a_prefix_as_a_pattern(wire, driver):
    for name in ("a_c", "a/c", "a%c", "a--c", "a\\c", "ac", "A_c"):
        wire.put(name)
    found = [wire.scan(prefix) for prefix in ("a_c", "a%c", "a\\c")]
    if driver == "postgres":
        assert found == [
            ["a%c", "a/c", "a\\c", "a_c"],
            ["a%c", "a--c", "a/c", "a\\c", "a_c", "ac"],
            ["ac"],
        ]
    else:
        assert found == [["a_c"], ["a%c"], ["a\\c"]]


def test_only_postgres_refuses_empty_values_nul_and_long_keys(wire, driver):
    for name, value, metadata in (
        ("empty", b"", {}),
        ("nul\0key", b"v", {}),
        ("nul-metadata", b"v", {"x": "\0"}),
        (secrets.token_urlsafe(2400), b"v", {}),
    ):
        if driver == "postgres":
            assert fails(wire.put, name, value, metadata=metadata).startswith("INTERNAL: put: ")
        else:
            wire.put(name, value, metadata=metadata)
            item = wire.get(name)
            assert (item.found, item.value, unstamped(item.metadata)) == (True, value, metadata)
    assert wire.put("long but compressible " * 200).version == 1
    if driver == "postgres":
        assert fails(wire.get, "nul\0key").startswith("INTERNAL: get: ")
    else:
        assert wire.scan("nul\0") == ["nul\0key"]
