"""HivedSaver beside LangGraph's SQLite and Postgres savers, on a graph that adds a message a step.

Every saver runs with its defaults and `durability="sync"`. Ours talks to the stub in another
process, which survives a crash but, unlike the other two, does not wait for the disk at a commit.
"""

import gc
import os
import random
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any, NamedTuple, TypeAlias, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from psycopg import Connection

from hived_memory import Issuer, Run, RunMemory
from hived_memory.integrations.langgraph import HivedSaver

STEPS = 500
MESSAGE_CHARACTERS = 2048
ROUNDS = 3
OURS = "HivedSaver"
SPEED_TARGETS = {"SQLite": 2.0, "Postgres": 6.0}
SIZE_TARGETS = {"SQLite": 40.0}

PROSE = " ".join(" ".join(topics.values()).split())
CONFIG: RunnableConfig = {"configurable": {"thread_id": "chat"}, "recursion_limit": 100_000}

Saver: TypeAlias = BaseCheckpointSaver[Any]


@dataclass
class Store:
    """Empty storage for one measurement."""

    connect: Callable[[], AbstractContextManager[Saver]]
    size: int = 0
    """In bytes; known once the store has been left."""


NewStore: TypeAlias = Callable[[], AbstractContextManager[Store]]


class Figures(NamedTuple):
    seconds: float
    size: float
    cold_seconds: float


def extend(messages: list[AnyMessage], writes: Sequence[list[AnyMessage]]) -> list[AnyMessage]:
    return [*messages, *(message for write in writes for message in write)]


class DeltaState(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(extend)]


def chat(steps: int, schema: type[Any], saver: Saver | None) -> CompiledStateGraph[Any]:
    starts = random.Random(0).sample(range(len(PROSE) - MESSAGE_CHARACTERS), steps)

    def reply(state: Any) -> dict[str, Any]:
        start = starts[len(state["messages"])]
        text = PROSE[start : start + MESSAGE_CHARACTERS]
        return {"messages": [AIMessage(text, id=str(uuid.uuid4()))]}

    builder = StateGraph(schema)
    builder.add_node("reply", reply)
    builder.add_edge(START, "reply")
    builder.add_conditional_edges("reply", lambda s: "reply" if len(s["messages"]) < steps else END)
    return builder.compile(checkpointer=saver)


def size_of(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).glob("data*"))


@contextmanager
def hived_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hived_memory", "stub", "--data", f"{folder}/data"]
        command += ["--listen", f"unix:{folder}/socket"]
        key = os.urandom(32).hex()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HIVED_MEMORY_")}
        environment["HIVED_MEMORY_SIGNING_KEY"] = key
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as stub:
            try:
                if not (stub.stdout and stub.stdout.readline()):
                    raise RuntimeError(f"the stub did not start: {shlex.join(command)}")
                issuer = Issuer(endpoint=f"unix:{folder}/socket", signing_key=key, isolation="run")
                grant = issuer.grant(Run("bench", "chat", str(uuid.uuid4())))

                @contextmanager
                def connect() -> Iterator[Saver]:
                    with RunMemory(grant) as memory:
                        yield HivedSaver(memory)

                yield (store := Store(connect))
            finally:
                stub.terminate()
        store.size = size_of(folder)


@contextmanager
def sqlite_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        yield (store := Store(lambda: SqliteSaver.from_conn_string(f"{folder}/data")))
        store.size = size_of(folder)


