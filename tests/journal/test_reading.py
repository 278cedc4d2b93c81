"""Long transcripts: the first entry comes at once, and the cost follows what is asked for."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from threading import Timer

import pytest

from hived_memory import Event, RunMemory, UnavailableError, rpcs
from hived_memory.clients.connection import Connection
from hived_memory.testing import Hive

EVENTS = 100_000
RARE = [7, 50_001, 99_000]


@pytest.fixture(scope="module")
def long():
    """A reader of a transcript in packs of many sizes, whose payloads are their numbers."""
    rng, seq = random.Random(0), 0
    with Hive() as hive, RunMemory(hive.grant()) as memory:
        memory.resume()
        while seq < EVENTS:
            numbers = range(seq + 1, min(seq + rng.choice([1, 3, 500, 2500]), EVENTS) + 1)
            types = ["rare" if n in RARE else ("ask", "answer")[n % 2] for n in numbers]
            memory.commit(seq := numbers[-1], map(Event, types, numbers, strict=False))
            memory.log("noise").append(Event("e"))
        memory.flush()
        yield memory.transcript


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each page of events that is fetched."""
    sizes, page = [], Connection.page

    async def measured(connection, rpc, request):
        events = await page(connection, rpc, request)
        sizes.append(sum(each.ByteSize() for each in events) * (rpc is rpcs.EPISODIC_RANGE))
        return events

    monkeypatch.setattr(Connection, "page", measured)
    return sizes


@pytest.mark.parametrize("after", [0, 1, 777, 50_000, 99_700, 99_999])
def test_follow_starts_anywhere_without_reading_the_rest(long, fetched, after):
    with closing(long.follow(after=after)) as entries:
        assert next(entries).payload == after + 1
        assert sum(fetched) < 1_500_000  # Of about 8 MB.
        expected = list(range(after + 2, min(after + 3000, EVENTS) + 1))
        assert [entry.seq for entry in islice(entries, len(expected))] == expected


def test_a_rare_type_costs_what_it_finds(long, fetched):
    assert [entry.payload for entry in long.read(types="rare")] == RARE
    assert [entry.payload for entry in long.read(types="rare", after=7, last=5)] == RARE[1:]
    with closing(long.follow(types=["rare", "absent"])) as entries:
        assert [entry.payload for entry in islice(entries, 3)] == RARE
    assert sum(fetched) < 1_500_000
    assert [entry.seq for entry in long.read(types="ask", last=3)] == [99_996, 99_998, 100_000]


def test_waits_outlast_an_outage(hive, open_memory):
    run = hive.run(session="s")
    grant = hive.grant(run, shared={"session": "write"})
    reader = open_memory(grant, retry_for=0)
    mailbox = reader.shared("session").mailbox
    with ThreadPoolExecutor() as pool:
        with hive.outage():
            waits = [
                pool.submit(lambda: mailbox.read(wait=60)[0]),
                pool.submit(next, reader.transcript.follow()),
                pool.submit(next, reader.log("side").follow(types="e")),
            ]
            with pytest.raises(UnavailableError):
                mailbox.read(wait=0.2)
        with RunMemory(grant) as writer:
            writer.resume()
            writer.shared("session").mailbox.send(run.uid, "news")
            for stream in (writer.transcript, writer.log("side")):
                stream.append(Event("e", "news"))
        assert [wait.result(30).payload for wait in waits] == ["news"] * 3


def test_following_a_journal_ends_with_its_delete(hive):
    with RunMemory(hive.grant()) as memory:
        notes = memory.journal("notes")
        notes.resume()
        notes.commit("one", [Event("e")])
        entries = notes.transcript.follow()
        next(entries)
        (deleting := Timer(0.02, notes.delete)).start()
        assert list(entries) == []
        deleting.join()
