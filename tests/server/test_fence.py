"""The fence, against clients that speak the wire."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

from hived_memory import Issuer, Operator, mapping, rpcs
from hived_memory.fence import RAISE, Fence
from hived_memory.server.call import StatusError
from hived_memory.server.guard import Guard
from tests.server.harness import (
    KEEPER_KEY,
    Spy,
    chunk,
    eventually,
    init,
    operator_claims,
    refusal,
    succeeds,
)

SHARED = {"session": "write"}
REPLACED = "PERMISSION_DENIED: replaced: "
CLOSED = "PERMISSION_DENIED: closed: "
REVOKED = "PERMISSION_DENIED: revoked: "


@pytest.fixture(autouse=True)
def _short_trust(monkeypatch):
    monkeypatch.setattr(Guard, "fence_trust", 0.2)


def operator_of(server):
    return Operator(Issuer(endpoint=server.endpoint, signing_key=KEEPER_KEY.secret_hex))


def writes(caller, holder_id):
    lease = {"key": "run/a/door", "holder_id": holder_id, "ttl": {"seconds": 9}}
    expiry = {"filter": {mapping.SCOPE_STAMP: "run/a"}, "action": 3, "max_rows": 1}
    return [
        lambda: caller.put("run/a/x"),
        lambda: caller.put("session/chat/x"),
        lambda: caller(rpcs.KV_DELETE, key="run/a/x"),
        lambda: caller.append("run/a/transcript"),
        lambda: caller.append("run/a/mailbox/a"),
        lambda: caller.append("session/chat/log/notes"),
        lambda: caller.upsert("run/a/x"),
        lambda: caller(rpcs.SEMANTIC_DELETE, id="run/a/x"),
        lambda: caller(rpcs.SEMANTIC_EXPIRE, **expiry),
        lambda: caller.upload("run.a.x"),
        lambda: caller(rpcs.ARTIFACT_DELETE, id="run.a.x"),
        lambda: caller.acquire("run/a/other"),
        lambda: caller(rpcs.LEASE_RENEW, **lease),
    ]


@pytest.mark.parametrize("cause", [REPLACED, CLOSED, REVOKED])
def test_what_a_fenced_attempt_can_still_do(lab, start, cause):
    server = start()
    old = lab.run(server, shared=SHARED, ops=["*"])
    old.put("run/a/x", b"first")
    holder_id = old.acquire("run/a/door").holder_id
    if cause == REPLACED:
        lab.run(server, attempt=2).put("run/a/y")
    else:
        getattr(operator_of(server), "close" if cause == CLOSED else "revoke")("acme", "a")

    for write in writes(old, holder_id):
        assert refusal(write).startswith(cause)
    assert succeeds(old.append, "run/a/log/notes") == (cause == REPLACED)
    if cause == REVOKED:
        for read in (lambda: old.get("run/a/x"), old.search, old.artifact_ids):
            assert refusal(read).startswith(cause)
    else:
        assert old.get("run/a/x").value == b"first"
    assert old(rpcs.LEASE_RELEASE, key="run/a/door", holder_id=holder_id).existed
    assert lab.run(server, "ab").put("run/ab/x")
    assert lab.run(server, colony="other").put("run/a/x")


def test_a_replaced_attempt_only_adds_to_its_logs(lab):
    stub = lab.stub()
    old, new = lab.run(stub), lab.run(stub, attempt=2)
    event = new.append("run/a/log/notes")
    assert refusal(old.append, "run/a/log/notes", supersedes=[event.id]).startswith(REPLACED)
    assert refusal(old.append, "run/a/log/x", dedup_key="run/a/transcript/1").startswith(REPLACED)
    assert old.append("run/a/log/notes", dedup_key="run/a/log/notes/1").cursor == 2


def test_only_an_allowed_write_of_a_numbered_attempt_raises_it(lab):
    stub = lab.stub()
    first, unnumbered = lab.run(stub), lab.run(stub, attempt=None, run="its name")
    lab.run(stub, attempt=9).get("run/a/x")
    assert not succeeds(lab.run(stub, attempt=9).put, "run/b/x")
    for caller in (unnumbered, first, lab.run(stub, attempt=2), unnumbered):
        caller.put("run/a/x")
    assert refusal(lab.run(stub, attempt="3").get, "run/a/x").startswith("UNAUTHENTICATED")

    operator_of(stub).revoke("acme", "a", 3)
    for caller in (unnumbered, lab.run(stub, attempt=3)):
        assert refusal(caller.get, "run/a/x").startswith(REVOKED)
    assert lab.run(stub, attempt=4).put("run/a/x")


def test_it_holds_across_guards_and_their_restarts_whatever_was_granted(lab):
    mindd = lab.mindd()
    one, two = lab.guard(mindd), lab.guard(mindd)
    narrow = {"namespaces": ["artifact/other"], "ops": ["artifact.put"]}
    old = lab.run(one)
    old.put("run/a/x")
    lab.run(two, attempt=2, **narrow).upload("run.a.x", namespace="other")
    eventually(lambda: not succeeds(old.put, "run/a/x"))
    one.stop()
    one.start()
    assert refusal(lab.run(one).put, "run/a/x").startswith(REPLACED)


def test_racing_first_writes_on_postgres_lose_no_part_of_it(lab):
    mindd = lab.mindd(driver="postgres")
    guards, direct = [lab.guard(mindd) for _ in range(3)], lab.direct(mindd)
    close = {"value": Fence(closed=True).encode(), "if_version": RAISE}

    def race(job):
        start.wait()
        with suppress(grpc.RpcError):
            return job()

    with ThreadPoolExecutor(3) as pool:
        for uid in map(str, range(8)):
            run, start = mapping.Scope.of_run(uid), threading.Barrier(3)
            first, second = (lab.run(guards[n], uid, attempt=n) for n in (1, 2))
            closer = lab.caller(guards[0], operator_claims(run.prefix))
            jobs = [
                lambda: first.put(run.prefix),  # noqa: B023
                lambda: second.put(run.prefix),  # noqa: B023
                lambda: closer.put(run.fence_prefix, **close),  # noqa: B023
            ]
            _, second_wrote, closed = pool.map(race, jobs)
            items = direct(rpcs.KV_SCAN, key_prefix=run.fence_prefix, include_values=True)
            (fence,) = [Fence.decode(item.value) for item in items if item.version > 1]
            assert closed and fence.closed
            assert fence.attempt == 2 or not second_wrote


def test_an_upload_and_a_lease_wait_are_checked_again(lab, start):
    server = start()
    old, new, rival = lab.run(server), lab.run(server, attempt=2), lab.run(server, attempt=None)
    held, may_end = rival.acquire("run/a/door"), threading.Event()

    def messages():
        yield from (init("run.a.x"), chunk(b"late"))
        may_end.wait(20)

    upload = old.send(rpcs.ARTIFACT_PUT, messages())
    lease = {"key": "run/a/door", "ttl": {"seconds": 600}, "wait_for": {"seconds": 20}}
    wait = old.start(rpcs.LEASE_ACQUIRE, **lease)
    old.put("run/a/x")
    time.sleep(0.1)  # If either is not under way by now, it is refused at its start.
    new.put("run/a/x")
    may_end.set()
    rival(rpcs.LEASE_RELEASE, key="run/a/door", holder_id=held.holder_id)
    for call in (upload, wait):
        assert refusal(call.result).startswith(REPLACED)
    assert new.artifact_ids() == []
    assert not new(rpcs.LEASE_INSPECT, key="run/a/door").held


def test_revoking_ends_idle_calls_on_another_guard_and_no_others(lab):
    mindd = lab.mindd()
    guard = lab.guard(mindd)
    a, b = lab.run(guard), lab.run(guard, "b")
    a.acquire("run/a/door"), a.append("run/a/log/x"), b.append("run/b/log/x")
    tails = [each.start(rpcs.EPISODIC_TAIL, include_historical=True) for each in (a, b)]
    assert all(map(next, tails))
    lease = {"key": "run/a/door", "ttl": {"seconds": 9}, "wait_for": {"seconds": 60}}
    wait = a.start(rpcs.LEASE_ACQUIRE, **lease)

    operator_of(lab.guard(mindd)).revoke("acme", "a")
    assert refusal(a.get, "run/a/x").startswith(REVOKED)
    assert refusal(next, tails[0]).startswith(REVOKED)
    assert refusal(wait.result).startswith(REVOKED)
    b.append("run/b/log/x", b"still here")
    assert next(tails[1]).payload == b"still here"


def test_purge_leaves_nothing_of_a_cell_that_writes_through_another_guard(lab):
    mindd = lab.mindd()
    cell, operator = lab.run(lab.guard(mindd)), operator_of(lab.guard(mindd))

    def write_until_refused():
        return next(n for n in range(10**6) if not succeeds(cell.put, f"run/a/kv/{n % 5}"))

    cell.put("run/a/kv/0")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_until_refused)
        operator.purge("acme", "a")
        assert writing.result()
    assert cell(rpcs.KV_SCAN, key_prefix="run/a/kv/") == []


def test_a_write_that_is_slow_at_mindd_is_cancelled_once_the_run_is_closed(lab):
    def until_cancelled(handler, call, request):
        call.ended().wait(20)
        raise StatusError("CANCELLED", "context canceled")

    mindd = lab.mindd(intercept=(slow := Spy(rpcs.SEMANTIC_UPSERT, until_cancelled)))
    upsert = lab.run(lab.guard(mindd)).start(rpcs.SEMANTIC_UPSERT, records=[{"id": "run/a/x"}])
    eventually(lambda: slow.calls)
    operator_of(lab.guard(mindd)).close("acme", "a")
    assert refusal(upsert.result).startswith("UNAVAILABLE: the write was cut short (closed")
    eventually(lambda: slow.ended)


def test_a_slow_append_of_a_replaced_attempt_to_its_own_log_goes_on(lab):
    def slowly(handler, call, request):
        call.ended().wait(0.2)
        return handler(call, request)

    guard = lab.guard(lab.mindd(intercept=Spy(rpcs.EPISODIC_APPEND, slowly)))
    lab.run(guard, attempt=2).put("run/a/x")
    assert lab.run(guard).append("run/a/log/notes").cursor == 1


class FenceReads:
    """An `intercept` for mindD that counts the guard's reads of records, and can break them."""

    def __init__(self):
        self.count, self.is_broken = 0, False

    def __call__(self, handler):
        def intercept(call, request):
            if call.rpc in (rpcs.KV_SCAN, rpcs.KV_MULTI_GET):
                self.count += 1
                if self.is_broken:
                    raise StatusError("INTERNAL", "scan: the database is down")
            return handler(call, request)

        return intercept


