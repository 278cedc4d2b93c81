"""Values through a handle. tests/codec has every type and every refusal."""

import numpy
import pytest

from hived_memory import Event, InvalidInputError
from tests.codec.samples import OBJECTS, STANDARD, TYPES, Color, Message, Plan, Reply
from tests.support import prose

VALUES = {name: value for name, value in STANDARD.items() if name != "memoryview"}


@pytest.fixture(params=["sync", "async"])
def setting(request):
    return request.param, {}


def test_the_next_attempt_gets_the_state_exactly(hive, open_memory):
    run, state = hive.run(), VALUES | OBJECTS
    first = open_memory(hive.grant(run), types=TYPES)
    first.resume()
    first.commit(state)
    second = open_memory(hive.grant(run, attempt=2), types=TYPES)
    assert repr(second.resume().state) == repr(state)


def test_payloads_come_back_exactly_with_objects_as_their_data(memory):
    payload = VALUES | {"objects": [Color.RED, numpy.float64(1.5), Reply(Text="hi")]}
    expected = repr(VALUES | {"objects": ["red", 1.5, {"text": "hi", "tokens": 0}]})
    memory.resume()
    memory.commit(None, [Event("tool", payload)])
    memory.flush()
    memory.log("tools").append(Event("tool", payload))
    memory.kv.put("tool", payload)
    assert repr(memory.transcript.read()[0].payload) == expected
    assert repr(memory.log("tools").read()[0].payload) == expected
    assert repr(memory.kv.get("tool").value) == expected


def test_resume_declares_its_class_and_a_refused_commit_changes_nothing(memory):
    with pytest.raises(InvalidInputError, match="class itself"):
        memory.resume(Plan())
    memory.resume()
    plan = Plan([Message(Color.RED, "hi")])
    memory.commit(plan)
    with pytest.raises(InvalidInputError, match=r"state\['plan'\].*types=\[Plan\]"):
        memory.commit({"plan": plan})
    assert memory.resume(Plan).state == plan
    memory.commit({"plan": plan})
    assert memory.resume().state == {"plan": plan}


def test_every_change_in_place_is_in_the_next_checkpoint(memory):
    state = {"messages": [{"text": prose(n), "seen": 1} for n in range(20)], "a": 1, "b": 2}
    changes = [
        lambda: state["messages"][7].update(text="edited"),
        lambda: state["messages"][9].update(seen=True),
        lambda: state["messages"][9].update(seen=1.0),
        lambda: state.update(a=state.pop("a")),
        lambda: state["messages"].pop(0),
        lambda: state["messages"].reverse(),
        lambda: None,
    ]
    memory.resume()
    memory.commit(state)
    for change in changes:
        change()
        assert repr(memory.checkpoints.load(memory.commit(state)).state) == repr(state)
