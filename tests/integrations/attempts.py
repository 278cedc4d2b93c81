"""Attempts at one Run, for tests of what a later one replays."""

import inspect
from contextlib import asynccontextmanager

from hived_memory import AsyncRunMemory, RunMemory, local


class Attempts:
    """Each call opens the next attempt."""

    def __init__(self, folder, style="async"):
        self.file = folder / "agent.db"
        self.kind = RunMemory if style == "sync" else AsyncRunMemory

    @asynccontextmanager
    async def __call__(self, run="nightly", **scopes):
        memory = self.kind(local(self.file, run=run, **scopes))
        try:
            yield memory
        finally:
            await done(memory.close())


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def commit(memory):
    await done(memory.resume())
    await done(memory.commit({}))
