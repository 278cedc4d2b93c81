"""How much is stored, and in what form."""

from pathlib import Path

import msgspec
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from hived_memory import Run, RunMemory, local
from hived_memory.integrations.langgraph import HivedSaver, threads
from tests.integrations.langgraph.graphs import (
    GOLDEN_VALUES,
    THREAD,
    DeltaNotes,
    chain,
    chat,
    put,
    thread,
)
from tests.support import plain_kv, prose, stored_keys

GOLDEN = Path(__file__).parent / "golden" / "langgraph-2.msgpack"


def messages(texts):
    return [AIMessage(text, id=str(number)) for number, text in enumerate(texts)]


def volume_size(memory):
    return memory.journal("langgraph/chat").checkpoints.list()[-1].size


def test_ten_times_the_steps_store_ten_times_the_bytes(hive):
    def stored_after(steps):
        with RunMemory(hive.grant(run := hive.run())) as memory:
            chat(HivedSaver(memory), steps).invoke({"messages": []}, THREAD)
            assert volume_size(memory) < 1.5 * 2000 * steps
        return sum(map(len, stored_keys(hive, run).values()))

    assert stored_after(150) < 20 * stored_after(15)


@pytest.mark.parametrize(
    "shape",
    [
        messages,
        lambda texts: messages(texts)[-20:],
        lambda texts: [{"role": "user", "content": text} for text in texts],
        lambda texts: {"files": {f"{n}.txt": text for n, text in enumerate(texts)}},
        lambda texts: [Send("tools", {"state": {"messages": messages(texts)}})],
        lambda texts: _DeltaSnapshot(messages(texts)),
    ],
    ids=["messages", "window", "dicts", "files", "send", "snapshot"],
)
def test_a_text_is_stored_once_wherever_it_is(next_memory, shape):
    texts = [prose(n, 2000) for n in range(40)]
    for lengths in (range(20), range(20, 41)):
        saver = HivedSaver(memory := next_memory())
        for length in lengths:
            put(saver, value=shape(texts[:length]))
    assert volume_size(memory) < 1.5 * 2000 * len(texts)
    assert saver.get(THREAD)["channel_values"] == {"value": shape(texts)}


def test_a_value_larger_than_a_grpc_message_is_saved(next_saver):
    put(next_saver(), value=(large := prose(0, 100_000) * 100))
    assert next_saver().get(THREAD)["channel_values"]["value"] == large


def test_prune_and_delete_erase(hive, run, next_saver):
    def stored():
        everything = b"".join(stored_keys(hive, run).values())
        return [n for n in range(5) if f"<{n}>".encode() * 9 in everything]

    saver = next_saver()
    for number in range(5):
        put(saver, value=f"<{number}>" * 100_000)
    put(saver, thread("other"), value="kept")
    saver.prune(["chat", "absent"])
    assert stored() == [4]
    saver.delete_thread("chat")
    assert stored() == []
    assert [each.checkpoint["channel_values"] for each in next_saver().list(None)] == [
        {"value": "kept"}
    ]


class Drafts(DeltaNotes):
    draft: str


def test_history_leaves_the_latest_state_and_can_still_be_read_and_forked(tmp_path):
    def build(saver):
        def write(state):
            return {"notes": [len(state["notes"])], "draft": prose(len(state["notes"]), 9000)}

        builder = StateGraph(Drafts).add_node("write", chain(None, Drafts, write=write))
        builder.add_node("ask", lambda _: {"notes": [interrupt("more?")]})
        builder.add_edge(START, "write").add_edge("write", "ask")
        builder.add_conditional_edges("ask", lambda s: "write" if s["notes"][-1] else END)
        return builder.compile(saver)

    def story(new_saver):
        build(new_saver()).invoke({"notes": []}, THREAD)
        for _ in range(7):
            build(new_saver()).invoke(Command(resume=True), THREAD)
        history = list(build(new_saver()).get_state_history(THREAD))
        old = history[-4]
        seen = [
            [(each.values, each.next, each.metadata["step"]) for each in history],
            [each.values for each in build(new_saver()).get_state_history(THREAD, limit=9)],
            build(new_saver()).get_state(old.config).values,
            build(new_saver()).get_state(old.tasks[0].state).values,
        ]
        forked = build(new_saver()).update_state(old.config, {"notes": ["fork"]})
        build(new_saver()).invoke(None, forked)
        return [*seen, build(new_saver()).get_state(THREAD).values]

    with RunMemory(local(tmp_path / "agent.db", run="r")) as memory:
        reference = InMemorySaver()
        assert story(lambda: HivedSaver(memory)) == story(lambda: reference)
        assert volume_size(memory) < 6 * 9000


def test_a_thread_that_was_put_to_rest_goes_on(next_saver, monkeypatch):
    monkeypatch.setattr(threads, "_THREADS_KEPT", 1)
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0)
    saver = next_saver()

    def use_another(_):
        put(saver, thread("other"), value=1)
        return {"notes": ["a"]}

    chain(saver, DeltaNotes, a=use_another, b=use_another).invoke({"notes": []}, THREAD)
    assert chain(next_saver(), DeltaNotes, a=use_another).get_state(THREAD).values == {
        "notes": ["a", "a"]
    }


def test_the_golden_sample_opens(hive):
    run = Run("test", "agent", "golden")
    for key, value in msgspec.msgpack.decode(GOLDEN.read_bytes()).items():
        for _ in range(2):  # A head is above version 1.
            plain_kv(hive, run, "put", key, value, {})
    with RunMemory(hive.grant(run)) as memory:
        latest, *_, first = (saver := HivedSaver(memory)).list(THREAD)
        assert latest.checkpoint["channel_values"] == GOLDEN_VALUES
        assert latest.pending_writes == [("task", "messages", [AIMessage("Hi", id="2")])]
        assert first.checkpoint["channel_values"] == {"filler": "x" * 33_000}
        put(saver, latest.config, more=1)
        assert len(list(saver.list(THREAD))) == 3
