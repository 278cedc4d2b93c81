from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from hived_memory import Event, InvalidInputError, TokenError, UsageError


@pytest.fixture
def memory(memory):
    memory.resume()
    return memory


def test_entries_read_the_same_before_and_after_shipping(memory):
    memory.transcript.append(Event("ask", {"text": "line\u2028two\0"}, role="user", id="q 1"))
    memory.commit("s", [Event("raw", b"123"), Event("empty")])
    before = memory.transcript.read()
    memory.flush()

    assert memory.transcript.read() == before
    assert [(e.seq, e.step, e.type, e.role, e.payload, e.id) for e in before] == [
        (1, 0, "ask", "user", {"text": "line\u2028two\0"}, "q 1"),
        (2, 1, "raw", "", b"123", None),
        (3, 1, "empty", "", None, None),
    ]
    assert {e.author for e in before} == {(memory.run.agent, memory.run.uid)}
    assert abs(before[0].time - datetime.now(UTC)) < timedelta(minutes=1)


def test_selecting_entries(memory):
    for n in range(1, 21):
        memory.transcript.append(Event("even" if n % 2 == 0 else "odd", n))
        if n == 15:
            memory.flush()

    def read(**selection):
        return [entry.payload for entry in memory.transcript.read(**selection)]

    assert read(after=12) == list(range(13, 21))
    assert read(last=7) == list(range(14, 21))
    assert read(last=99) == list(range(1, 21))
    assert read(last=4, types=["odd"]) == read(after=11, types="odd") == [13, 15, 17, 19]
    assert read(last=0) == read(after=20) == read(after=99) == read(types=[]) == []
    with pytest.raises(InvalidInputError, match="last="):
        read(last=-1)


def test_follow_goes_on_across_attempts(hive, open_memory):
    run = hive.run()
    entries = open_memory(hive.grant(run, access="read")).transcript.follow(after=1)
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(lambda: [entry.payload for entry in islice(entries, 5)])
        for attempt in (1, 2):
            memory = open_memory(hive.grant(run, attempt=attempt))
            memory.resume()
            for n in range(3):
                memory.commit(n, [Event("e", [attempt, n])])
        assert seen.result(30) == [[1, 1], [1, 2], [2, 0], [2, 1], [2, 2]]


def test_threads_share_a_handle(memory):
    def write(thread):
        for n in range(8):
            memory.commit([thread, n], [Event("e", [thread, n])])

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(4)))

    entries = memory.transcript.read()
    assert [entry.step for entry in entries] == list(range(1, 33))
    assert len({tuple(entry.payload) for entry in entries}) == 32
    assert memory.checkpoints.load(17).state == entries[16].payload


def test_a_run_outlasts_many_tokens_by_renewing(hive, open_memory):
    run = hive.run()
    memory = open_memory(hive.grant(run), renew=lambda: hive.grant(run))
    memory.resume()
    for n in range(5):
        hive.clock.advance(3600)
        memory.commit(n, [Event("e", n)])
    hive.clock.advance(3600)
    memory.artifacts.put("a", b"upload")
    hive.clock.advance(3600)
    assert [entry.payload for entry in memory.transcript.read()] == list(range(5))


def test_an_expired_token_asks_for_a_refresh(hive, memory):
    hive.clock.advance(3600)
    for nothing_new in ("", None):
        memory.refresh(nothing_new)
    with pytest.raises(TokenError, match=r"expired.*refresh\(\)"):
        memory.kv.get("k")
    for other in (hive.grant(), hive.grant(memory.run, attempt=2)):
        with pytest.raises(InvalidInputError, match="another Run, attempt"):
            memory.refresh(other.token)
    memory.refresh(hive.grant(memory.run).token + "\n")
    assert memory.commit("on")


def test_a_closed_handle_says_so(memory):
    memory.close()
    memory.close()
    for call in (lambda: memory.commit(1), memory.transcript.read, memory.resume, memory.flush):
        with pytest.raises(UsageError, match="closed"):
            call()
