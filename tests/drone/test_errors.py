"""What an error says besides its message."""

import pickle

import pytest

from hived_memory import errors

KINDS = [
    kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.HivedMemoryError)
]


def test_every_error_survives_pickling_with_its_data():
    data = {"status": "INTERNAL", "run": "uid", "attempt": 2, "step": 0, "key": "k", "path": "p"}
    for kind in KINDS:
        copy = pickle.loads(pickle.dumps(kind("message", **data)))
        assert (type(copy), str(copy), vars(copy)) == (kind, "message", data)


def test_errors_are_public_and_name_their_run_and_key(hive, open_memory):
    run = hive.run()
    memory = open_memory(hive.grant(run, attempt=3), retry_for=0)

    def check(*calls, key="k"):
        for call in calls:
            with pytest.raises(errors.HivedMemoryError) as failure:
                call()
            error = failure.value
            assert type(error) in KINDS
            assert (error.run, error.attempt, error.key) == (run.uid, 3, key)

    check(
        lambda: memory.kv.put("k", b"v", if_version=7),
        lambda: memory.kv.put("k", print),
        lambda: memory.artifacts.get("k"),
        lambda: memory.artifacts.put("k", 7),
        lambda: memory.knowledge.add("", id="k"),
        lambda: memory.lease("k", ttl=0),
        memory.lease("k").check,
    )
    keyed = (
        lambda: memory.kv.get("k"),
        lambda: memory.kv.update("k", str),
        lambda: memory.kv.delete("k"),
        lambda: memory.artifacts.stat("k"),
        lambda: memory.artifacts.delete("k"),
        lambda: memory.knowledge.delete("k"),
        memory.lease("k").acquire,
    )
    unkeyed = memory.kv.list, memory.artifacts.list, lambda: memory.knowledge.search("bees")
    with hive.outage():
        check(*keyed)
        check(*unkeyed, key=None)
    memory.close()
    check(*keyed)


def test_a_stop_iteration_in_a_plain_function_does_not_hang_the_call(hive, open_memory):
    memory = open_memory(hive.grant())
    memory.resume()
    with pytest.raises(RuntimeError, match="StopIteration"):
        memory.call("next", next, iter([]))
    assert memory.call("next", next, iter([1])) == 1
