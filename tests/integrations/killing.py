"""Killing a real process at each write of an agent's run.

`python -m tests.integrations.killing MODULE FOLDER` imports the module's framework once, and then
forks a child for each attempt at its `run(grant, world)`. It prints one line of JSON per kill.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter
from importlib import import_module
from itertools import count
from pathlib import Path

from hived_memory import RunMemory, local
from hived_memory.embedded import engine
from hived_memory.mapping import WRITE_OPS

WRITES = {op for ops in WRITE_OPS.values() for op in ops}


class World:
    """What an agent did outside its memory. It is a file, so it outlasts a kill."""

    def __init__(self, file):
        self.file = file

    def note(self, what, key=""):
        with self.file.open("a") as file:
            file.write(json.dumps([what, key]) + "\n")

    def notes(self):
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        return [tuple(json.loads(line)) for line in lines]


def kills(module, folder):
    """For each kill: what the next attempt returned, and what each attempt did."""
    command = [sys.executable, "-m", __name__, module, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def check_nothing_recorded_ran_again(kill, calls):
    """Only a call that the kill cut off before its record runs twice, and then under one key."""
    first, second = (Counter(what for what, _ in kill[part]) for part in ("first", "second"))
    assert set(first | second) == set(calls), kill
    assert max((first | second).values()) == 1, kill
    assert second.total() == len(calls) - kill["recorded"], kill
    keys = {(what, key) for what, key in kill["first"] + kill["second"]}
    assert len(keys) == len(calls), kill


def _attempt(run, file, uid, world, kill_at=None):
    """In a child. Returns whether it lived."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), code
        return code == 0
    numbers = count(1)

    def intercept(handler):
        def handle(call, request):
            if call.rpc.op in WRITES and next(numbers) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return handler(call, request)

        return handle

    try:
        holder = engine.User()
        holder.open(file, create=True, intercept=intercept)
        grant = local(file, run=uid)
        with RunMemory(grant) as memory:
            recorded = memory.journal("agent-runs").transcript.read(types=["hived.call"])
        result = {"recorded": len(recorded), "returned": run(grant, world)}
        world.file.with_suffix(".json").write_text(json.dumps(result))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(module, folder):
    scenario, file = import_module(module), folder / "agent.db"
    # What a first run imports and compiles, no child has to.
    scenario.run(local(folder / "warm-up.db", run="warm-up"), World(folder / "warm-up"))
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        if thread.name != "hived-memory-helper":  # Those stay, idle, for the next call.
            thread.join()
    gc.freeze()
    # Just before a write, all earlier ones have landed, and the most is done that is not recorded.
    for number in count(1):
        uid = f"write-{number}"
        first, second = World(folder / f"{uid}-1"), World(folder / f"{uid}-2")
        if _attempt(scenario.run, file, uid, first, kill_at=number):
            return
        assert _attempt(scenario.run, file, uid, second)
        result = json.loads(second.file.with_suffix(".json").read_text())
        notes = {"kill": uid, "first": first.notes(), "second": second.notes()}
        print(json.dumps(result | notes), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
