"""A short Run that makes every kind of journal write. Run as a module, it is a whole Drone."""

import random
import sys

from hived_memory import Event, RunMemory
from tests.support import prose

_NOISE = [random.Random(seed).randbytes(33_000) for seed in range(20)]

# Too large for the head; then smaller; then sliding, in large deltas, until a snapshot is due.
STATES = {1: bytes(270_000)} | {step: _NOISE[2 * step : 2 * step + 5] for step in range(2, 8)}
STEPS = len(STATES)

INTENTS = {step: Event("intent", {"step": step}) for step in (1, 3)}
RESULTS = {
    step: [Event("result", {"step": step, "text": prose(step, size)}) for size in sizes]
    for step, sizes in {1: [100, 100], 3: [270_000], 7: [100]}.items()
}


def transcript_at(step):
    steps = range(1, step + 1)
    return [event for n in steps for event in (INTENTS.get(n), *RESULTS.get(n, [])) if event]


def steps_after(resumed):
    """For each step that is left: what to append first, then what to commit."""
    for step in range(resumed.step + 1, STEPS + 1):
        is_begun = resumed.events and step == resumed.step + 1
        intents = [INTENTS[step]] if step in INTENTS and not is_begun else []
        yield step, intents, STATES[step], RESULTS.get(step, [])


def take_steps(memory, acknowledged):
    for step, intents, state, results in steps_after(memory.resume()):
        memory.transcript.append(*intents)
        memory.commit(state, results)
        acknowledged.append(step)


if __name__ == "__main__":
    with RunMemory.from_bootstrap(sys.stdin.readline()) as memory:
        take_steps(memory, [])