def test_concurrent_calls_share_one_read(lab, monkeypatch):
    monkeypatch.setattr(Guard, "fence_trust", 60)
    a = lab.run(lab.guard(lab.mindd(intercept=(reads := FenceReads()))))
    for call in [a.start(rpcs.KV_GET, key="run/a/x") for _ in range(20)]:
        call.result()
    assert reads.count == 1


def test_a_guard_that_cannot_read_the_record_lets_only_a_release_through(lab):
    mindd = lab.mindd(intercept=(reads := FenceReads()))
    a = lab.run(lab.guard(mindd))
    holder_id = a.acquire("run/a/door").holder_id
    reads.is_broken = True
    eventually(lambda: not succeeds(a.get, "run/a/x"))
    assert refusal(a.put, "run/a/x").startswith("UNAVAILABLE: cannot use the Run's fence")
    assert a(rpcs.LEASE_RELEASE, key="run/a/door", holder_id=holder_id).existed
    reads.is_broken = False
    assert a.put("run/a/x").version == 1

    (record,) = lab.direct(mindd)(rpcs.KV_SCAN, key_prefix=mapping.ALL_FENCES)
    assert record.key.startswith("hived-fence/run/a/record/")
    lab.direct(mindd).put(record.key, b'{"format":2}')
    eventually(lambda: not succeeds(a.get, "run/a/x"))
    assert "newer hived-memory" in refusal(a.get, "run/a/x")
    lost = lab.run(lab.guard(mindd, fence_namespace="missing"), "b")
    assert "set fence_namespace" in refusal(lost.get, "run/b/x")


