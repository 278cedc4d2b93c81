"""Attempts at one Run, for tests of what a later one replays."""

import inspect
import uuid
from contextlib import asynccontextmanager

from hived_memory import AsyncRunMemory, RunMemory, local


class Attempts:
    """Each call opens the next attempt. Its Runs are its own, so tests can share a file."""

    def __init__(self, file, style="async"):
        self.file, self.suffix = file, uuid.uuid4().hex
        self.kind = RunMemory if style == "sync" else AsyncRunMemory

    @asynccontextmanager
    async def __call__(self, run="nightly", **scopes):
        memory = self.kind(local(self.file, run=f"{run}-{self.suffix}", **scopes))
        try:
            yield memory
        finally:
            await done(memory.close())


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def commit(memory):
    await done(memory.resume())
    await done(memory.commit({}))
