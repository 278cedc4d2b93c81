"""Graphs for the saver's tests. Run as a program, it is a Drone that is killed part-way."""

import operator
import os
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

from hived_memory import Grant, RunMemory
from hived_memory.errors import HivedMemoryError
from hived_memory.integrations.langgraph import HivedSaver
from tests.support import prose

THREAD = {"configurable": {"thread_id": "chat"}, "recursion_limit": 10_000}
GOLDEN_VALUES = {
    "messages": [HumanMessage("Hello", id="1"), AIMessage("Hi", id="2")],
    "numbers": list(range(600)),
    "tasks": [Send("work", {"messages": [HumanMessage("Hello", id="1")]})],
    "delta": _DeltaSnapshot(["a"]),
}


def thread(name):
    return {"configurable": {"thread_id": name}}


def put(saver, config=THREAD, **values):
    return saver.put(config, empty_checkpoint() | {"channel_values": values}, {"step": 1}, {})


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def extend(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


class DeltaNotes(TypedDict):
    notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


def note(text):
    return lambda _: {"notes": [text]}


def chain(saver, schema=Notes, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def fork(saver, schema=Notes, **branches):
    """`first`, then the branches in parallel, then `last`."""
    builder = StateGraph(schema).add_node("first", note("first")).add_node("last", note("last"))
    for name, branch in branches.items():
        builder.add_node(name, branch).add_edge("first", name)
    return builder.add_edge(START, "first").add_edge([*branches], "last").compile(saver)


def reply(state):
    return {"messages": [AIMessage(prose(len(state["messages"]), 2000))]}


def chat(saver, length, node=reply):
    builder = StateGraph(MessagesState).add_node("reply", node).add_edge(START, "reply")
    builder.add_conditional_edges(
        "reply", lambda s: "reply" if len(s["messages"]) < length else END
    )
    return builder.compile(checkpointer=saver)


def killed_after_each_write(hive, prepare, work):
    """Yield a Run and its second attempt, which did `work` again after the first died in it."""
    for write in count(1):
        with RunMemory(hive.grant(run := hive.run())) as memory:
            prepare(memory)
            fault = hive.faults.die(write, after=True)
            with suppress(HivedMemoryError):
                work(memory)
            is_killed = fault.struck.is_set()
        hive.faults.clear()
        with RunMemory(hive.grant(run, attempt=2)) as memory:
            work(memory)
            yield run, memory
        if not is_killed:
            assert write > 5
            return


def job(saver, ledger, *, dies):
    def work(name):
        def node(_):
            with ledger.open("a") as file:
                print(name, file=file)
            if name == "slow" and dies:
                while not any(task.result for task in graph.get_state(THREAD).tasks):
                    time.sleep(0.005)
                os.kill(os.getpid(), signal.SIGKILL)
            return {"notes": [name]}

        return node

    builder = StateGraph(Notes)
    for name in ("plan", "quick", "slow", "report"):
        builder.add_node(name, work(name))
    builder.add_edge(START, "plan").add_edge("plan", "quick").add_edge("plan", "slow")
    graph = builder.add_edge(["quick", "slow"], "report").compile(saver)
    return graph


if __name__ == "__main__":
    with RunMemory(Grant(sys.argv[1], sys.stdin.read())) as memory:
        doomed = job(HivedSaver(memory), Path(sys.argv[2]), dies=True)
        doomed.invoke({"notes": []}, THREAD)
