"""The end of a transcript of 100,000 events, against that of one of 1,000."""

import asyncio
import os
import subprocess
import uuid
from functools import partial

from benchmarks.harness import COMMAND, Interface, prose, race, report, servers
from hived_memory import Event, Run, RunMemory

SAME = 1.05  # Two equal things, timed like this, differ by a few percent.


def fill(interface: Interface, events: int) -> Run:
    run = Run("bench", "agent", str(uuid.uuid4()))
    with RunMemory(interface.grant(run)) as memory:
        memory.resume()
        for step in range(events // 1000):
            memory.commit(step, [Event("e", {"text": prose(n, 200)}) for n in range(1000)])
        memory.flush()
    return run


async def compare(interface: Interface, long: Run, short: Run) -> None:
    times = []
    for run in (long, short):
        async with interface.open(run) as (memory, _):
            times += await race(200, partial(memory.transcript.read, last=20))
    report(f"{interface.name}: read(last=20)", *times, at_most=SAME)


async def compare_commands(interface: Interface, *runs: Run) -> None:
    settings = {
        "HIVED_MEMORY_ENDPOINT": interface.endpoint,
        "HIVED_MEMORY_SIGNING_KEY": interface.key.secret_hex,
    }

    def command(run: Run, *words: str) -> None:
        line = [*COMMAND, "run", *words, "--colony", run.colony, run.uid]
        subprocess.run(line, env=os.environ | settings, stdout=subprocess.DEVNULL, check=True)

    for words in (("transcript", "--last", "20"), ("show",), ("state",), ("checkpoints",)):
        times = await race(
            3 if words == ("show",) else 5, *(partial(command, run, *words) for run in runs)
        )
        # `show` measures the whole transcript, so it is bound to grow with it.
        report(f"cli: run {' '.join(words)}", *times, at_most=None if words == ("show",) else SAME)


def main() -> None:
    with servers() as running:
        *direct, guarded = running.interfaces
        runs = fill(direct[0], 100_000), fill(direct[0], 1000)
        for interface in direct:
            asyncio.run(compare(interface, *runs))
        asyncio.run(compare_commands(direct[0], *runs))
        for other in (guarded, running.embedded):
            asyncio.run(compare(other, fill(other, 100_000), fill(other, 1000)))
