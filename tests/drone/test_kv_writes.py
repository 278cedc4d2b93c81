"""Creating a key, keeping its expiry, and what its value is stored as."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import ConfigError, ConflictError, PermissionDeniedError, RunMemory
from tests.clients.test_connections import grant, stub
from tests.support import plain_kv, stored_keys

on_postgres = pytest.mark.parametrize("hive", ["postgres"], indirect=True)


@on_postgres
def test_of_racing_creates_one_wins_and_its_value_stays(hive, open_memory):
    run, start = hive.run(), threading.Barrier(3)
    grants = hive.grant(run), hive.grant(run, blocks=["kv"]), hive.grant(run, blocks=["kv"])
    racers = [open_memory(each) for each in grants]

    def create(racer, key):
        start.wait()
        try:
            return racers[racer].kv.put(key, racer, if_version=0) and [racer]
        except ConflictError:
            return []

    with ThreadPoolExecutor() as pool:
        for key, has_expired in [("a_%", False), ("b", False), ("c", True), ("d", True)]:
            if has_expired:
                racers[0].kv.put(key, "expired", ttl=1)
                hive.clock.advance(2)
            winners = [n for won in pool.map(create, range(3), [key] * 3) for n in won]
            item = racers[0].kv.get(key)
            assert (winners, item.version) == ([item.value], 1)
    assert len(stored_keys(hive, run)) == 4


@on_postgres
@pytest.mark.parametrize("write", [1, 2, 3])
def test_a_create_survives_any_lost_reply(hive, write):
    with RunMemory(hive.grant()) as memory:
        fault = hive.faults.lose_reply(write)
        assert memory.kv.put("k", b"v", if_version=0) == 1
        assert fault.struck.is_set()


def test_a_creator_that_died_is_invisible_and_holds_the_key_only_briefly(hive):
    run = hive.run()
    hive.faults.die(2)
    with RunMemory(hive.grant(run)) as dying, pytest.raises(PermissionDeniedError):
        dying.kv.put("k", b"first", if_version=0)
    with RunMemory(hive.grant(run, attempt=2)) as memory:
        assert memory.kv.list() == []
        hive.clock.advance(6)
        assert memory.kv.put("k", b"second", if_version=0) == 1


def test_a_create_that_cannot_see_its_rivals_is_refused():
    rule = {"name": "no-scans", "effect": "deny", "match": {"op": ["kv.scan"]}}
    with stub(policy={"rules": [rule]}) as server, RunMemory(grant(server.endpoint)) as memory:
        with pytest.raises(PermissionDeniedError):
            memory.kv.put("k", b"v", if_version=0)
        assert memory.kv.get("k") is None


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_an_update_keeps_the_expiry_whatever_the_drones_clock_says(hive, skew):
    hive.clock.advance(skew)
    with RunMemory(hive.grant()) as memory:
        memory.kv.put("k", 0, ttl=60)
        expiry = memory.kv.get("k").expires_at
        hive.clock.advance(30)
        started = time.monotonic()
        memory.kv.update("k", lambda n: n + 1)
        took = time.monotonic() - started
        (item,) = memory.kv.list()
        assert item.value == 1
        assert -0.01 < (item.expires_at - expiry).total_seconds() < took + 0.01


def test_values_come_back_as_they_went_in(hive, open_memory):
    values = {"a": {"steps": [3, None]}, "b": "text", "c": b'"text"', "d": None, "e": "", "f": 0}
    memory = open_memory(hive.grant())
    for key, value in values.items():
        memory.kv.put(key, value)
    assert {item.key: item.value for item in memory.kv.list()} == values
    assert memory.kv.update("a", lambda value: value["steps"]).value == [3, None]
    assert memory.kv.update("b", lambda value: memoryview(b"1")).value == b"1"


def test_the_stamp_says_how_to_read_a_value(hive):
    run = hive.run()
    for key, stamp in ("old", None), ("json", "json"), ("new", "cbor"):
        metadata = {"hived-encoding": stamp} if stamp else {}
        plain_kv(hive, run, "put", f"run/{run.uid}/kv/{key}", b"[1]", metadata)
    with RunMemory(hive.grant(run)) as memory:
        assert [memory.kv.get(key).value for key in ("old", "json")] == [b"[1]", [1]]
        with pytest.raises(ConfigError, match="upgrade") as failure:
            memory.kv.list()
    assert failure.value.key == "new"
