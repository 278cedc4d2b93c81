"""What the plain stores do that the contract cannot ask of a shared server."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import rpcs
from hived_memory.server.stub import artifact, episodic
from tests.contract.wire import fails, seconds
from tests.support import wait_until

MEGABYTE = bytes(1_000_000)
SOFT, HARD = "EXPIRE_ACTION_SOFT_DELETE", "EXPIRE_ACTION_HARD_DELETE"


class Watcher:
    """Sees calls of one RPC enter the server, and leave it."""

    def __init__(self, rpc):
        self.rpc = rpc
        self.entered, self.left = threading.Event(), threading.Event()

    def __call__(self, handler):
        def replies(call, request):
            self.entered.set()
            try:
                reply = handler(call, request)
                yield from reply if call.rpc.streams else [reply]
            finally:
                self.left.set()

        def watch(call, request):
            if call.rpc is not self.rpc:
                return handler(call, request)
            if call.rpc.streams:
                return replies(call, request)
            (reply,) = replies(call, request)
            return reply

        return watch


def test_ttls_and_times_follow_the_clock(stubs):
    wire, start = stubs.start(), stubs.clock.now
    wire.put("k", ttl=seconds(10))
    wire.put("forever", ttl={"seconds": 2**62})
    wire.upsert(wire.record("r", valid_to={"seconds": int(start) + 10}))
    stubs.clock.now += 9.999
    assert (wire.scan(), wire.find()) == (["forever", "k"], ["r"])
    stubs.clock.now = start + 10
    assert (wire.scan(), wire.find()) == (["forever"], [])
    assert wire.put("k").created_at.seconds == wire.append().timestamp.seconds == start + 10


@pytest.mark.parametrize(("ttl", "outcome"), [(100, "OK"), (5000, "FAILED_PRECONDITION")])
def test_a_lease_wait_follows_the_clock(stubs, ttl, outcome):
    wire = stubs.start()
    wire.acquire("k", ttl=ttl)
    before = stubs.clock.readings
    waiter = wire.open(
        rpcs.LEASE_ACQUIRE, key=wire.name("k"), ttl=seconds(1), wait_for=seconds(999)
    )
    wait_until(lambda: stubs.clock.readings > before + 10)
    assert not waiter.done()
    stubs.clock.now += 1000
    assert waiter.code().name == outcome


def test_a_lease_wait_ends_even_if_the_clock_stands_still(stubs):
    wire = stubs.start()
    wire.acquire("k")
    assert fails(wire.acquire, "k", wait=0.03) == "FAILED_PRECONDITION: already held"


@pytest.mark.parametrize("profile", [None, "memory", "postgres+fs"])
@pytest.mark.parametrize("rpc", [rpcs.LEASE_ACQUIRE, rpcs.EPISODIC_TAIL], ids=["wait", "tail"])
def test_a_cancelled_call_frees_its_thread(stubs, profile, rpc):
    watcher = Watcher(rpc)
    wire = stubs.start(profile, intercept=watcher)
    fields = {}
    if rpc is rpcs.LEASE_ACQUIRE:
        wire.acquire("k")
        watcher.entered.clear()
        watcher.left.clear()
        fields = {"key": wire.name("k"), "ttl": seconds(1), "wait_for": seconds(999)}
    call = wire.open(rpc, timeout=999, **fields)
    assert watcher.entered.wait(10)
    assert not watcher.left.wait(0.02)
    call.cancel()
    assert watcher.left.wait(10)


def test_stalled_readers_hold_nobody_up_and_keep_their_snapshot(stubs, tmp_path):
    wire = stubs.start(data=tmp_path / "data", small_window=True)
    for n in range(5):
        wire.put(f"{n:02}", MEGABYTE)
        wire.append(payload=MEGABYTE)
    wire.upload("a", *[MEGABYTE] * 5)
    scan = wire.open(rpcs.KV_SCAN, key_prefix=wire.name(), include_values=True)
    events = wire.open(rpcs.EPISODIC_RANGE, session_id=wire.name("s"))
    download = wire.open(rpcs.ARTIFACT_GET, id=wire.file("a"))
    for stream in (scan, events, download):
        next(stream)

    wire.put("04", b"changed")
    wire.append()
    wire.upload("a", b"changed")
    assert [item.value == MEGABYTE for item in scan] == [True] * 4
    assert [event.cursor for event in events] == list(range(2, 6))
    assert b"".join(message.chunk.data for message in download) == MEGABYTE * 5
    assert [path.read_bytes() for path in (tmp_path / "data-artifacts").iterdir()] == [b"changed"]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_download_that_races_overwrites_gets_one_whole_version(stubs, tmp_path, on_disk):
    wire = stubs.start(data=tmp_path / "data" if on_disk else None)
    versions = [bytes([n]) * (1_100_000 + n) for n in range(4)]
    wire.upload("a", versions[0])
    with ThreadPoolExecutor(2) as pool:
        uploads = [pool.submit(wire.upload, "a", version) for version in versions * 5]
        while not all(upload.done() for upload in uploads):
            first, *rest = wire(rpcs.ARTIFACT_GET, id=wire.file("a"))
            data = b"".join(message.chunk.data for message in rest)
            assert (data in versions, first.header.meta.size) == (True, len(data))
    assert all(upload.result() for upload in uploads)


def test_a_cancelled_upload_leaves_no_file(stubs, tmp_path):
    wire = stubs.start(data=tmp_path / "data")
    chunks = queue.SimpleQueue()
    chunks.put(MEGABYTE)
    call = wire.open(
        rpcs.ARTIFACT_PUT, wire.upload_messages(wire.file("a"), iter(chunks.get, None))
    )
    wait_until(lambda: list(tmp_path.glob("data-artifacts/*")))
    call.cancel()
    chunks.put(None)
    wait_until(lambda: not list(tmp_path.glob("data-artifacts/*")))
    assert not wire.stat("a").found


def test_long_results_cross_page_boundaries_whole(stubs, monkeypatch):
    monkeypatch.setattr(episodic, "_PAGE_EVENTS", 8)
    monkeypatch.setattr(artifact, "_PAGE", 8)
    wire = stubs.start("postgres+s3")
    names = [f"{n:03}" for n in range(520)]
    for name in names[:20]:
        wire.append()
        wire.upload(name, metadata=wire.mark)
    wire.put(names[0])
    wire.put(names[-1])

    def cursors(**fields):
        return [event.cursor for event in wire.range(**fields)]

    assert cursors() == list(range(1, 21))
    assert cursors(reverse=True, limit=18) == list(range(20, 2, -1))
    assert wire.listing(count=0) == wire.listing(count=0, filter=wire.mark) == names[:20]
    items = wire(rpcs.KV_MULTI_GET, keys=map(wire.name, names)).items
    assert [item.key[-3:] for item in items] == [names[0], names[-1]]


def test_expire_goes_oldest_first_across_sessions_and_never_frees_a_cursor(stubs, tmp_path):
    def expire(action, max_rows=9, **bounds):
        return wire(rpcs.EPISODIC_EXPIRE, action=action, max_rows=max_rows, **bounds).affected

    def left(**fields):
        return [event.cursor for event in wire(rpcs.EPISODIC_RANGE, **fields)]

    wire = stubs.start("postgres+fs", data=tmp_path / "data")
    events = []
    for session in "abab":
        events.append(wire.append(session, dedup_key=str(len(events))))
        stubs.clock.now += 1
    assert fails(expire, SOFT) == "INVALID_ARGUMENT: before_cursor or before_time required"
    assert expire(HARD, before_cursor=2**63) == 0
    assert expire(SOFT, max_rows=1, before_cursor=4) == 1
    assert expire(SOFT, before_cursor=4, before_time=events[2].timestamp) == 1
    assert (left(), left(include_deleted=True)) == ([3, 4], [1, 2, 3, 4])
    assert expire(HARD, before_cursor=2**63 - 1) == 4
    stubs.close()
    wire = stubs.start("postgres+fs", data=tmp_path / "data")
    assert wire.append(dedup_key="0").cursor == 5


def test_scope_predicates_select_by_stamp(stubs):
    wire = stubs.start("memory")
    stamped = ({"id": name, "content": "x", "metadata": {"hived-scope": name}} for name in "abc")
    wire.upsert({"id": "bare", "content": "x"}, *stamped)

    def find(op, *values):
        predicate = {"key": "hived-scope", "op": f"PREDICATE_OP_{op}", "values": values}
        hits = wire(rpcs.SEMANTIC_SEARCH, query_text="x", predicates=[predicate]).hits
        return [hit.record.id for hit in hits]

    assert (find("EQ", "a"), find("IN", "c", "a", "?"), find("NEQ", "a")) == (
        ["a"],
        ["a", "c"],
        ["b", "c"],
    )
    wire.upsert({"id": "a", "content": "x", "metadata": {"hived-scope": "c"}})
    assert (find("EQ", "a"), find("EQ", "c")) == ([], ["a", "c"])


def test_as_mindd_a_real_embedder_is_replaced_by_the_fake_one_with_a_warning(stubs, caplog):
    embedder = {"provider": "ollama", "model": "any", "dimensions": 4}
    wire = stubs.start("memory", extras={"semantic": {"embedder": embedder}})
    assert "embeds with 'fake' in place of 'ollama'" in caplog.text
    wire.upsert(wire.record("a", "Hello"))
    (hit,) = wire.search("hello", include_vector=True)
    assert hit.record.vector == pytest.approx([0.37204, -0.72335, -0.54727, 0.19708], abs=1e-5)
