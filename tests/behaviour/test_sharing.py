from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from hived_memory import Event, InvalidInputError, LimitError, PermissionDeniedError


def test_memory_is_private_unless_shared(hive, open_memory):
    mine, sibling = (open_memory(hive.grant(hive.run(session="s"))) for _ in range(2))
    mine.kv.put("k", b"v")
    mine.log("l").append(Event("e"))
    mine.knowledge.add("secret")
    mine.artifacts.put("a", b"v")

    assert sibling.kv.list() == sibling.log("l").read() == sibling.artifacts.list() == []
    assert sibling.knowledge.search("secret") == []
    with pytest.raises(PermissionDeniedError, match=r"does not share 'session'"):
        sibling.shared("session")


def test_colonies_share_nothing(hive, open_memory):
    ours, theirs = (
        open_memory(hive.grant(hive.run(colony=colony), shared={"colony/x": "write"}))
        for colony in ("one", "two")
    )
    ours.shared("colony/x").kv.put("k", b"v")
    assert theirs.shared("colony/x").kv.list() == []


def test_shared_records_keep_their_author(team):
    (writer, run), (reader, _) = team("Zoë / planner"), team("critic", "read")
    writer.kv.put("k", b"v")
    writer.log("l").append(Event("e"))
    writer.knowledge.add("text")
    writer.artifacts.put("a", b"v")

    records = [
        reader.kv.get("k"),
        *reader.log("l").read(),
        *reader.knowledge.search("text"),
        reader.artifacts.stat("a"),
    ]
    assert [record.author for record in records] == [("Zoë / planner", run.uid)] * 4


def test_a_read_only_scope_refuses_writes(team):
    reader, run = team(access="read")
    for write in (
        lambda: reader.kv.put("k", b"v"),
        lambda: reader.log("l").append(Event("e")),
        lambda: reader.knowledge.delete("id"),
        lambda: reader.artifacts.delete("a"),
        lambda: reader.lease("l").acquire(),
        lambda: reader.mailbox.send(run.uid, "hi"),
    ):
        with pytest.raises(PermissionDeniedError, match="read-only"):
            write()


def test_mailbox(team):
    (alice, first), (bob, second), (carol, third) = team("a"), team("b"), team("c")
    assert bob.mailbox.read(wait=0.02) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.mailbox.read, wait=30)
        alice.mailbox.send(second.uid, {"do": "this"}, id="1")
        (message,) = waiting.result()
    alice.mailbox.send(second.uid, {"do": "this"}, id="1")
    carol.mailbox.send(second.uid, b"that", id="1")

    assert (message.payload, message.author) == ({"do": "this"}, ("a", first.uid))
    assert [(m.payload, m.author.run) for m in bob.mailbox.read(after=message.seq)] == [
        (b"that", third.uid)
    ]
    assert len(bob.mailbox.read()) == 2
    assert alice.mailbox.read() == []


def test_a_log_takes_many_writers_and_keeps_each_ones_order(team):
    logs = [team()[0].log("work") for _ in range(3)]

    def write(writer):
        for n in range(5):
            logs[writer].append(Event(f"w{writer}", n))

    with ThreadPoolExecutor() as pool:
        followed = pool.submit(lambda: list(islice(logs[0].follow(), 15)))
        list(pool.map(write, range(3)))
        assert followed.result(30) == logs[1].read()
    for writer in range(3):
        assert [e.payload for e in logs[0].read(types=[f"w{writer}"])] == list(range(5))


def test_each_event_is_logged_once(hive, memory):
    log = memory.log("tools")
    log.append(Event("e", 1, id="a"), Event("e", 2, id="b"))
    log.append(Event("e", 2, id="b"), Event("e", 3, id="c"))
    assert [(e.payload, e.id) for e in log.read()] == [(1, "a"), (2, "b"), (3, "c")]

    hive.faults.lose_reply(1)
    log.append(Event("e", 4))
    assert [e.payload for e in log.read(last=2)] == [3, 4]


def test_thousands_of_events_in_one_call_read_like_any_others(memory):
    log = memory.log("bulk")
    events = [Event("e", n, role="tool") for n in range(2500)]
    events[1200] = Event("e", b"bytes", id="odd one")
    log.append(*events)

    entries = log.read()
    assert [(e.payload, e.role) for e in entries] == [(e.payload, e.role) for e in events]
    for position in (0, 500, 999, 1199, 1200, 2498, 2499):
        assert log.read(after=entries[position].seq) == entries[position + 1 :]
    assert log.read(last=1400) == entries[-1400:]
    assert log.read(last=10, after=entries[-3].seq) == entries[-2:]


def test_a_bad_event_stops_the_whole_call(memory):
    log = memory.log("l")
    for bad, error in [(Event(""), InvalidInputError), (Event("e", "x" * 2**22), LimitError)]:
        with pytest.raises(error):
            log.append(Event("fine"), bad)
    assert log.read() == []
