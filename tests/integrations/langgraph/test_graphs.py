"""Real graphs. What one attempt saved is read by the next, so it has been through the server."""

import asyncio
import runpy
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from hived_memory import AsyncRunMemory
from hived_memory.errors import InvalidInputError, UsageError
from hived_memory.integrations.langgraph import HivedSaver
from tests.integrations.langgraph.graphs import (
    THREAD,
    DeltaNotes,
    Notes,
    chain,
    fork,
    job,
    note,
    thread,
)

ROOT = Path(__file__).parents[3]


def ask(_):
    return {"notes": [interrupt("go on?")]}


def notes(graph, config=THREAD):
    return graph.get_state(config).values.get("notes")


def story(graph):
    return [(s.values, s.next, s.metadata["step"]) for s in graph.get_state_history(THREAD)]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("schema", [Notes, DeltaNotes])
def test_history_is_what_langgraphs_own_saver_keeps(next_saver, schema, durability):
    def build(saver):
        return fork(saver, schema, a=note("a"), b=ask, c=note("c"))

    reference = build(InMemorySaver())
    for given in [
        {"notes": ["one"]},
        Command(resume="yes"),
        {"notes": ["two"]},
        Command(resume="no"),
    ]:
        expected = reference.invoke(given, THREAD, durability=durability)["notes"]
        assert build(next_saver()).invoke(given, THREAD, durability=durability)["notes"] == expected
    assert story(build(next_saver())) == story(reference)


def test_an_interrupt_in_a_subgraph_is_resumed_by_the_next_attempt(next_saver):
    ran = []

    def build():
        inner = chain(None, before=lambda _: ran.append("before"), ask=ask)
        return chain(next_saver(), inner=inner, after=note("after"))

    build().invoke({"notes": []}, THREAD, durability="sync")
    graph = build()
    assert graph.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("ask",)
    assert graph.invoke(Command(resume="yes"), THREAD)["notes"] == ["yes", "after"]
    assert ran == ["before"]


def test_an_interrupt_is_answered_from_inside_the_stream_that_shows_it(next_saver, style):
    graph = chain(next_saver(), ask=lambda _: {"notes": [interrupt(n) for n in range(3)]})

    def answer(given, number):
        for chunk in graph.stream(given, THREAD):
            if "__interrupt__" in chunk:
                answer(Command(resume=f"#{number}"), number + 1)

    async def aanswer(given, number):
        async for chunk in graph.astream(given, THREAD):
            if "__interrupt__" in chunk:
                await aanswer(Command(resume=f"#{number}"), number + 1)

    answer({"notes": []}, 0) if style == "sync" else asyncio.run(aanswer({"notes": []}, 0))
    assert notes(graph) == ["#0", "#1", "#2"]


def test_parallel_branches_are_all_saved(next_memory):
    def build(memory):
        builder = StateGraph(Notes).add_node("work", lambda number: {"notes": [number]})
        builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(100)])
        return builder.compile(HivedSaver(memory))

    build(next_memory()).invoke({"notes": []}, THREAD)

    last, before, _ = build(next_memory()).get_state_history(THREAD)
    assert (
        last.values["notes"] == [task.result["notes"][0] for task in before.tasks] == [*range(100)]
    )


@pytest.mark.parametrize("schema", [Notes, DeltaNotes])
def test_time_travel_forks_a_thread_and_keeps_both_branches(next_saver, schema):
    def build():
        return chain(next_saver(), schema, a=note("a"), b=note("b"))

    (graph := build()).invoke({"notes": []}, THREAD, durability="sync")
    end, before_b, *_ = graph.get_state_history(THREAD)
    graph.invoke(None, graph.update_state(before_b.config, {"notes": ["edit"]}), durability="sync")

    graph = build()
    assert notes(graph) == ["a", "edit", "b"]
    assert notes(graph, end.config) == ["a", "b"]


def test_a_killed_graph_resumes_without_repeating_a_finished_node(hive, run, next_saver, tmp_path):
    ledger = tmp_path / "ledger"
    command = [sys.executable, "-m", "tests.integrations.langgraph.graphs", hive.endpoint, ledger]
    drone = subprocess.run(command, input=hive.grant(run).token, text=True, cwd=ROOT)
    assert drone.returncode == -signal.SIGKILL

    result = job(next_saver(), ledger, dies=False).invoke(None, THREAD, durability="sync")

    assert result["notes"] == ["plan", "quick", "slow", "report"]
    assert sorted(ledger.read_text().split()) == ["plan", "quick", "report", "slow", "slow"]


def test_by_default_a_node_starts_only_once_the_one_before_is_saved(next_memory, style):
    memory = next_memory()

    def look(_):
        return {"notes": [notes(chain(HivedSaver(memory), a=note("")))]}

    graph = chain(HivedSaver(memory), a=note("a"), b=look, inner=chain(False, c=lambda _: None))
    given = {"notes": []}, (config := thread("chat"))
    result = graph.invoke(*given) if style == "sync" else asyncio.run(graph.ainvoke(*given))
    assert result["notes"][:2] == ["a", ["a"]]
    assert config == thread("chat")


def test_the_users_choice_of_durability_stands(next_saver):
    (graph := chain(next_saver(), a=note("a"))).invoke({"notes": []}, THREAD, durability="exit")
    assert len(story(graph)) == 1


