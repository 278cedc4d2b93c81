"""How much is stored, and in what form."""

from pathlib import Path

import msgspec
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send

from hived_memory import RunMemory
from hived_memory.errors import ConfigError, DataLossError
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import THREAD, chat, thread
from tests.support import prose, stored_keys

GOLDEN = Path(__file__).parent / "golden" / "langgraph-1.msgpack"
GOLDEN_VALUES = {
    "messages": [HumanMessage("Hello", id="1"), AIMessage("Hi", id="2")],
    "numbers": list(range(600)),
    "tasks": [Send("work", {"messages": [HumanMessage("Hello", id="1")]})],
    "delta": _DeltaSnapshot(["a"]),
}


def put(saver, config=THREAD, **values):
    return saver.put(config, empty_checkpoint() | {"channel_values": values}, {"step": 1}, {})


def messages(texts):
    return [AIMessage(text, id=str(number)) for number, text in enumerate(texts)]


def log_size(memory):
    pages = sum(len(page.value) for page in memory.kv.list("langgraph/"))
    return pages + len(memory.checkpoints.load().state["tail"])


def test_ten_times_the_steps_store_ten_times_the_bytes(hive):
    def stored_after(steps):
        with RunMemory(hive.grant(run := hive.run())) as memory:
            chat(HivedSaver(memory), steps).invoke({"messages": []}, THREAD, durability="sync")
            assert log_size(memory) < 1.5 * 2000 * steps
            assert max(each.size for each in memory.checkpoints.list()) < 70_000
        return sum(map(len, stored_keys(hive, run).values()))

    assert stored_after(300) < 12 * stored_after(30)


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
    assert log_size(memory) < 1.5 * 2000 * len(texts)
    assert saver.get(THREAD)["channel_values"] == {"value": shape(texts)}


def test_a_value_larger_than_a_grpc_message_is_saved(next_saver):
    put(next_saver(), value=(large := prose(0, 100_000) * 100))
    assert next_saver().get(THREAD)["channel_values"]["value"] == large


def test_prune_and_delete_free_pages(next_memory, next_saver):
    saver = HivedSaver(memory := next_memory())
    for number in range(5):
        put(saver, value=prose(number, 80_000))
    put(saver, thread("other"), value="kept")
    saver.prune(["chat"])
    assert 80_000 < log_size(memory) < 90_000
    saver.delete_thread("chat")
    assert log_size(memory) < 1000
    assert next_saver().get(thread("other"))["channel_values"] == {"value": "kept"}


@pytest.mark.parametrize(
    "damage", [lambda kv, key: kv.delete(key), lambda kv, key: kv.put(key, b"x")]
)
def test_a_damaged_page_is_an_error_not_an_empty_thread(next_memory, next_saver, damage):
    put(HivedSaver(memory := next_memory()), value=prose(0, 80_000))
    damage(memory.kv, memory.kv.list("langgraph/")[0].key)
    with pytest.raises(DataLossError, match="langgraph/pages/"):
        next_saver().get(THREAD)


def restore(memory, **changes):
    golden = msgspec.msgpack.decode(GOLDEN.read_bytes())
    memory.resume()
    for key, value in golden["kv"].items():
        memory.kv.put(key, value)
    memory.commit(golden["state"] | changes)


def test_the_golden_sample_opens(next_memory, next_saver):
    restore(next_memory())
    latest, first = next_saver().list(THREAD)
    assert latest.checkpoint["channel_values"] == GOLDEN_VALUES
    assert (latest.metadata, latest.parent_config) == ({"step": 1}, first.config)
    assert latest.pending_writes == [("task", "messages", [AIMessage("Hi", id="2")])]
    assert first.checkpoint["channel_values"] == {"filler": "x" * 2000}


def test_a_newer_format_is_refused(next_memory, next_saver):
    restore(next_memory(), **{"hived-memory/langgraph": 2})
    with pytest.raises(ConfigError, match="upgrade hived-memory"):
        next_saver().get(THREAD)
