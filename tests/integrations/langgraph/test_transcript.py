"""Each new message appears once in its thread's transcript."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    HumanMessageChunk,
    RemoveMessage,
    ToolMessage,
)
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import MessagesState

from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import THREAD, chain, extend, put

CALL = {"name": "look", "args": {"at": 1}, "id": "c", "type": "tool_call"}


class WithoutIds(TypedDict):
    messages: Annotated[list, operator.add]


class WithDeltas(TypedDict):
    messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]


def agent(saver, schema=MessagesState):
    return chain(
        saver,
        schema,
        model=lambda _: {"messages": [AIMessage("", tool_calls=[CALL])]},
        tool=lambda _: {"messages": [ToolMessage("seen", tool_call_id="c")]},
    )


def transcript(memory):
    return memory.journal("langgraph/chat").transcript.read()


@pytest.mark.parametrize(
    ("schema", "durability"),
    [(MessagesState, None), (MessagesState, "exit"), (WithoutIds, None), (WithDeltas, None)],
)
def test_two_attempts_tell_each_message_once(next_memory, schema, durability):
    for _ in range(2):
        graph = agent(HivedSaver(memory := next_memory()), schema)
        graph.invoke({"messages": [HumanMessage("yes")]}, THREAD, durability=durability)

    assert [(entry.type, entry.role, entry.payload) for entry in transcript(memory)] == 2 * [
        ("message", "user", {"content": "yes"}),
        ("message", "assistant", {"content": "", "tool_calls": [CALL]}),
        ("message", "tool", {"content": "seen", "tool_call_id": "c", "status": "success"}),
    ]


def test_a_subgraph_tells_only_its_own_and_a_prune_keeps_only_what_remains(next_memory):
    saver = HivedSaver(memory := next_memory())
    graph = chain(saver, MessagesState, inner=agent(None))
    graph.invoke({"messages": [HumanMessage("secret", id="1")]}, THREAD)
    assert [entry.role for entry in transcript(memory)] == ["user", "assistant", "tool"]

    graph = agent(saver)
    saver.delete_thread("chat")
    graph.invoke({"messages": [HumanMessage("secret", id="1")]}, THREAD)
    graph.update_state(THREAD, {"messages": [RemoveMessage("1")]})
    assert [entry.role for entry in transcript(memory)] == ["user", "assistant", "tool"]
    saver.prune(["chat"])
    graph.update_state(THREAD, {"messages": [HumanMessage("more")]})
    assert [entry.role for entry in transcript(memory)] == ["assistant", "tool", "user"]


def test_an_odd_id_or_role_does_not_stop_the_graph(next_memory):
    odd = [ChatMessage("a", role="ju\0dge", id="\ud83d"), HumanMessageChunk("b", id="")]
    put(HivedSaver(memory := next_memory()), messages=odd)
    assert [(entry.role, entry.id) for entry in transcript(memory)] == [
        ("judge", None),
        ("user", None),
    ]


def test_it_can_be_turned_off(next_memory):
    agent(HivedSaver(memory := next_memory(), transcript=False)).invoke({"messages": []}, THREAD)
    assert transcript(memory) == []
