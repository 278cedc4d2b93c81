"""Resuming a 1 MB state, against one Get of it as JSON and its decoding."""

import asyncio
import uuid
from typing import Any

import msgspec

from benchmarks.harness import Interface, done, message, race, report, servers
from hived_memory import Run, RunMemory

SIZE = 1_000_000


def grow(interface: Interface, steps: int) -> tuple[Run, Any]:
    """A Run that got to 1 MB in this many steps."""
    run, messages = Run("bench", "agent", str(uuid.uuid4())), []
    with RunMemory(interface.grant(run)) as memory:
        memory.resume()
        for step in range(steps):
            messages.append(message(step, SIZE // steps - 25))
            memory.commit({"step": step, "messages": messages})
    return run, {"step": steps - 1, "messages": messages}


async def compare(interface: Interface, run: Run, state: Any) -> None:
    async with interface.open(run) as (memory, baseline):

        async def get_and_decode() -> Any:
            return msgspec.json.decode((await done(baseline.get("state"))).value)

        await done(baseline.put_state(state))
        assert (await done(memory.resume())).state == state
        ours, theirs = await race(20, memory.resume, get_and_decode)
    report(f"{interface.name}: after {state['step'] + 1:,} steps", ours, theirs, at_most=2)


def main() -> None:
    with servers() as running:
        *direct, guarded = running.interfaces
        for steps in (50, 5000):
            for same_server in (direct, [guarded], [running.embedded]):
                run, state = grow(same_server[0], steps)
                for interface in same_server:
                    asyncio.run(compare(interface, run, state))
