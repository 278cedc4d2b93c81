"""What the fence adds to a write, and purging a small Run beside 500,000 events of others."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import COMMAND, prose, race, report
from hived_memory import Event, Issuer, NotFoundError, Operator, Run, RunMemory, local
from hived_memory.testing.hive import mindd_config
from hived_memory.tokens import SigningKey

OTHERS_EVENTS = 500_000
WRITES = 20
"""Timed together, so that the median does not hide the one in many that reads the fence."""

_WITHOUT_FENCE = """
from hived_memory.cli import main
from hived_memory.server import fence
fence.Gate.__call__ = lambda gate, call, request: gate._backend(call, request)
main()
"""
_COPY_FIRST_EVENT = """
    WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?),
        first AS MATERIALIZED (SELECT * FROM events WHERE space LIKE '%crowded')
    INSERT INTO events SELECT space, n, hex(randomblob(16)), session_id, role, type, NULL, time,
        NULL, event FROM numbers, first
"""


def serve(stack: ExitStack, folder: Path, key: SigningKey, *command: str, **sections: Any) -> str:
    name = folder / uuid.uuid4().hex[:8]
    sections["server"] = {"grpc": {"tcp": "127.0.0.1:0", "uds": f"{name}.sock"}}
    sections["auth"] = {"paseto": {"public_key_hex": key.public_hex}}
    name.write_text(json.dumps(sections))
    with (log := name.with_suffix(".log")).open("w") as file:
        process = subprocess.Popen([*command, "--config", name], stdout=file, stderr=file)
    stack.enter_context(process)
    stack.callback(process.kill)
    while '"serving"' not in log.read_text():
        assert process.poll() is None, log.read_text()
        time.sleep(0.05)
    return f"unix:{name}.sock"


def writes(fenced: Issuer, unfenced: Issuer) -> None:
    def new_run(issuer: Issuer) -> RunMemory:
        return RunMemory(issuer.grant(Run("writes", "agent", str(uuid.uuid4()))))

    def repeat(write: Callable[[RunMemory], object], memory: RunMemory) -> None:
        for _ in range(WRITES):
            write(memory)

    text = prose(1, 1000)
    kinds: dict[str, Callable[[RunMemory], object]] = {
        "kv.put": lambda memory: memory.kv.put("key", text),
        "log.append": lambda memory: memory.log("notes").append(Event("note", text)),
    }
    with new_run(fenced) as ours, new_run(unfenced) as theirs:
        for name, write in kinds.items():
            times = asyncio.run(race(50, *(partial(repeat, write, m) for m in (ours, theirs))))
            report(f"{WRITES} of {name}, against a guard without the fence", *times, at_most=1.05)

        async def after_a_pause() -> list[float]:
            puts = [partial(kinds["kv.put"], memory) for memory in (ours, theirs)]
            pause = partial(time.sleep, 0.55)
            return (await race(8, pause, puts[0], pause, puts[1]))[1::2]

        report("a kv.put after a second without a call", *asyncio.run(after_a_pause()))


def purges(where: str, issuer: Issuer, data: Path) -> None:
    operator, colonies = Operator(issuer), ("crowded", "empty")
    with RunMemory(issuer.grant(Run("crowded", "agent", "other"))) as memory:
        memory.log("notes").append(Event("note", prose(0, 100)))
    with closing(sqlite3.connect(data)) as db, db:
        db.execute(_COPY_FIRST_EVENT, [OTHERS_EVENTS])

    uids = [f"small-{n}" for n in range(6)]
    for run in [Run(colony, "agent", uid) for colony in colonies for uid in uids]:
        with RunMemory(issuer.grant(run)) as memory:
            memory.resume()
            for step in range(10):
                memory.commit(step, [Event("said", prose(step, 400))])
            memory.log("tools").append(Event("called"))
            memory.artifacts.put("report", b"report")

    def typo(colony: str, uid: str) -> None:
        with suppress(NotFoundError):
            operator.show(colony, f"{uid}?")

    def on_next_run(job: Callable[[str, str], object], colony: str) -> Callable[[], object]:
        left = [*uids]
        return lambda: job(colony, left.pop())

    for name, job in (("show", operator.show), ("a mistyped uid", typo), ("purge", operator.purge)):
        times = asyncio.run(race(len(uids) - 1, *(on_next_run(job, each) for each in colonies)))
        what = f"{where}: {name} beside {OTHERS_EVENTS:,} events, against none"
        report(what, *times, at_most=None if job is typo else 2)


def main() -> None:
    keeper_key, guard_key = SigningKey.generate(), SigningKey.generate()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (key_file := folder / "guard.key").write_text(guard_key.secret_hex)
        stub = (*COMMAND, "stub", "--as-mindd", "--data", str(folder / "mindd.db"))
        mindd = serve(stack, folder, guard_key, *stub, **mindd_config("postgres"))

        def behind_guard(*program: str) -> Issuer:
            upstream = {"endpoint": mindd, "signing_key_file": str(key_file)}
            command = (*program, "guard", "--workers", "1")
            endpoint = serve(stack, folder, keeper_key, *command, upstream=upstream)
            return Issuer(endpoint=endpoint, signing_key=keeper_key.secret_hex)

        fenced = behind_guard(*COMMAND)
        writes(fenced, behind_guard(sys.executable, "-c", _WITHOUT_FENCE))
        purges("guard", fenced, folder / "mindd.db")
        file = folder / "agent.db"
        purges("file", Issuer(endpoint=local(file, run="any").endpoint), file)
