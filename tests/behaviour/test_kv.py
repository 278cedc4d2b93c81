from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import ConflictError, InvalidInputError, LimitError, UnavailableError
from tests.support import wait_until


def test_put_get_delete(memory):
    assert memory.kv.get("plan") is None
    assert memory.kv.put("plan", b"one") == 1
    assert memory.kv.put("plan", bytearray(b"two")) == 2
    item = memory.kv.get("plan")
    assert (item.key, item.value, item.version, item.expires_at) == ("plan", b"two", 2, None)
    assert (item.author.agent, item.author.run) == (memory.run.agent, memory.run.uid)
    assert [memory.kv.delete("plan"), memory.kv.delete("plan")] == [True, False]


@pytest.mark.parametrize("value", [b"", b"\0"])
def test_an_empty_value_is_a_value(memory, value):
    memory.kv.put("k", value)
    assert memory.kv.get("k").value == memory.kv.list()[0].value == value


def test_if_version(memory):
    assert memory.kv.put("k", b"a", if_version=0) == 1
    for stale in (0, 2):
        with pytest.raises(ConflictError, match="at version 1"):
            memory.kv.put("k", b"a", if_version=stale)
    assert memory.kv.put("k", b"b", if_version=1) == 2
    with pytest.raises(ConflictError):
        memory.kv.delete("k", if_version=1)
    assert memory.kv.delete("k", if_version=2)


def test_ttl_survives_update_and_ends(hive, memory):
    memory.kv.put("k", b"v", ttl=60)
    hive.clock.advance(10)  # The Cell's clock is now behind the server's.
    for _ in range(5):
        memory.kv.update("k", lambda value: value + b"w")
    assert memory.kv.get("k").expires_at
    hive.clock.advance(61)
    assert memory.kv.get("k") is None


def test_a_batch_read_may_pass_the_message_limit(memory):
    values = {f"k{n}": bytes([n]) * 1_500_000 for n in (2, 0, 1)}
    for key, value in values.items():
        memory.kv.put(key, value)
    found = memory.kv.get_many([*values, "absent"])
    assert [(key, item.value) for key, item in found.items()] == list(values.items())


def test_racing_updates_lose_nothing_even_on_a_new_key(team):
    members = [team()[0] for _ in range(4)]

    def count(member):
        for _ in range(3):
            member.kv.update("n", lambda value: b"%d" % (int(value or 0) + 1))

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, members))
    assert members[0].kv.get("n").value == b"12"


def test_an_update_whose_reply_is_lost_is_made_once(hive, memory):
    memory.kv.put("n", b"1")
    fault = hive.faults.lose_reply(1)
    assert memory.kv.update("n", lambda value: value + b"+").version == 2
    assert fault.struck.is_set()
    assert memory.kv.get("n").value == b"1+"


def test_a_swap_that_cannot_be_known_is_not_called_a_conflict(hive, open_memory):
    run = hive.run()
    mine, other = open_memory(hive.grant(run), timeout=0.3), open_memory(hive.grant(run))

    def overtake(key):
        other.kv.put(key, b"1")
        fault = hive.faults.pause(1, after=True)
        update = pool.submit(mine.kv.update, key, lambda value: value + b"+")
        wait_until(lambda: fault.struck.is_set() or update.done())
        other.kv.update(key, lambda value: value + b"!")
        error = update.exception()
        assert other.kv.get(key).value == b"1+!"
        return error

    with ThreadPoolExecutor() as pool:  # No error if the timeout comes before the other's write.
        error = next(filter(None, map(overtake, "abcdefghij")))
    assert isinstance(error, UnavailableError) and "may or may not have landed" in str(error)


def test_bad_input_is_refused_by_name(memory):
    for call, error, cause in [
        (lambda: memory.kv.put("", b"v"), InvalidInputError, "key must be a non-empty"),
        (lambda: memory.kv.get("a\0b"), InvalidInputError, "key holds NUL"),
        (lambda: memory.kv.get("\ud800"), InvalidInputError, "lone surrogate"),
        (lambda: memory.kv.put("k", [print]), InvalidInputError, r"value\[0\]"),
        (lambda: memory.kv.put("k", b"v", ttl=0), InvalidInputError, "ttl"),
        (lambda: memory.kv.put("k", b"v", if_version=-1), InvalidInputError, "if_version"),
        (lambda: memory.kv.get_many("key"), InvalidInputError, "list of keys"),
        (lambda: memory.kv.put("k", bytes(2**22)), LimitError, "artifacts"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert memory.kv.list() == []
