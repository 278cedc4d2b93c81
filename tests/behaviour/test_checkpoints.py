import copy
from dataclasses import dataclass, field

import pytest

from hived_memory import (
    DataLossError,
    Event,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    StaleAttemptError,
    UsageError,
)
from tests.support import prose


@dataclass
class State:
    turn: int = 0
    notes: list[str] = field(default_factory=list)


def test_a_new_run_starts_empty(memory):
    assert memory.transcript.read() == []
    assert memory.checkpoints.list() == []
    resumed = memory.resume()
    assert (resumed.state, resumed.step, resumed.ref, resumed.events) == (None, 0, "", [])


def test_the_next_attempt_gets_the_last_state_and_the_events_since(hive, open_memory):
    run = hive.run()
    first = open_memory(hive.grant(run))
    first.resume()
    first.commit({"turn": 1}, [Event("old")])
    ref = first.commit({"turn": 2})
    first.transcript.append(Event("model_reply", {"calls": ["c1"]}, role="assistant"))

    resumed = open_memory(hive.grant(run, attempt=2), checkpoint_ref=ref).resume()

    assert (resumed.state, resumed.step, resumed.ref) == ({"turn": 2}, 2, ref)
    assert [(e.seq, e.step, e.type, e.payload) for e in resumed.events] == [
        (2, 2, "model_reply", {"calls": ["c1"]})
    ]


def test_typed_state(memory):
    assert memory.resume(State).state is None
    ref = memory.commit(State(3, ["a"]))
    assert memory.resume(State).state == State(3, ["a"])
    assert memory.checkpoints.load(ref, State).state == State(3, ["a"])
    assert memory.resume().state == {"turn": 3, "notes": ["a"]}


def test_every_earlier_step_loads_across_attempts_and_snapshots(hive, open_memory):
    run, state, committed = hive.run(), {"turn": 0, "messages": []}, {}
    for attempt in (1, 2, 3):
        memory = open_memory(hive.grant(run, attempt=attempt))
        assert memory.resume().state == (state if committed else None)
        for _ in range(23):
            state["turn"] += 1
            state["messages"] = [*state["messages"][-30:], prose(state["turn"], 3000)]
            committed[memory.commit(state)] = copy.deepcopy(state)

    listed = memory.checkpoints.list()
    assert [(each.step, each.ref) for each in listed] == list(enumerate(committed, 1))
    for ref in list(committed)[::4]:
        assert memory.checkpoints.load(ref).state == committed[ref]


def test_steps_can_be_chosen_but_only_rise(memory):
    memory.resume()
    memory.commit("a", step=10)
    for step in (10, 3, 0, -1, 11.0, True):
        with pytest.raises(InvalidInputError, match="above the last committed one, 10"):
            memory.commit("b", step=step)
    memory.commit("c")
    memory.flush()
    assert [each.step for each in memory.checkpoints.list()] == [10, 11]
    assert memory.checkpoints.load(10).state == "a"
    for missing in (5, 12, 0, -1, "0123456789abcdef.10", "nonsense"):
        with pytest.raises(NotFoundError):
            memory.checkpoints.load(missing)


def test_a_state_that_cannot_be_stored_costs_nothing(memory):
    memory.resume()
    with pytest.raises(InvalidInputError, match=r"state\['a'\]\[1\] is of type object"):
        memory.commit({"a": [0, object()]}, [Event("never")])
    memory.commit({"a": []})
    assert memory.transcript.read() == []
    assert memory.resume().step == 1


def test_writing_before_resume_points_to_the_log(memory):
    with pytest.raises(UsageError, match=r"resume\(\).*memory\.log"):
        memory.commit({})
    with pytest.raises(UsageError, match=r"memory\.log"):
        memory.transcript.append(Event("early"))


@pytest.mark.parametrize("successor", [1, 2])
def test_a_replaced_handle_refuses_every_write_but_to_a_log(hive, open_memory, successor):
    run = hive.run()
    old = open_memory(hive.grant(run))
    old.resume()
    old.commit("old")
    new = open_memory(hive.grant(run, attempt=successor))
    new.resume()

    for write in (
        lambda: old.commit("late", [Event("late")]),
        lambda: old.transcript.append(Event("late")),
        lambda: old.kv.put("k", b"v"),
        lambda: old.kv.delete("k"),
        lambda: old.artifacts.put("a", b"v"),
        lambda: old.knowledge.add("late"),
        lambda: old.lease("l").acquire(),
        old.flush,
    ):
        with pytest.raises(StaleAttemptError):
            write()
    old.log("l").append(Event("replaced"))
    assert [entry.type for entry in new.log("l").read()] == ["replaced"]
    old.close()
    new.commit("new")
    assert [new.checkpoints.load(step).state for step in (1, 2)] == ["old", "new"]
    assert new.transcript.read() == []


def test_an_earlier_attempt_cannot_resume(hive, open_memory):
    run = hive.run()
    new = open_memory(hive.grant(run, attempt=2))
    new.resume()
    with pytest.raises(StaleAttemptError, match="replaced by attempt 2"):
        open_memory(hive.grant(run)).resume()
    assert new.commit("still mine")


def test_memory_that_holds_less_than_hived_knows_is_no_fresh_start(hive, open_memory):
    run = hive.run()
    first = open_memory(hive.grant(run))
    first.resume()
    ref = first.commit("one")

    for grant, known in [
        (hive.grant(run, attempt=2), ref.removesuffix(".1") + ".2"),
        (hive.grant(), ref),
        (hive.grant(), "in somebody else's format"),
    ]:
        with pytest.raises(DataLossError, match="reached checkpoint"):
            open_memory(grant, checkpoint_ref=known).resume()
    first.commit("two")
    assert open_memory(hive.grant(run, attempt=2), checkpoint_ref=ref).resume().state == "two"


def test_a_reader_does_not_disturb_the_drone(hive, open_memory):
    run = hive.run()
    drone = open_memory(hive.grant(run))
    drone.resume()
    drone.commit("one", [Event("e")])
    reader = open_memory(hive.grant(run, access="read"))

    assert reader.checkpoints.load().state == "one"
    assert len(reader.transcript.read()) == 1
    with pytest.raises(PermissionDeniedError, match="read-only"):
        reader.resume()
    assert drone.commit("two")


def test_large_states_and_events_need_only_kv_and_episodic(hive, open_memory):
    run, text = hive.run(), "".join(prose(n, 100_000) for n in range(45))
    memory = open_memory(hive.grant(run, blocks=["kv", "episodic"]))
    memory.resume()
    memory.commit({"text": text}, [Event("small", 1), Event("huge", text), Event("small", 2)])
    memory.flush()

    assert memory.resume().state == {"text": text}
    assert [entry.payload for entry in memory.transcript.read()] == [1, text, 2]
    with pytest.raises(PermissionDeniedError, match="artifact block"):
        memory.artifacts.list()
