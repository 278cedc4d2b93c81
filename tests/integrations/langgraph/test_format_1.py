"""Threads that release 0.1.0 stored."""

from pathlib import Path

import msgspec
import pytest
from langchain_core.messages import AIMessage

from hived_memory import Operator, RunMemory
from hived_memory.errors import ConfigError, DataLossError
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import (
    GOLDEN_VALUES,
    THREAD,
    killed_after_each_write,
    put,
    thread,
)
from tests.support import stored_keys

GOLDEN = msgspec.msgpack.decode((Path(__file__).parent / "golden/langgraph-1.msgpack").read_bytes())
FILLER = b"x" * 2000


def restore(memory, **changes):
    memory.resume()
    for key, value in GOLDEN["kv"].items():
        memory.kv.put(key, value)
    memory.commit(GOLDEN["state"] | changes)
    return memory


def check_whole(saver, config=THREAD):
    *_, latest, first = saver.list(config)
    assert latest.checkpoint["channel_values"] == GOLDEN_VALUES
    assert (latest.metadata, latest.parent_config) == ({"step": 1}, first.config)
    assert latest.pending_writes == [("task", "messages", [AIMessage("Hi", id="2")])]
    assert first.checkpoint["channel_values"] == {"filler": FILLER.decode()}


def test_a_thread_is_read_without_a_write_even_on_a_closed_run(hive, run, next_memory):
    restore(next_memory()).close()
    Operator(hive.issuer).close(run.colony, run.uid)
    with RunMemory(hive.grant(run, access="read")) as memory:
        check_whole(HivedSaver(memory))
        check_whole(HivedSaver(memory), None)


def test_a_thread_goes_on_after_the_drone_has_committed_its_own_state(next_memory, next_saver):
    memory = restore(next_memory())
    for step in range(4):
        memory.commit({"own": step})
    check_whole(saver := next_saver())
    put(saver, saver.get_tuple(THREAD).config, more=1)
    check_whole(saver := next_saver())
    assert saver.get(THREAD)["channel_values"] == {"more": 1}


@pytest.mark.parametrize(
    ("strategy", "own"),
    [("delete", None), ("keep_latest", {"own": 1}), ("delete", GOLDEN["state"] | {"own": 1})],
)
def test_erasing_a_thread_erases_the_old_log(hive, run, next_memory, next_saver, strategy, own):
    memory = restore(next_memory())
    if own:
        memory.commit(own)
    HivedSaver(memory).prune(["chat"], strategy=strategy)

    assert FILLER not in b"".join(stored_keys(hive, run).values())
    assert len(list(next_saver().list(None))) == (strategy == "keep_latest")
    memory = next_memory()
    assert memory.resume().state == (own and {"own": 1})
    assert len(memory.checkpoints.list()) == 1
    assert memory.kv.list() == []


def test_a_kill_at_any_write_of_an_erase_spares_the_other_threads(hive):
    # The same log again, for a thread with another name.
    log = b"".join([*GOLDEN["kv"].values(), GOLDEN["state"]["tail"]])
    both = {"pages": [], "count": 2 * GOLDEN["state"]["count"]}
    both["tail"] = log + log.replace(b"\xa4chat", b"\xa4else")

    def prepare(memory):
        memory.resume()
        memory.commit(GOLDEN["state"] | both)

    def erase(memory):
        HivedSaver(memory).delete_thread("chat")

    for run, memory in killed_after_each_write(hive, prepare, erase):
        assert HivedSaver(memory).get_tuple(THREAD) is None
        check_whole(HivedSaver(memory), thread("else"))
        assert b"\xa4chat" not in b"".join(stored_keys(hive, run).values())


def test_a_damaged_page_is_an_error_not_an_empty_thread(next_memory, next_saver):
    restore(next_memory()).kv.put(next(iter(GOLDEN["kv"])), b"x")
    with pytest.raises(DataLossError, match="langgraph/pages/"):
        next_saver().get(THREAD)


def test_an_unknown_format_is_refused(next_memory, next_saver):
    restore(next_memory(), **{"hived-memory/langgraph": 9})
    with pytest.raises(ConfigError, match="upgrade hived-memory"):
        next_saver().get(THREAD)