def test_a_record_of_format_1(lab):
    mindd = lab.mindd()
    for _ in range(2):
        stored = b'{"format":1,"attempt":3,"revoked":1,"closed":false,"first":1}'
        lab.direct(mindd).put("hived-fence/run/a/record/5c1d0e7a9b3f2468", stored)
    guard = lab.guard(mindd)
    assert refusal(lab.run(guard).put, "run/a/x").startswith(REVOKED)
    assert refusal(lab.run(guard, attempt=2).put, "run/a/x").startswith(REPLACED)
    assert lab.run(guard, attempt=3).put("run/a/x")


def test_only_an_operator_of_that_run_reaches_the_record_and_cannot_lower_it(lab):
    stub = lab.stub()
    key, blank = "hived-fence/run/a/", {"value": Fence().encode(), "if_version": RAISE}
    operator_of(stub).close("acme", "a", missing_ok=True)
    assert not succeeds(lambda: lab.run(stub, "b").put(key, **blank))
    assert lab.run(stub)(rpcs.KV_SCAN, key_prefix=key) == []
    assert refusal(lab.run(stub, key_prefixes=[key]).get, key).startswith("UNAUTHENTICATED")
    stranger, own = (lab.caller(stub, operator_claims(each)) for each in ("run/b/", "run/a/"))
    assert refusal(stranger.put, key, **blank).startswith("PERMISSION_DENIED")
    assert refusal(own.put, key, b"junk").startswith("INVALID_ARGUMENT")
    own.put(key, **blank)
    assert refusal(lab.run(stub).put, "run/a/x").startswith(CLOSED)
