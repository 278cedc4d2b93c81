"""HivedSaver and HivedStore beside LangGraph's own, on a graph that adds a message a step.

Every saver runs with its defaults and `durability="sync"`, and waits for the disk at each commit.
A cold read opens the file with a new saver, in a process that has already imported everything.
"""

import gc
import hashlib
import os
import random
import shlex
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.store.sqlite import SqliteStore
from psycopg import Connection

from benchmarks.harness import report
from hived_memory import Grant, Issuer, Run, RunMemory, local
from hived_memory.integrations.langgraph import HivedSaver, HivedStore

STEPS = 500
MESSAGE_CHARACTERS = 2048
ROUNDS = 3
ITEMS = 500

PROSE = " ".join(" ".join(topics.values()).split())
CONFIG: RunnableConfig = {"configurable": {"thread_id": "chat"}, "recursion_limit": 100_000}

type Saver = BaseCheckpointSaver[Any]


@dataclass
class Store:
    """Empty storage for one measurement."""

    connect: Callable[[], AbstractContextManager[Saver]]
    size: int = 0
    """Of a file, in bytes; known once the store has been left."""


type NewStore = Callable[[], AbstractContextManager[Store]]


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
def saver_for(grant: Grant) -> Iterator[Saver]:
    with RunMemory(grant) as memory:
        yield HivedSaver(memory)


@contextmanager
def embedded_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        grant = local(f"{folder}/data", run="chat")
        yield (store := Store(lambda: saver_for(grant)))
        store.size = size_of(folder)


@contextmanager
def grpc_store() -> Iterator[Store]:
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
                yield Store(lambda: saver_for(grant))
            finally:
                stub.terminate()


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
        create = [f"{programs}/initdb", "-Ddata", "-Ubench", "-Atrust", "-EUTF8", "-N"]
        subprocess.run(create, check=True, **options)
        serve = [f"{programs}/postgres", "-D", "data", "-k", folder, "-h", ""]
        address = f"host={folder} port=5432 user=bench dbname=postgres"

        @contextmanager
        def new_store() -> Iterator[Store]:
            with Connection.connect(address, autocommit=True) as admin:
                admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            with PostgresSaver.from_conn_string(address) as saver:
                saver.setup()
            yield Store(lambda: PostgresSaver.from_conn_string(address))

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


def seconds_to_read(store: Store, steps: int, schema: type[Any]) -> float:
    graph = chat(steps, schema, None)
    gc.collect()
    start = time.perf_counter()
    with store.connect() as graph.checkpointer:
        messages = graph.get_state(CONFIG).values["messages"]
        seconds = time.perf_counter() - start
    if len(messages) != steps:
        raise RuntimeError(f"{len(messages)} of {steps} messages came back")
    return seconds


def measure(new_store: NewStore, steps: int, schema: type[Any]) -> Figures:
    with new_store() as store:
        with store.connect() as saver:
            saver.get_tuple(CONFIG)  # Connecting and making tables are not steps.
            seconds = seconds_to_run(steps, schema, saver)
        cold_seconds = statistics.median(seconds_to_read(store, steps, schema) for _ in range(3))
    return Figures(seconds, store.size, cold_seconds)


def headline() -> tuple[float, float]:
    """The seconds that the usual graph takes: embedded, and with the SQLite saver."""
    ours, theirs = (measure(each, STEPS, MessagesState) for each in (embedded_store, sqlite_store))
    return ours.seconds, theirs.seconds


def compare(stores: dict[str, NewStore], steps: int, schema: type[Any]) -> dict[str, Figures]:
    rounds = [
        {name: measure(new_store, steps, schema) for name, new_store in stores.items()}
        for _ in range(ROUNDS)
    ]
    return {
        name: Figures(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True)))
        for name in stores
    }


