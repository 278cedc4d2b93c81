"""A log has each id once, however the events that bear it were grouped."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from hived_memory import Event, RunMemory
from tests.support import stored_events


def events(numbers):
    return [Event(("even", "odd")[n % 2], (n,), id=str(n)) for n in numbers]


def numbers(entries):
    return [entry.payload[0] for entry in entries]


def test_many_ids_travel_together_and_are_not_stored_again(hive, open_memory):
    grant = hive.grant()
    for sent in (range(500), range(500), range(400, 600)):
        open_memory(grant).log("tools").append(*events(sent))
    assert len(stored_events(hive, grant.run, session="log/tools")) == 2
    entries = open_memory(grant).log("tools").read()
    assert [(e.payload[0], e.id) for e in entries] == [(n, str(n)) for n in range(600)]


@pytest.mark.parametrize("seed", range(3))
def test_any_reader_sees_the_first_of_each_id(hive, seed):
    rng, grant, expected = random.Random(seed), hive.grant(), {}
    with RunMemory(grant) as first, RunMemory(grant) as second:
        for _ in range(15):
            sent = rng.choices(range(150), k=rng.choice([1, 2, 20, 40]))
            rng.choice([first, second]).log("tools").append(*events(sent))
            expected |= dict.fromkeys(sent)
        entries = first.log("tools").read()
    assert numbers(entries) == [*expected]
    for skip in rng.sample(range(len(entries) - 1), 3):
        after, rest = entries[skip].seq, entries[skip + 1 :]
        with RunMemory(grant) as reader, closing(reader.log("tools").follow(after=after)) as later:
            assert reader.log("tools").read(last=len(rest)) == rest
            assert [*islice(later, len(rest))] == rest
            odd = reader.log("tools").read(after=after, types="odd")
            assert odd == [entry for entry in rest if entry.type == "odd"]


def test_packs_that_race(hive):
    grant, fault = hive.grant(), hive.faults.pause(1)
    with RunMemory(grant) as first, RunMemory(grant) as second, ThreadPoolExecutor() as pool:
        slow = pool.submit(first.log("tools").append, *events(range(40)))
        fault.struck.wait()
        second.log("tools").append(*events(range(20)))
        fault.release()
        slow.result()
        assert numbers(second.log("tools").read(last=30)) == list(range(10, 40))
