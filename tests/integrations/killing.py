"""Killing a real process at each write of an agent's run.

`python -m tests.integrations.killing MODULE FOLDER` imports the module's framework once, and then
forks a child for each write of its `run(grant, world)`, which is killed there. It prints the uid of
each Run that was killed. The test's own process makes their next attempts.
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

ROOT = Path(__file__).parents[2]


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


def kills(scenario, folder):
    """For each kill: what the next attempt returned, and what each attempt did."""
    command = [sys.executable, "-m", __name__, scenario.__name__, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as killer:
        outcomes = [_go_on(scenario, folder, uid.strip()) for uid in killer.stdout]
    assert killer.returncode == 0
    # Writes that wait share a put, so no one point in the run is sure to be hit.
    points = {kill["recorded"] for kill in outcomes}
    assert 0 in points and len(points) > len(scenario.CALLS) // 2, points
    return outcomes


def check_nothing_recorded_ran_again(kill, calls):
    """Only a call that the kill cut off before its record runs twice, and then under one key."""
    first, second = (Counter(what for what, _ in kill[part]) for part in ("first", "second"))
    assert set(first | second) == set(calls), kill
    assert max((first | second).values()) == 1, kill
    assert second.total() == len(calls) - kill["recorded"], kill
    keys = {(what, key) for what, key in kill["first"] + kill["second"]}
    assert len(keys) == len(calls), kill


def _go_on(scenario, folder, uid):
    first, second = World(folder / uid), World(folder / f"{uid}-again")
    grant = local(folder / "agent.db", run=uid)
    with RunMemory(grant) as memory:
        recorded = memory.journal("agent-runs").transcript.read(types=["hived.call"])
    result = {"kill": uid, "recorded": len(recorded), "returned": scenario.run(grant, second)}
    return result | {"first": first.notes(), "second": second.notes()}


def _is_killed(scenario, folder, uid, kill_at):
    """Makes the first attempt in a child, which lives if it has fewer writes than that."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), code
        return code != 0
    numbers = count(1)

    def intercept(handler):
        def handle(call, request):
            # The only other writes copy events that a put has already committed.
            if call.rpc.op == "kv.put" and next(numbers) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return handler(call, request)

        return handle

    try:
        holder = engine.User()
        holder.open(folder / "agent.db", create=True, intercept=intercept)
        scenario.run(local(folder / "agent.db", run=uid), World(folder / uid))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(module, folder):
    gc.disable()  # Walking all that a framework imports would take as long as the import.
    scenario = import_module(module)
    # What a first run imports and compiles, no child has to.
    scenario.run(local(folder / "warm-up.db", run="warm-up"), World(folder / "warm-up"))
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        if thread.name != "hived-memory-helper":  # Those stay, idle, for the next call.
            thread.join()
    # Just before a write, all earlier ones have landed, and the most is done that is not recorded.
    for number in count(1):
        if not _is_killed(scenario, folder, uid := f"write-{number}", number):
            os._exit(0)
        print(uid, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
