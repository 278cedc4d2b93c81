"""The saver stays truthful when it is replaced, cut off or cancelled."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from hived_memory import AsyncRunMemory, RunMemory
from hived_memory.errors import HivedMemoryError, StaleAttemptError, UnavailableError, UsageError
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import THREAD, chain, note
from tests.support import prose


def graph_of(saver):
    return chain(saver, a=note("a"))


def saved_notes(saver):
    return graph_of(saver).get_state(THREAD).values.get("notes")


@pytest.mark.parametrize("attempt", [1, 2])
def test_a_replaced_attempt_is_refused_and_stays_so(hive, run, next_saver, attempt):
    old = graph_of(next_saver())
    old.invoke({"notes": ["old"]}, THREAD)
    with RunMemory(hive.grant(run, attempt=attempt)) as memory:
        (new := HivedSaver(memory)).resume()
        for _ in range(2):
            with pytest.raises(StaleAttemptError):
                old.invoke({"notes": ["late"]}, THREAD, durability="sync")
        with pytest.raises(StaleAttemptError):
            old.checkpointer.delete_thread("chat")
        assert graph_of(new).invoke({"notes": ["new"]}, THREAD)["notes"] == ["old", "a", "new", "a"]


def test_an_earlier_attempt_cannot_start_late(next_saver):
    old, new = next_saver(), next_saver()
    new.resume()
    with pytest.raises(StaleAttemptError):
        graph_of(old).invoke({"notes": []}, THREAD)


@pytest.mark.parametrize("lands", [True, False])
def test_after_a_failed_commit_only_resume_tells_what_is_saved(hive, next_memory, lands):
    graph = graph_of(saver := HivedSaver(next_memory(timeout=0.3, retry_for=0)))
    graph.invoke({"notes": []}, THREAD)
    fault = hive.faults.delay(1, op="kv.put")
    with pytest.raises(UnavailableError):
        saver.copy_thread("chat", "copy")
    if lands:
        fault.release()

    with pytest.raises(UsageError, match=r"may have landed.*resume\(\)"):
        graph.get_state(THREAD)
    with pytest.raises(UsageError, match="may have landed"):
        saver.delete_thread("chat")
    saver.resume()
    assert bool(saver.get_tuple({"configurable": {"thread_id": "copy"}})) == lands
    assert graph.invoke({"notes": []}, THREAD)["notes"] == ["a", "a"]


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

            seen = await saver.aget_tuple(THREAD)
            await saver.aresume()
            assert await saver.aget_tuple(THREAD) == seen
            assert (await graph.ainvoke({"notes": ["next"]}, THREAD))["notes"][-2:] == ["next", "a"]

    asyncio.run(drone())


def test_a_kill_at_any_write_of_a_page_or_a_prune_loses_nothing(hive):
    large = prose(0, 70_000)

    def drone(bootstrap):
        with RunMemory.from_bootstrap(bootstrap) as memory:
            graph = graph_of(saver := HivedSaver(memory))
            if graph.get_state(THREAD).values.get("notes") != [large, "a"]:
                given = None if saver.get_tuple(THREAD) else {"notes": [large]}
                graph.invoke(given, THREAD, durability="sync")
            saver.prune(["chat"])

    runs = list(hive.kill_at_every_write(drone))
    assert len(runs) > 10
    for run in runs:
        with RunMemory(hive.grant(run)) as memory:
            assert saved_notes(HivedSaver(memory)) == [large, "a"]


@pytest.mark.parametrize("state", [{"plan": 1}, [], None])
def test_state_that_the_saver_did_not_write_is_left_alone(next_memory, state):
    (memory := next_memory()).resume()
    memory.commit(state)
    saver = HivedSaver(next_memory())
    for _ in range(2):
        with pytest.raises(UsageError, match="not written by HivedSaver"):
            saver.copy_thread("a", "b")
    assert next_memory().resume().state == state


def test_two_savers_on_one_handle_do_not_overwrite_each_other(next_memory, next_saver):
    memory = next_memory()
    first, second = HivedSaver(memory), HivedSaver(memory)
    first.resume()
    graph_of(second).invoke({"notes": ["second"]}, THREAD)
    with pytest.raises(HivedMemoryError, match="share one HivedSaver"):
        graph_of(first).invoke({"notes": ["first"]}, THREAD)
    assert saved_notes(next_saver()) == ["second", "a"]
