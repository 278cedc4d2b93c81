import re

from hived_memory import rpcs
from tests.contract.wire import UUID4, fails, seconds, unstamped
from tests.support import wait_until

NOT_HELD = "FAILED_PRECONDITION: not held by this holder"
HELD = "FAILED_PRECONDITION: already held"


def renew(wire, handle, ttl=30):
    return wire(
        rpcs.LEASE_RENEW, key=handle.key, holder_id=handle.holder_id, ttl=seconds(ttl)
    ).handle


def release(wire, handle):
    return wire(rpcs.LEASE_RELEASE, key=handle.key, holder_id=handle.holder_id).existed


def inspect(wire, name):
    return wire(rpcs.LEASE_INSPECT, key=wire.name(name))


def test_a_lease_is_held_until_it_is_released(wire):
    assert inspect(wire, "k") == rpcs.LEASE_INSPECT.reply()
    handle = wire.acquire("k", metadata={"a": "1"})
    assert re.fullmatch(UUID4, handle.holder_id)
    assert (handle.namespace, handle.key) == (wire.namespaces["lease"], wire.name("k"))
    assert abs(handle.expires_at.seconds - handle.acquired_at.seconds - 30) <= 2
    assert unstamped(inspect(wire, "k").handle.metadata) == {"a": "1"}
    assert fails(wire.acquire, "k") == HELD
    assert fails(wire.acquire, "k", wait=0.03) == HELD
    assert release(wire, handle)
    assert not release(wire, handle)
    assert fails(renew, wire, handle) == NOT_HELD
    assert not inspect(wire, "k").held


def test_of_racing_acquires_exactly_one_wins(wire):
    calls = [wire.open(rpcs.LEASE_ACQUIRE, key=wire.name("k"), ttl=seconds(30)) for _ in range(8)]
    assert sorted(call.code().name for call in calls) == ["FAILED_PRECONDITION"] * 7 + ["OK"]


def test_renew_moves_only_the_expiry_even_backwards(wire):
    handle = wire.acquire("k", ttl=60, metadata={"a": "1"})
    renewed = renew(wire, handle, ttl=10)
    assert renewed.expires_at.seconds < handle.expires_at.seconds
    assert (renewed.holder_id, renewed.metadata) == (handle.holder_id, handle.metadata)
    assert renewed.acquired_at.ToMilliseconds() == handle.acquired_at.ToMilliseconds()


def test_an_expired_lease_can_be_released_but_not_renewed(wire):
    handle = wire.acquire("k", ttl=0.02)
    wait_until(lambda: not inspect(wire, "k").held)
    assert fails(renew, wire, handle) == NOT_HELD
    assert release(wire, handle)


def test_a_waiter_takes_over_and_the_old_holder_is_refused(wire):
    old = wire.acquire("k", ttl=0.05)
    new = wire.acquire("k", wait=10)
    assert new.holder_id != old.holder_id
    assert new.acquired_at.ToMilliseconds() >= old.expires_at.ToMilliseconds() - 1000
    assert fails(renew, wire, old) == fails(release, wire, old) == NOT_HELD
    assert release(wire, new)


def test_a_wait_ends_with_the_calls_deadline(wire):
    wire.acquire("k")
    assert fails(wire.acquire, "k", wait=10, timeout=0.05).startswith("DEADLINE_EXCEEDED")


def test_list_shows_live_leases_and_on_mindd_itself_their_holders(wire, server):
    b, a = wire.acquire("b"), wire.acquire("a")
    wire.acquire("c", ttl=0.001)
    wait_until(lambda: not inspect(wire, "c").held)
    listed = [each for each in wire(rpcs.LEASE_LIST).leases if each.key.startswith(wire.name())]
    assert [each.key for each in listed] == [a.key, b.key]
    holders = [listed[0].holder_id, inspect(wire, "b").handle.holder_id]
    assert holders == (["", ""] if server.confines else [a.holder_id, b.holder_id])
