from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import LeaseHeldError, LeaseLostError


def test_one_holder_at_a_time(team):
    (first, _), (second, _) = team(), team()
    with first.lease("plan") as lease:
        assert lease.is_held
        with pytest.raises(LeaseHeldError, match="wait="), second.lease("plan"):
            pass
        with second.lease("plan/other"):
            pass
    assert not lease.is_held
    with second.lease("plan") as lease:
        lease.check()


def test_waiters_take_turns(team):
    def add_one(member):
        with member.lease("n", wait=30):
            item = member.kv.get("n")
            member.kv.put("n", (item.value if item else b"") + b"|")

    members = [team()[0] for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(add_one, members))
    assert members[0].kv.get("n").value == b"|||"


@pytest.mark.parametrize("fault", ["lose_reply", "delay"])
def test_a_broken_acquire_is_survived(hive, memory, fault):
    fault = getattr(hive.faults, fault)(1, op="lease.acquire")
    with memory.lease("plan", ttl=600) as lease:
        assert fault.struck.is_set()
        lease.check()
    with memory.lease("plan") as again:
        assert again.is_held


def test_a_lease_that_the_server_let_expire_is_reported(hive, memory):
    with pytest.raises(LeaseLostError), memory.lease("plan", ttl=60):
        hive.clock.advance(61)


def test_the_blocks_own_error_wins_over_the_loss(hive, memory):
    with pytest.raises(KeyError), memory.lease("plan", ttl=60):
        hive.clock.advance(61)
        raise KeyError
