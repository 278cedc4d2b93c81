"""The saver stays truthful when it is watched, raced, replaced, cut off or cancelled."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from typing import Annotated, TypedDict

import pytest

from hived_memory import AsyncRunMemory, Operator, RunMemory, local
from hived_memory.errors import (
    CommitInDoubtError,
    ConflictError,
    PermissionDeniedError,
    StaleAttemptError,
    UsageError,
)
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import (
    THREAD,
    DeltaNotes,
    Notes,
    chain,
    fork,
    killed_after_each_write,
    note,
    put,
    thread,
)
from tests.support import prose, stored_keys


def graph_of(saver):
    return chain(saver, a=note("a"))


def saved_notes(saver):
    return graph_of(saver).get_state(THREAD).values.get("notes")


def test_a_reader_follows_a_live_graph_and_reads_its_closed_run(hive, run, next_saver):
    with RunMemory(hive.grant(run, attempt=7, access="read")) as memory:
        watcher = HivedSaver(memory)

        def look(_):
            return {"notes": [saved_notes(watcher)]}

        result = chain(next_saver(), a=note("a"), b=look, c=look).invoke({"notes": []}, THREAD)
        assert result["notes"] == ["a", ["a"], ["a", ["a"]]]
        with pytest.raises(PermissionDeniedError, match="read-only"):
            graph_of(watcher).invoke({"notes": []}, THREAD)
    Operator(hive.issuer).close(run.colony, run.uid)
    assert saved_notes(next_saver()) == result["notes"]


def test_the_runs_of_a_session_take_turns_on_one_thread(hive):
    def memory():
        return RunMemory(hive.grant(hive.run(session="s"), shared={"session": "write"}))

    with memory() as one, memory() as two:
        first, second = (graph_of(HivedSaver(each.shared("session"))) for each in (one, two))
        for turn, graph in enumerate([first, second, first]):
            result = graph.invoke({"notes": [turn]}, THREAD)
        assert result["notes"] == [0, "a", 1, "a", 2, "a"]
        assert saved_notes(HivedSaver(one)) is None


@pytest.mark.parametrize("schema", [Notes, DeltaNotes])
@pytest.mark.parametrize("rival", ["the same saver", "another saver", "another handle"])
def test_of_two_calls_at_once_on_a_thread_the_loser_is_told(hive, run, rival, schema):
    started, overtaken = threading.Event(), threading.Event()

    def slow(_):
        started.set()
        overtaken.wait()
        return {"notes": ["slow"]}

    with RunMemory(grant := hive.grant(run)) as memory, RunMemory(grant) as twin:
        saver = HivedSaver(memory)
        other = {"another saver": HivedSaver(memory), "another handle": HivedSaver(twin)}
        winner = chain(other.get(rival, saver), schema, a=note("a"))
        with ThreadPoolExecutor() as pool:
            loser = pool.submit(chain(saver, schema, a=slow).invoke, {"notes": [1]}, THREAD)
            started.wait()
            try:
                assert winner.invoke({"notes": [2]}, THREAD)["notes"] == [1, 2, "a"]
            finally:
                overtaken.set()
            with pytest.raises(ConflictError, match="one call at a time"):
                loser.result()
        again = chain(saver, schema, a=note("a")).invoke({"notes": [3]}, THREAD)
        assert again["notes"] == [1, 2, "a", 3, "a"]


def test_of_many_racing_calls_each_is_kept_whole_or_told(tmp_path):
    def race(saver, name):
        graph, kept = fork(saver, DeltaNotes, a=note("a"), b=note("b")), []
        for turn in range(8):
            with suppress(ConflictError):
                kept.append(graph.invoke({"notes": [name, turn]}, THREAD)["notes"])
        return kept

    with RunMemory(local(tmp_path / "agent.db", run="r")) as memory, ThreadPoolExecutor() as pool:
        saver = HivedSaver(memory)
        raced = list(pool.map(race, [saver, saver, HivedSaver(memory)], "xyz"))
        final = race(HivedSaver(memory), "last")[0]
    assert all(final[: len(notes)] == notes for kept in raced for notes in kept)


def test_of_two_updates_at_once_the_loser_is_told(next_saver):
    def overtaking(notes, more):
        if more == ["slow"]:
            graph.update_state(THREAD, {"notes": ["quick"]}, "a")
        return notes + more

    schema = TypedDict("Overtaken", {"notes": Annotated[list, overtaking]})  # noqa: UP013
    (graph := chain(next_saver(), schema, a=note("a"))).invoke({"notes": []}, THREAD)
    with pytest.raises(ConflictError, match="one call at a time"):
        graph.update_state(THREAD, {"notes": ["slow"]}, "a")
    assert graph.get_state(THREAD).values == {"notes": ["a", "quick"]}


@pytest.mark.parametrize("schema", [Notes, DeltaNotes])
def test_an_update_during_a_run_is_a_branch_beside_it(next_saver, schema):
    branches = []

    def editing(_):
        branches.extend(graph.update_state(THREAD, {"notes": [n]}, "b") for n in "xy")
        return {"notes": ["a"]}

    graph = chain(next_saver(), schema, a=editing, b=note("b"))
    assert graph.invoke({"notes": [1]}, THREAD) == {"notes": [1, "a", "b"]}
    reader = chain(next_saver(), schema, a=editing, b=note("b"))
    assert reader.get_state(THREAD).values == {"notes": [1, "a", "b"]}
    assert reader.get_state(branches[-1]).values == {"notes": [1, "x", "y"]}


def test_a_replaced_attempt_is_refused_and_stays_so(next_saver):
    old = graph_of(next_saver())
    old.invoke({"notes": ["old"]}, THREAD)
    (new := next_saver()).resume()
    for config in (THREAD, THREAD, thread("other")):
        with pytest.raises(StaleAttemptError):
            old.invoke({"notes": ["late"]}, config)
    with pytest.raises(StaleAttemptError):
        old.checkpointer.delete_thread("chat")
    assert graph_of(new).invoke({"notes": ["new"]}, THREAD)["notes"] == ["old", "a", "new", "a"]


def test_an_attempt_that_is_replaced_in_a_node_runs_no_further_node(next_saver):
    old, ran = next_saver(), []

    def replaced(_):
        graph_of(next_saver()).update_state(thread("chat"), {"notes": ["new"]}, "a")

    with pytest.raises(StaleAttemptError):
        chain(old, a=replaced, b=ran.append).invoke({"notes": []}, THREAD)
    assert (ran, saved_notes(old)) == ([], ["new"])


@pytest.mark.parametrize("lands", [True, False])
def test_after_a_commit_in_doubt_the_saver_shows_what_is_saved(hive, next_memory, lands):
    config = put(saver := HivedSaver(next_memory(timeout=2, retry_for=0)), value="old")
    fault = hive.faults.delay(1, op="kv.put")
    with pytest.raises(CommitInDoubtError):
        put(saver, config, value="new")
    if lands:
        fault.release()

    assert saver.get(THREAD)["channel_values"] == {"value": "new" if lands else "old"}
    put(saver, config, value="next")
    assert len(list(saver.list(THREAD))) == 2 + lands


def test_cancelling_a_graph_lets_its_commit_finish(hive, style):
    async def drone():
        async with AsyncExitStack() as stack:
            if style == "sync":
                memory = stack.enter_context(RunMemory(hive.grant()))
            else:
                memory = await stack.enter_async_context(AsyncRunMemory(hive.grant()))
            graph = graph_of(saver := HivedSaver(memory))
            await graph.ainvoke({"notes": []}, THREAD)
            fault = hive.faults.pause(1, op="kv.put")
            update = asyncio.create_task(graph.aupdate_state(THREAD, {"notes": ["edit"]}))
            await asyncio.to_thread(fault.struck.wait)
            update.cancel()
            await asyncio.wait([update])
            fault.release()

            assert await saver.aget_tuple(THREAD) == await HivedSaver(memory).aget_tuple(THREAD)
            assert (await graph.ainvoke({"notes": ["next"]}, THREAD))["notes"][-2:] == ["next", "a"]

    asyncio.run(drone())


def test_a_kill_at_any_write_of_a_graph_or_a_prune_loses_nothing_and_leaves_nothing(hive):
    def work(memory):
        graph = chain(saver := HivedSaver(memory), dict, a=lambda _: {"kept": 1})
        if graph.get_state(THREAD).values != {"kept": 1}:
            graph.invoke(None if saver.get_tuple(THREAD) else {"old": prose(0)}, THREAD)
        saver.prune(["chat"])

    for run, memory in killed_after_each_write(hive, RunMemory.resume, work):
        [saved] = HivedSaver(memory).list(THREAD)
        assert saved.checkpoint["channel_values"] == {"__root__": {"kept": 1}}
        assert prose(0).encode() not in b"".join(stored_keys(hive, run).values())


def test_the_drones_own_commits_and_calls_work_beside_the_saver(next_memory):
    paid = []
    for _ in range(2):
        (memory := next_memory()).resume()
        pay = lambda _, memory=memory: {"notes": [memory.call("pay", lambda: paid.append(1))]}  # noqa: E731
        result = chain(HivedSaver(memory), pay=pay).invoke({"notes": []}, THREAD)
    memory.commit({"own": 1})
    assert (paid, result["notes"]) == ([1], [None, None])
    assert (next_memory().resume().state, saved_notes(HivedSaver(memory))) == (
        {"own": 1},
        [None] * 2,
    )
    assert memory.kv.list() == []


def test_a_journal_that_the_saver_did_not_write_is_left_alone(tmp_path):
    with RunMemory(local(tmp_path / "agent.db", run="r")) as memory:
        (journal := memory.journal("langgraph/chat")).resume()
        journal.commit({"plan": 1})
        with pytest.raises(UsageError, match="not written by HivedSaver"):
            graph_of(HivedSaver(memory)).invoke({"notes": []}, THREAD)
        assert journal.resume().state == {"plan": 1}
