"""The demo's Keeper. Every verdict that it prints is read back from the server."""

import json
import subprocess
import sys
from collections import Counter

from rich.console import Console

from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.demo import drone
from hived_memory.drone.memory import RunMemory
from hived_memory.errors import PermissionDeniedError, StaleAttemptError
from hived_memory.grant import Grant
from hived_memory.mapping import Scope
from hived_memory.testing import Hive
from hived_memory.types import Run

_FATAL_STEP = 5

_console = Console(markup=False, highlight=False, soft_wrap=True)


def main() -> bool:
    """Whether every promise held."""
    with Hive() as hive:
        run = hive.run(colony="acme", agent="word-counter")
        _console.print(f"The stub is listening on {hive.endpoint}.")
        _console.print(f"Run {run.uid} counts the words of Python's language reference.")
        first_grant = hive.grant(run)
        ref = _run_attempt(hive, run, 1, "", kill_in_step=_FATAL_STEP)
        ref = _run_attempt(hive, run, 2, ref, kill_in_step=None)

        _console.print("\nWhat memory says", style="bold")
        with RunMemory(hive.grant(run, attempt=2, access="read")) as memory:
            verdicts = [
                _steps_are_whole(memory),
                _state_is_exact(memory),
                _transcript_is_whole(memory),
                _old_attempt_is_refused(first_grant),
                _sibling_is_refused(hive.grant(hive.run(colony="acme")), run, ref),
            ]
    for held, claim in verdicts:
        _console.print(" ok " if held else "FAIL", style="green" if held else "red", end="  ")
        _console.print(claim)
    return all(held for held, _ in verdicts)


def _run_attempt(hive: Hive, run: Run, attempt: int, ref: str, *, kill_in_step: int | None) -> str:
    """Run a Drone in a child process, and return the last checkpoint that it reported."""
    command = [sys.executable, "-m", drone.__name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as cell:
        assert cell.stdin and cell.stdout
        _console.print(f"\nAttempt {attempt}, in process {cell.pid}", style="bold")
        bootstrap = hive.bootstrap(run, attempt=attempt, checkpoint_ref=ref)
        print(json.dumps(bootstrap), file=cell.stdin, flush=True)
        for report in map(json.loads, cell.stdout):
            step, topic = report["step"], report.get("topic")
            if report["did"] == "resume" and step:
                begun = f", and step {step + 1} already begun" if report["begun"] else ""
                _console.print(f"  resumed at step {step} with {report['words']:,} words{begun}")
            elif report["did"] == "commit":
                ref = report["ref"]
                _console.print(f"  step {step}  {topic:<11} committed, {report['words']:,} words")
            elif report["did"] == "work" and step == kill_in_step:
                cell.kill()
                death = f"SIGKILL before its commit (exit status {cell.wait()})"
                _console.print(f"  step {step}  {topic:<11} {death}", style="red")
                break
            print(file=cell.stdin, flush=True)
    return ref


def _steps_are_whole(memory: RunMemory) -> tuple[bool, str]:
    steps = [checkpoint.step for checkpoint in memory.checkpoints.list()]
    held = steps == list(range(1, len(drone.TOPICS) + 1))
    return held, f"No step was lost or repeated: checkpoints {', '.join(map(str, steps))}."


def _state_is_exact(memory: RunMemory) -> tuple[bool, str]:
    stored = Counter(memory.checkpoints.load().state)
    recount = sum(map(drone.words_of, drone.TOPICS), Counter[str]())
    claim = (
        f"The state is exact: {stored.total():,} words, and a recount gives {recount.total():,}."
    )
    return stored == recount, claim


def _transcript_is_whole(memory: RunMemory) -> tuple[bool, str]:
    stored = [(entry.type, entry.payload["topic"]) for entry in memory.transcript.read()]
    expected = [(did, topic) for topic in drone.TOPICS for did in ("reading", "counted")]
    return stored == expected, f"The transcript has its {len(stored)} events once each, in order."


def _old_attempt_is_refused(grant: Grant) -> tuple[bool, str]:
    with RunMemory(grant) as memory:
        try:
            memory.resume()
        except StaleAttemptError as refusal:
            return True, f"The old attempt is refused: {refusal}."
    return False, "The old attempt took the Run back."


def _sibling_is_refused(sibling: Grant, run: Run, ref: str) -> tuple[bool, str]:
    # Past RunMemory, which would not even spell another Run's key.
    connection = Connection(sibling.endpoint, Minted(lambda: sibling.token), Threads())
    head = Scope.of_run(run.uid).head_prefix + ref.partition(".")[0]
    try:
        run_blocking(KVClient(connection, sibling.claims.blocks["kv"]).get(head))
    except PermissionDeniedError as refusal:
        return True, f"A sibling Run's token cannot read this Run: {refusal}."
    finally:
        run_blocking(connection.close())
    return False, "A sibling Run's token read this Run."
