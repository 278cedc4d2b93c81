"""One row for each feature. The last figure is their time over ours: above 1, we are faster.

The other sections say what each row measures, and do so with more rounds and interfaces.
"""

import asyncio

from benchmarks import artifacts, calls, distance, embedded, recorded_calls, shapes, steps
from benchmarks.harness import Servers, report, servers


async def on_a_server(running: Servers) -> None:
    grpc = running.interfaces[0]
    for name, states in (("growing", steps.growing), ("constant", steps.constant)):
        times = await steps.timed(grpc, states, work=0)
        report(f"500 steps of a {name} state, against Puts and Appends", *times)
    times = await shapes.timed(grpc, shapes.sliding_window, 4000)
    report("a commit of 4 KB, against a bare Put", *times)
    for name, size in (("a small result", 200), ("100 KB", 100_000)):
        times = await recorded_calls.timed(grpc, size)
        report(f"call with {name}, against a bare Put", *times)
    with distance.far_from(grpc) as far:
        times = [await distance.seconds_per_commit(far, events) for events in (10, 0)]
    report("20 ms away: a commit with 10 events, against one with none", *times)
    report("kv.put, against a bare Put", *await calls.timed(grpc, "kv.put", 200))
    ours, best, usual = await artifacts.timed(grpc, 1)
    report("an upload of 1 MiB, against the best size of plain chunks", ours, best)
    report("the same, against the size that mindD's SDK uses", ours, usual)
    report("kv.put through the guard, against no guard", *await calls.guarded(running, "kv.put"))


def in_a_file() -> None:
    times = embedded.timed(["sync", "DBOS", "DBOS on WAL"], rounds=1, count=1000, size=100)
    for baseline in ("DBOS", "DBOS on WAL"):
        ours, theirs = (times[each].calls / 1000 for each in ("sync", baseline))
        report(f"embedded call, against a step of {baseline}", ours, theirs)

    # Only now, since the frameworks' objects would slow the garbage collector in the rows above.
    from benchmarks import langgraph_savers, openai_sessions, pydantic_ai_runs

    report("LangGraph, 500 steps, against its SQLite saver", *langgraph_savers.headline())
    theirs, ours, _ = asyncio.run(pydantic_ai_runs.time_added(wait=0))
    report("Pydantic AI, the time added to 50 turns, against DBOS", ours, theirs)
    theirs, ours, _ = asyncio.run(openai_sessions.timed(300))
    report("OpenAI Agents, a turn at 300, against SQLiteSession", ours, theirs)


def main() -> None:
    with servers() as running:
        asyncio.run(on_a_server(running))
    in_a_file()