def compare_savers(postgres_store: NewStore | None) -> None:
    files: dict[str, NewStore] = {"embedded": embedded_store, "SQLite": sqlite_store}
    stores = files | {"gRPC": grpc_store}
    postgres = {"Postgres": postgres_store} if postgres_store else {}
    few = compare(stores | postgres, STEPS // 10, MessagesState)
    usual, delta = compare(stores, STEPS, MessagesState), compare(files, STEPS, DeltaState)
    for what, figures, ours, theirs, target in (
        (f"{STEPS} steps", usual, "embedded", "SQLite", 4),
        (f"{STEPS} steps", usual, "gRPC", "SQLite", 2.5),
        (f"{STEPS // 10} steps", few, "embedded", "SQLite", 1.3),
        (f"{STEPS // 10} steps", few, "gRPC", "Postgres", 2),
        ("DeltaChannel", delta, "embedded", "SQLite", 1),
    ):
        if theirs in figures:
            pair = figures[ours].seconds, figures[theirs].seconds
            report(f"{what}, {ours} against {theirs}", *pair, at_least=target)
    for what, figures in (
        (f"{STEPS // 10} steps", few),
        (f"{STEPS} steps", usual),
        ("DeltaChannel", delta),
    ):
        ours_, theirs_ = figures["embedded"], figures["SQLite"]
        report(f"cold get_state, {what}", ours_.cold_seconds, theirs_.cold_seconds, at_least=1)
        report(f"stored, {what}", ours_.size, theirs_.size, unit="MB")
    large = measure(embedded_store, 10 * STEPS, MessagesState).seconds / usual["embedded"].seconds
    bare = statistics.median(seconds_to_run(STEPS, MessagesState, None) for _ in range(ROUNDS))
    bare_large = seconds_to_run(10 * STEPS, MessagesState, None) / bare
    verdict = "met" if large <= 1.2 * bare_large else "MISS"
    print(
        f"{10 * STEPS:,} steps take {large:.0f}x as long as {STEPS}; with no saver, "
        f"{bare_large:.0f}x (at most 1.2 times that: {verdict})"
    )


def embed(texts: Sequence[str]) -> list[list[float]]:
    return [[byte / 256 for byte in hashlib.shake_128(text.encode()).digest(256)] for text in texts]


def time_store(store: BaseStore, query: str | None) -> dict[str, float]:
    """The median seconds of each kind of call."""

    def timed(call: Callable[[int], object], count: int) -> float:
        return statistics.median(timeit.timeit(partial(call, n), number=1) for n in range(count))

    def put(n: int) -> None:
        store.put(("users", f"{n % 5}"), f"{n}", {"text": PROSE[n * 200 :][:200], "rank": n % 7})

    return {
        "put": timed(put, ITEMS),
        "get": timed(lambda n: store.get(("users", f"{n % 5}"), f"{n}"), ITEMS),
        "search": timed(lambda n: store.search(("users", f"{n % 5}"), query=query), 50),
        "filter": timed(
            lambda n: store.search(("users",), query=query, filter={"rank": n % 7}), 50
        ),
    }


def compare_stores() -> None:
    vectors: Any = {"dims": 256, "embed": embed, "fields": ["text"]}
    for what, index, query in (("no index", None, None), ("vectors", vectors, "the for statement")):
        if index and not hasattr(sqlite3.Connection, "enable_load_extension"):
            print("Vectors are skipped: SqliteStore needs a Python that loads SQLite extensions.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            with RunMemory(local(f"{folder}/ours", run="chat")) as memory:
                ours = time_store(HivedStore(memory, index=index or False), query)
            with SqliteStore.from_conn_string(f"{folder}/theirs", index=index) as store:
                store.conn.execute("PRAGMA journal_mode=WAL")  # As the SQLite saver does.
                store.setup()
                theirs = time_store(store, query)
        for call in ours:
            report(
                f"store {call}, {what}, embedded against SQLite",
                ours[call],
                theirs[call],
                at_least=1,
            )


def main() -> None:
    print(f"A message of {MESSAGE_CHARACTERS:,} characters a step; medians of {ROUNDS}")
    with postgres_stores() as postgres_store:
        compare_savers(postgres_store)
    compare_stores()


if __name__ == "__main__":
    main()
