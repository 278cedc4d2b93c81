"""What is saved comes back, changes in place included, and nothing else is ever loaded."""

import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Send

from hived_memory.errors import InvalidInputError
from tests.integrations.langgraph.graphs import THREAD, chain, chat
from tests.support import prose, stored_keys


@dataclass
class Plan:
    goal: str


class Anything(TypedDict):
    value: Any


def put(saver, value):
    return saver.put(THREAD, empty_checkpoint() | {"channel_values": {"value": value}}, {}, {})


def get(saver, config=THREAD):
    return saver.get_tuple(config).checkpoint["channel_values"]["value"]


scalars = st.one_of(
    st.sampled_from([None, 0, 0.0, -0.0, False, 1, 1.0, True, b"", "", "\0", float("nan")]),
    st.sampled_from([datetime(2026, 1, 1, tzinfo=UTC), "2026-01-01T00:00:00Z", {1}]),
    st.builds(prose, st.integers(0, 3), st.sampled_from([50, 2000])),
    st.builds(AIMessage, st.sampled_from(["a", "b"]), id=st.sampled_from([None, "1"])),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.builds(lambda item, count: [item] * count, scalars, st.sampled_from([32, 33, 1025])),
        st.dictionaries(st.sampled_from(["a", "b", 1]), inner),
        st.builds(Send, st.just("node"), inner),
    ),
    max_leaves=6,
)


def test_values_come_back_exactly(next_saver):
    saver, saved = next_saver(), []

    @settings(max_examples=80)
    @given(values)
    def save(value):
        saved.append((put(saver, value), repr(value)))

    save()
    saver = next_saver()
    for config, expected in saved:
        assert repr(get(saver, config)) == expected


@pytest.mark.parametrize("others", [0, 70])
def test_each_change_in_place_is_saved(next_saver, others):
    call = {"name": "search", "args": {"page": 1, "query": "a"}, "id": "c"}
    asked = AIMessage([{"type": "text", "text": "a"}], id="1", tool_calls=[call])
    answered = ToolMessage("a", tool_call_id="c", id="2", artifact={"at": {1}})
    plain, raw = HumanMessage("a"), {"role": "user", "content": prose(1, 2000)}
    messages = [*(AIMessage(f"{n}") for n in range(others)), answered, raw]
    messages[3:3], args = [asked, plain], asked.tool_calls[0]["args"]
    changes = [
        lambda: None,
        lambda: setattr(plain, "content", "b"),
        lambda: setattr(plain, "id", "3"),
        lambda: plain.additional_kwargs.update(seen=[]),
        lambda: plain.additional_kwargs["seen"].append(0),
        lambda: setattr(plain, "extra", 1),
        lambda: setattr(plain, "extra", 2),
        lambda: delattr(plain, "extra"),
        lambda: asked.content[0].update(text="b"),
        lambda: args.update(page=True),
        lambda: args.update(page=1.0),
        lambda: args.update(page=args.pop("page")),
        lambda: args.update(query=[1]),
        lambda: args.update(query={1}),
        lambda: answered.artifact["at"].add(2),
        lambda: raw.update(role="system"),
        lambda: messages.reverse(),
        lambda: messages.pop(0),
    ]
    saver, saved = next_saver(), []
    for change in changes:
        change()
        saved.append((put(saver, messages), repr(messages)))

    saver = next_saver()
    assert len({expected for _, expected in saved}) == len(changes) - 1
    assert [repr(get(saver, config)) for config, _ in saved] == [expected for _, expected in saved]


def test_a_node_that_edits_a_message_and_returns_nothing_has_it_saved(next_saver):
    def redact(state):
        state["messages"][0].content = "[redacted]"

    chain(next_saver(), MessagesState, redact=redact).invoke(
        {"messages": [HumanMessage("secret")]}, THREAD, durability="sync"
    )
    after, before, _ = chain(next_saver(), MessagesState, redact=redact).get_state_history(THREAD)
    assert [s.values["messages"][0].content for s in (before, after)] == ["secret", "[redacted]"]


def test_changing_what_was_loaded_changes_nothing_saved(next_saver):
    put(saver := next_saver(), [AIMessage("a", id="1")])
    get(saver)[0].content = "b"
    assert get(saver)[0].content == "a"


def test_a_type_off_the_allow_list_is_refused_until_it_is_added(next_saver):
    graph = chain(next_saver(), Anything, plan=lambda _: {"value": [Plan("ship")]})
    with pytest.raises(InvalidInputError, match=r"allowed_msgpack_modules=.*'Plan'"):
        graph.invoke({"value": 1}, THREAD, durability="sync")
    assert graph.get_state(THREAD).values == {"value": 1}

    put(next_saver(serde=JsonPlusSerializer(allowed_msgpack_modules=[Plan])), Plan("ship"))
    assert get(next_saver().with_allowlist([(Plan.__module__, "Plan")])) == Plan("ship")


def test_loading_imports_nothing_off_the_allow_list(next_saver, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Plan:\n    def __init__(self, goal): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Plan, "__module__", "planted")
    put(next_saver(serde=JsonPlusSerializer(allowed_msgpack_modules=True)), Plan("ship"))
    del sys.modules["planted"]

    with pytest.raises(InvalidInputError, match="planted"):
        get(next_saver())
    assert "planted" not in sys.modules


def test_a_value_that_cannot_be_saved_costs_nothing(next_saver):
    put(saver := next_saver(), "kept")
    cycle = []
    cycle += [cycle, cycle]
    for value in (object(), cycle):
        with pytest.raises(TypeError):
            put(saver, ["new", value])
        with pytest.raises(TypeError):
            saver.put_writes(saver.get_tuple(THREAD).config, [("a", 1), ("b", value)], "task")
    assert (get(saver), saver.get_tuple(THREAD).pending_writes) == ("kept", [])
    put(saver, ["new"])
    assert get(next_saver()) == ["new"]


def test_an_encrypting_serializer_hides_messages_and_stores_them_once(hive, run, next_saver):
    class Scrambler:
        calls = 0

        def encrypt(self, plaintext):
            self.calls += 1
            return "scrambled", self.calls.to_bytes(4) + plaintext[::-1]

        def decrypt(self, _, ciphertext):
            return ciphertext[4:][::-1]

    serde = EncryptedSerializer(Scrambler())
    chat(next_saver(serde=serde), 20).invoke({"messages": []}, THREAD, durability="sync")

    stored = b"".join(stored_keys(hive, run).values())
    assert prose(3, 50).encode() not in stored
    assert len(stored) < 20 * 2000 * 4
    messages = chat(next_saver(serde=serde), 20).get_state(THREAD).values["messages"]
    assert [message.content for message in messages] == [prose(n, 2000) for n in range(20)]
