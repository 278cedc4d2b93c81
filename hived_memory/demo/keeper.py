"""The demo's Keeper. Every verdict that it prints is read back from the server or the bank."""

import json
import subprocess
import sys

from rich.console import Console

from hived_memory.clients.runtime import run_blocking
from hived_memory.demo import drone
from hived_memory.drone.memory import RunMemory
from hived_memory.errors import PermissionDeniedError, StaleAttemptError
from hived_memory.grant import Grant
from hived_memory.keeper.access import Clients
from hived_memory.mapping import Scope
from hived_memory.testing import Hive
from hived_memory.types import Run

_FATAL_STEP = 4

_console = Console(markup=False, highlight=False, soft_wrap=True)


def main() -> bool:
    """Whether every promise held."""
    with Hive() as hive:
        run = hive.run(colony="acme", agent="bookkeeper")
        _console.print(f"The stub is listening on {hive.endpoint}.")
        _console.print(f"Run {run.uid} pays {len(drone.INVOICES)} invoices, one a step.")
        payments: list[str] = []
        first_grant = hive.grant(run)
        ref = _run_attempt(hive, run, 1, "", payments, kill_in_step=_FATAL_STEP)
        ref = _run_attempt(hive, run, 2, ref, payments, kill_in_step=None)

        _console.print("\nWhat the bank and memory say", style="bold")
        with RunMemory(hive.grant(run, attempt=2, access="read")) as memory:
            verdicts = [
                _each_was_paid_once(payments),
                _steps_are_whole(memory),
                _state_is_exact(memory, payments),
                _transcript_is_whole(memory),
                _old_attempt_is_refused(first_grant),
                _sibling_is_refused(hive.grant(hive.run(colony="acme")), run, ref),
            ]
    for held, claim in verdicts:
        _console.print(" ok " if held else "FAIL", style="green" if held else "red", end="  ")
        _console.print(claim)
    return all(held for held, _ in verdicts)


def _run_attempt(
    hive: Hive, run: Run, attempt: int, ref: str, payments: list[str], *, kill_in_step: int | None
) -> str:
    """Run a Drone in a child process, and return the last checkpoint that it reported."""
    command = [sys.executable, "-m", drone.__name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as cell:
        assert cell.stdin and cell.stdout
        _console.print(f"\nAttempt {attempt}, in process {cell.pid}", style="bold")
        bootstrap = hive.bootstrap(run, attempt=attempt, checkpoint_ref=ref)
        print(json.dumps(bootstrap), file=cell.stdin, flush=True)
        paid_before = len(payments)
        for report in map(json.loads, cell.stdout):
            reply = ""
            if report["did"] == "resume" and report["step"]:
                _console.print(f"  resumed at step {report['step']}, with {report['spent']} spent")
            elif report["did"] == "pay":
                payments.append(report["invoice"])
                reply = str(len(payments))
            elif report["did"] == "commit":
                ref = report["ref"]
            elif report["did"] == "call":
                how = "paid" if report["receipt"] > paid_before else "replayed from the journal"
                step = f"  step {report['step']}  {report['invoice']:<10}"
                _console.print(f"{step} receipt {report['receipt']}, {how}")
                if report["step"] == kill_in_step:
                    cell.kill()
                    death = f"SIGKILL before its commit (exit status {cell.wait()})"
                    _console.print(f"{step} {death}", style="red")
                    break
            print(reply, file=cell.stdin, flush=True)
    return ref


def _each_was_paid_once(payments: list[str]) -> tuple[bool, str]:
    fatal = [*drone.INVOICES][_FATAL_STEP - 1]
    claim = (
        f"Nothing was paid twice: {len(payments)} payments for {len(drone.INVOICES)} invoices, "
        f"and {payments.count(fatal)} for the {fatal}."
    )
    return payments == [*drone.INVOICES], claim


def _steps_are_whole(memory: RunMemory) -> tuple[bool, str]:
    steps = [checkpoint.step for checkpoint in memory.checkpoints.list()]
    held = steps == list(range(1, len(drone.INVOICES) + 1))
    return held, f"No step was lost or repeated: checkpoints {', '.join(map(str, steps))}."


def _state_is_exact(memory: RunMemory, payments: list[str]) -> tuple[bool, str]:
    books = memory.checkpoints.load(kind=drone.Books).state
    receipts = {invoice: number for number, invoice in enumerate(payments, 1)}
    left = sum(drone.INVOICES[invoice] for invoice in payments)
    held = (books.receipts, books.spent) == (receipts, left)
    return held, f"The state is exact: the books say {books.spent}, and the bank says {left}."


def _transcript_is_whole(memory: RunMemory) -> tuple[bool, str]:
    stored = [entry.payload for entry in memory.transcript.read()]
    expected = [each for step in enumerate(drone.INVOICES, 1) for each in step]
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
    namespaces = {block: (name,) for block, name in sibling.claims.blocks.items()}
    head = Scope.of_run(run.uid).head_prefix + ref.partition(".")[0]
    try:
        with Clients(sibling.endpoint, lambda: sibling.token, namespaces) as clients:
            run_blocking(clients.kv.get(head))
    except PermissionDeniedError as refusal:
        return True, f"A sibling Run's token cannot read this Run: {refusal}."
    return False, "A sibling Run's token read this Run."
