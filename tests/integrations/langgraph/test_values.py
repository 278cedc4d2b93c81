"""What is saved comes back, changes in place included, and nothing else is ever loaded."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, TypedDict

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, Send
from pydantic import BaseModel, Field

from hived_memory import RunMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import THREAD, chain, chat, thread
from tests.support import prose, stored_events, stored_keys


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

    @settings(max_examples=30)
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


class Answer(BaseModel):
    total: int = Field(0, alias="Total")


class Planned(TypedDict):
    plans: dict[str, list[Plan]]


ODD_VALUES = [
    {(1, 2)},
    defaultdict(list, a=[1]),
    2**70,
    numpy.float64(0.5),
    "\ud83d",
    AIMessage("a").text,
    ToolMessage("a", tool_call_id="c", artifact=(date(2026, 1, 1), {1})),
    Command(goto=[Send("node", (1,), timeout=2)]),
]


def test_what_langgraphs_serializer_changes_or_refuses_comes_back_exactly(next_saver):
    put(next_saver(), ODD_VALUES)
    loaded = get(next_saver())
    assert (loaded, list(map(type, loaded))) == (ODD_VALUES, list(map(type, ODD_VALUES)))


def test_the_classes_that_a_graph_names_need_no_declaration(next_saver):
    def enclosing(kind):
        return lambda _: {"value": kind(Total=5)}

    kinds = frozendict(plan=Plan)
    for schema, node, expected in [
        (Planned, lambda _: {"plans": {"a": [globals()["Plan"]("ship")]}}, {"a": [Plan("ship")]}),
        (Anything, lambda _: {"value": Plan("ship")}, Plan("ship")),
        (Anything, lambda _: {"value": kinds["plan"]("look up")}, Plan("look up")),
        (Anything, enclosing(Answer), Answer(Total=5)),
    ]:
        config = thread(repr(expected))
        chain(next_saver(), schema, a=node).invoke({}, config)
        assert [*chain(next_saver(), schema, a=node).get_state(config).values.values()] == [
            expected
        ]


def test_a_class_that_a_node_imports_lazily_needs_no_declaration(next_saver):
    def build():
        module = {"__name__": "agent"}
        exec(
            "lazy from tests.codec.samples import Point\nnode = lambda _: {'value': Point(1)}",
            module,
        )
        return chain(next_saver(), Anything, a=module["node"])

    result = build().invoke({}, THREAD)
    assert build().get_state(THREAD).values == result


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_an_agents_structured_output_needs_no_declaration(next_saver):
    class Model(GenericFakeChatModel):
        def with_structured_output(self, schema):
            return RunnableLambda(lambda _: schema(Total=5))

    def build():
        model = Model(messages=iter(["done"]))
        return create_react_agent(model, [], response_format=Answer, checkpointer=next_saver())

    build().invoke({"messages": ["sum"]}, THREAD)
    assert build().get_state(THREAD).values["structured_response"] == Answer(Total=5)


def test_any_other_class_is_refused_by_name_until_it_is_declared(next_memory, next_saver):
    def build(saver):
        return chain(saver, Anything, a=lambda _: {"value": [globals()["Plan"]("ship")]})

    with pytest.raises(InvalidInputError, match=r"state\['value'\]\[0\] .*types=\[Plan\]"):
        build(next_saver()).invoke({"value": 1}, THREAD)
    build(HivedSaver(next_memory(types=[Plan]))).invoke(None, THREAD)

    with pytest.raises(InvalidInputError, match=r"class Plan, which is not declared"):
        build(next_saver()).get_state(THREAD)
    assert get(HivedSaver(next_memory(types=[Plan]))) == [Plan("ship")]


def test_a_serializer_refuses_a_class_that_it_blocks_or_cannot_find(next_saver, monkeypatch):
    with pytest.raises(InvalidInputError, match=r"allowed_msgpack_modules=.*'Plan'"):
        put(next_saver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)), Plan("ship"))

    serde = JsonPlusSerializer(allowed_msgpack_modules=[Plan])
    put(next_saver(serde=serde), Plan("ship"))
    assert get(next_saver().with_allowlist([(Plan.__module__, "Plan")])) == Plan("ship")
    monkeypatch.delattr(sys.modules[Plan.__module__], "Plan")
    with pytest.raises(InvalidInputError, match=r"cannot import the class .*Plan"):
        get(next_saver(serde=serde))


def test_a_serializer_keeps_the_keys_of_a_large_dict(next_saver):
    put(next_saver(serde=JsonPlusSerializer()), large := {(n, n): prose(n) for n in range(3)})
    assert get(next_saver(serde=JsonPlusSerializer())) == large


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
        with pytest.raises(InvalidInputError):
            put(saver, ["new", value])
        with pytest.raises(InvalidInputError):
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
    with RunMemory(hive.grant(run)) as memory:
        chat(HivedSaver(memory, serde), 20).invoke({"messages": []}, THREAD)

    stored = b"".join(stored_keys(hive, run).values())
    assert prose(3, 50).encode() not in stored
    assert stored_events(hive, run, "") == []
    assert len(stored) < 20 * 2000 * 4
    messages = chat(next_saver(serde=serde), 20).get_state(THREAD).values["messages"]
    assert [message.content for message in messages] == [prose(n, 2000) for n in range(20)]