@contextmanager
def postgres_stores() -> Iterator[NewStore | None]:
    """Runs a throw-away server that listens only on a socket in its own folder."""
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not (initdb := next(filter(None, installed), None)):
        print("Postgres is skipped: install PostgreSQL, and put its initdb on the PATH.")
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        programs = Path(initdb).resolve().parent
        create = [
            f"{programs}/initdb",
            "-D",
            "data",
            "-U",
            "bench",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(create, check=True, **options)
        serve = [f"{programs}/postgres", "-D", "data", "-k", folder, "-h", ""]
        address = f"host={folder} port=5432 user=bench dbname=postgres"

        @contextmanager
        def new_store() -> Iterator[Store]:
            with Connection.connect(address, autocommit=True) as admin:
                admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
                with PostgresSaver.from_conn_string(address) as saver:
                    saver.setup()
                yield (store := Store(lambda: PostgresSaver.from_conn_string(address)))
                sizes = admin.execute(
                    "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"
                )
                store.size = sum(size for (size,) in sizes)

        with subprocess.Popen(
            [*serve, "-p", "5432"], stderr=subprocess.DEVNULL, **options
        ) as server:
            try:
                while subprocess.run([programs / "pg_isready", "-qd", address]).returncode:
                    if server.poll() is not None:
                        raise RuntimeError("PostgreSQL did not start")
                    time.sleep(0.1)
                yield new_store
            finally:
                server.send_signal(signal.SIGINT)


def seconds_to_run(steps: int, schema: type[Any], saver: Saver | None) -> float:
    graph = chat(steps, schema, saver)
    gc.collect()
    start = time.perf_counter()
    graph.invoke({"messages": []}, CONFIG, durability="sync" if saver else None)
    return time.perf_counter() - start


def measure(new_store: NewStore, steps: int, schema: type[Any]) -> Figures:
    with new_store() as store:
        with store.connect() as saver:
            saver.get_tuple(CONFIG)  # Connecting and making tables are not steps.
            seconds = seconds_to_run(steps, schema, saver)
        graph = chat(steps, schema, None)
        gc.collect()
        start = time.perf_counter()
        with store.connect() as graph.checkpointer:
            messages = graph.get_state(CONFIG).values["messages"]
            cold_seconds = time.perf_counter() - start
        if len(messages) != steps:
            raise RuntimeError(f"{len(messages)} of {steps} messages came back")
    return Figures(seconds, store.size, cold_seconds)


def compare(stores: dict[str, NewStore], steps: int, schema: type[Any]) -> dict[str, Figures]:
    rounds = [
        {name: measure(new_store, steps, schema) for name, new_store in stores.items()}
        for _ in range(ROUNDS)
    ]
    return {
        name: Figures(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True)))
        for name in stores
    }


def report(title: str, figures: dict[str, Figures], *, has_targets: bool = False) -> None:
    print(f"\n{title}")
    rows = [
        ("run", 1e3, "ms", SPEED_TARGETS if has_targets else {}),
        ("stored", 1e-6, "MB", SIZE_TARGETS if has_targets else {}),
        ("cold get_state", 1e3, "ms", {}),
    ]
    for column, (what, scale, unit, targets) in enumerate(rows):
        for name, each in figures.items():
            ratio = each[column] / figures[OURS][column]
            verdict = "" if name == OURS else f"{ratio:6.2f}x ours"
            if target := targets.get(name):
                verdict += f"; target {target:g}x: {'met' if ratio >= target else 'MISS'}"
            elif ratio < 1:
                verdict += "; we lose"
            print(f"  {what:<16}{name:<12}{each[column] * scale:9.1f} {unit}  {verdict}".rstrip())


def report_growth(usual: Figures) -> None:
    large = measure(hived_store, 10 * STEPS, MessagesState)
    bare, bare_large = (seconds_to_run(n, MessagesState, None) for n in (STEPS, 10 * STEPS))
    print(f"\n{OURS} at {10 * STEPS:,} steps, once, against {STEPS}")
    for what, now, before in zip(("run", "stored", "cold get_state"), large, usual, strict=True):
        print(f"  {what:<16}{now / before:5.1f}x")
    print(
        f"  With no saver LangGraph takes {bare * 1e3:.0f} ms, then {bare_large / bare:.1f}x that."
    )


def main() -> None:
    print(f"A message of {MESSAGE_CHARACTERS:,} characters a step; medians of {ROUNDS}")
    with postgres_stores() as postgres_store:
        stores: dict[str, NewStore] = {OURS: hived_store, "SQLite": sqlite_store}
        if postgres_store:
            stores["Postgres"] = postgres_store
        report(f"{STEPS // 10} steps", compare(stores, STEPS // 10, MessagesState))
        usual = compare(stores, STEPS, MessagesState)
        report(f"{STEPS} steps", usual, has_targets=True)
        report(f"{STEPS} steps, DeltaChannel on every side", compare(stores, STEPS, DeltaState))
    report_growth(usual[OURS])


if __name__ == "__main__":
    main()
