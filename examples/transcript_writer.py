"""A writer beside the Drone, and a reader that follows both of them live.

The Run's journal has one writer, the Drone. Anyone else, such as a model gateway that records
usage, appends to a log with the same Run's grant and disturbs nothing.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from hived_memory import AsyncRunMemory, Entry, Event, Grant
from hived_memory.testing import Hive

TURNS = ("Where do bees live?", "In a hive.", "Thank you.")


async def drone(grant: Grant) -> None:
    async with AsyncRunMemory(grant) as memory:
        await memory.resume()
        for turn, text in enumerate(TURNS):
            role = "assistant" if turn % 2 else "user"
            await memory.commit({"turn": turn}, [Event("message", text, role=role)])
            await asyncio.sleep(0.05)


async def usage_writer(grant: Grant) -> None:
    async with AsyncRunMemory(grant) as memory:
        for turn, text in enumerate(TURNS):
            # With an id, a writer that restarts can simply send everything again.
            event = Event("usage", {"words": len(text.split())}, id=f"turn-{turn}")
            await memory.log("usage").append(event)


async def show(stream: str, entries: AsyncGenerator[Entry]) -> None:
    async with aclosing(entries):
        for _ in TURNS:
            entry = await anext(entries)
            print(f"{stream:<10} {entry.type:<7} {entry.payload!r}")


async def main() -> None:
    with Hive() as hive:
        run = hive.run()
        async with AsyncRunMemory(hive.grant(run, access="read")) as reader:
            await asyncio.gather(
                show("transcript", reader.transcript.follow()),
                show("usage", reader.log("usage").follow()),
                drone(hive.grant(run)),
                usage_writer(hive.grant(run)),
                usage_writer(hive.grant(run)),  # As if it had restarted.
            )


if __name__ == "__main__":
    asyncio.run(main())