@pytest.mark.parametrize("lost", ["the default", "the graph"])
def test_a_saver_that_cannot_see_how_it_is_called_says_so(next_memory, lost):
    class Hidden(HivedSaver):
        def __bool__(self):
            return lost == "the default" or super().__bool__()

        def get_tuple(self, config):
            if lost == "the default":
                return super().get_tuple(config)
            with ThreadPoolExecutor() as pool:
                return pool.submit(super().get_tuple, config).result()

    with pytest.warns(RuntimeWarning, match="durability='sync'"):
        result = chain(Hidden(next_memory()), a=note("a")).invoke({"notes": []}, THREAD)
    assert result == {"notes": ["a"]}


def test_a_thread_copied_from_a_saver_that_counts_in_text_goes_on(next_saver):
    (old := fork(InMemorySaver(), a=note("a"), b=ask)).invoke({"notes": []}, THREAD)
    saver = next_saver()
    for each in old.checkpointer.list(THREAD):
        saver.put(each.parent_config or THREAD, each.checkpoint, each.metadata, {})
        for task, writes in groupby(each.pending_writes, key=lambda write: write[0]):
            saver.put_writes(each.config, [write[1:] for write in writes], task)
    result = fork(next_saver(), a=note("again"), b=ask).invoke(Command(resume="b"), THREAD)
    assert result["notes"] == ["first", "a", "b", "last"]


def test_a_blocking_handle_serves_async_calls(next_saver):
    asyncio.run(fork(next_saver(), a=note("a"), b=ask).ainvoke({"notes": []}, THREAD))
    result = fork(next_saver(), a=note("again"), b=ask).invoke(Command(resume="b"), THREAD)
    assert result["notes"] == ["first", "a", "b", "last"]


def test_an_async_handle_serves_blocking_calls_only_from_other_threads(hive):
    inner = chain(None, inner=note("inner"))

    async def drone():
        async with AsyncRunMemory(hive.grant()) as memory:
            graph = chain(HivedSaver(memory), outer=lambda _: inner.invoke({"notes": []}))
            assert (await graph.ainvoke({"notes": []}, THREAD))["notes"] == ["inner"]
            with pytest.raises(UsageError, match="ainvoke"):
                graph.get_state(THREAD)
            return graph

    with pytest.raises(UsageError, match="ainvoke"):
        asyncio.run(drone()).get_state(THREAD)


def test_threads_whose_ids_look_alike_stay_apart(next_saver):
    names = ["a", "A", "a/", "a\0", "a%", "\u00e1", "a" * 5000, uuid.UUID(int=1), 7]
    graph = chain(next_saver(), a=note("a"))
    for number, name in enumerate(names):
        graph.invoke({"notes": [number]}, thread(name))
    graph.checkpointer.delete_thread("a")
    listed = {each.config["configurable"]["thread_id"] for each in next_saver().list(None)}
    assert listed == set(map(str, names[1:]))

    graph = chain(next_saver(), a=note("a"))
    assert [notes(graph, thread(name)) for name in names] == [
        None,
        *([n, "a"] for n in range(1, 9)),
    ]


def delta_graph(saver):
    return fork(saver, DeltaNotes, a=note("a"), b=note("b"))


def turns(count):
    return [each for n in range(count) for each in (n, "first", "a", "b", "last")]


@pytest.mark.parametrize("count", [1, 3])
def test_a_delta_channel_survives_prune_and_copy(next_saver, count):
    graph = delta_graph(saver := next_saver())
    for turn in range(count):
        graph.invoke({"notes": [turn]}, THREAD, durability="sync")
    for saved in saver.list(THREAD):
        asked = {"config": saved.config, "channels": ["notes", "absent"]}
        walked = BaseCheckpointSaver.get_delta_channel_history(saver, **asked)
        assert saver.get_delta_channel_history(**asked) == walked

    saver.prune(["chat"])
    saver.copy_thread("chat", "copy")
    saver.prune(["chat", "copy"])
    assert len(list(saver.list(THREAD))) == 1
    saver.delete_thread("chat")

    graph = delta_graph(next_saver())
    assert graph.invoke({"notes": [count]}, thread("copy"))["notes"] == turns(count + 1)


def test_deleting_an_earlier_invocation_leaves_a_delta_channel_whole(next_saver):
    graph = chain(saver := next_saver(), DeltaNotes, a=note("a"))
    for name in ("one", "two"):
        graph.invoke({"notes": [name]}, THREAD | {"metadata": {"run_id": name}})

    saver.delete_for_runs(["one"])

    graph = chain(saver := next_saver(), DeltaNotes, a=note("a"))
    assert {saved.metadata["run_id"] for saved in saver.list(THREAD)} == {"two"}
    assert notes(graph) == ["one", "a", "two", "a"]


def test_bad_arguments_are_refused_by_name(hive, next_saver):
    with pytest.raises(InvalidInputError, match="RunMemory"):
        HivedSaver(hive.grant())
    with pytest.raises(InvalidInputError, match="list of ids"):
        next_saver().prune("chat", strategy="delete")
    with pytest.raises(InvalidInputError, match="keep_latest"):
        next_saver().prune(["chat"], strategy="oldest")


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "langgraph_agent.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output.count("Refunding") == 1
    assert "was replaced by attempt 2" in output
