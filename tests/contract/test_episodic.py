import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from hived_memory import rpcs
from tests.contract.wire import UUID4, fails, unstamped
from tests.support import wait_until

BLOCK = "episodic"


def ours(wire, tail):
    return (event for event in tail if event.session_id.startswith(wire.name()))


def test_append_assigns_an_id_a_time_and_a_cursor(wire):
    sent = wire.append(payload=b"\0x", role="user", source="here", metadata={"a": "1"})
    empty = wire.append()
    assert re.fullmatch(UUID4, sent.id)
    assert 1 <= sent.cursor < empty.cursor
    assert abs(sent.timestamp.seconds - wire.now) < 300
    assert (sent.type, sent.payload, sent.role, sent.source) == ("note", b"\0x", "user", "here")
    assert unstamped(sent.metadata) == {"a": "1"}
    assert wire.range() == [sent, empty]


def test_racing_appends_get_a_cursor_each(wire):
    fields = {"session_id": wire.name("s"), "type": "note"}
    calls = [wire.open(rpcs.EPISODIC_APPEND, **fields) for _ in range(16)]
    cursors = {call.result().event.cursor for call in calls}
    assert len(cursors) == 16
    assert [event.cursor for event in wire.range()] == sorted(cursors)


def test_a_duplicate_gets_the_stored_event_and_changes_nothing(wire):
    key = wire.name("s/once")
    bystander, first = wire.append(), wire.append(payload=b"first", dedup_key=key)
    assert wire.append(type="other", dedup_key=key, supersedes=[bystander.id]) == first
    assert wire.range() == [bystander, first]
    wire.append(supersedes=[first.id])
    again = wire.append(dedup_key=key)
    assert (again.id, again.HasField("deleted_at")) == (first.id, True)


def test_supersedes_leaves_tombstones(wire):
    old = wire.append()
    new = wire.append(supersedes=[old.id])
    last = wire.append(supersedes=[old.id])
    assert wire.range() == [new, last]
    assert new.supersedes == [old.id]
    assert wire.range(include_deleted=True)[0].deleted_at == new.timestamp


def test_dedup_keys_span_sessions_and_on_mindd_itself_so_does_supersedes(wire, server):
    key = wire.name("a/once")
    first = wire.append("a", dedup_key=key)
    assert wire.append("b", dedup_key=key) == first
    if server.confines:
        assert fails(wire.append, "b", supersedes=[first.id]).startswith("PERMISSION_DENIED")
    else:
        wire.append("b", supersedes=["no such id", first.id])
        assert wire.range("a") == []


def test_range_filters_then_reverses_then_limits(wire):
    a, b, c, d = (wire.append(role=role, type=type) for role, type in ("ux", "vx", "uy", "ux"))
    wire.append("s2", role="u", type="x")
    assert wire.range(role="u") == [a, c, d]
    assert wire.range(type="x", limit=2) == [a, b]
    assert wire.range(role="u", type="x", reverse=True) == [d, a]
    assert wire.range(reverse=True, limit=2, before_cursor=d.cursor) == [c, b]


def test_every_bound_of_range_is_exclusive(wire):
    a, b, c = wire.append(), wire.append(), wire.append()
    assert wire.range(after_cursor=a.cursor, before_cursor=c.cursor) == [b]
    assert wire.range(after_time=a.timestamp, before_time=c.timestamp) == [b]
    assert wire.range(before_time={}) == []  # Set but zero: 1970.


def test_tail_replays_and_goes_live_without_a_gap(wire):
    before, *events = wire.append(), wire.append(), wire.append("other")
    tail = wire.open(rpcs.EPISODIC_TAIL, after_cursor=before.cursor, include_historical=True)
    arriving = ours(wire, tail)
    assert list(islice(arriving, 2)) == events
    events = [wire.append(), wire.append()]
    assert list(islice(arriving, 2)) == events
    tail.cancel()


def test_tail_without_history_starts_at_the_head(wire):
    first, old = wire.append(), wire.append()
    tail = wire.open(rpcs.EPISODIC_TAIL, after_cursor=first.cursor)
    with ThreadPoolExecutor(1) as pool:
        arrival = pool.submit(next, ours(wire, tail))
        wait_until(lambda: wire.append() and arrival.done())  # Nothing says when it has subscribed.
    assert arrival.result().cursor > old.cursor
    tail.cancel()


def test_only_postgres_hides_tombstones_from_tail(wire, driver):
    before, old = wire.append(), wire.append(payload=b"old")
    new = wire.append(supersedes=[old.id])
    tail = wire.open(rpcs.EPISODIC_TAIL, after_cursor=before.cursor, include_historical=True)
    first = next(ours(wire, tail))
    tail.cancel()
    if driver == "postgres":
        assert first == new
    else:
        assert (first.payload, first.deleted_at) == (b"old", new.timestamp)


def test_only_postgres_reads_large_numbers_as_negative(wire, driver):
    event = wire.append()
    found = wire.range(after_cursor=2**63), wire.range(before_cursor=2**63)
    if driver == "postgres":
        assert found == ([event], [])
        assert fails(wire.range, limit=2**31).startswith("INTERNAL: range: ")
    else:
        assert found == ([], [event])
        assert wire.range(limit=2**31) == [event]


def test_only_postgres_refuses_nul_and_long_sessions(wire, driver):
    for session in ("nul\0", secrets.token_urlsafe(2400)):
        if driver == "postgres":
            assert fails(wire.append, session).startswith("INTERNAL: append: ")
        else:
            assert [wire.append(session)] == wire.range(session)
