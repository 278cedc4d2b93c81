"""The time that durability adds to a Pydantic AI run, against its DBOS integration."""

import asyncio
import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from dbos import DBOS
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.harness import done, prose, race, report
from hived_memory import AsyncRunMemory, RunMemory, local
from hived_memory.integrations.pydantic_ai import HivedDurability

_KINDS = AsyncRunMemory, RunMemory
_TURNS = 50
_ROUNDS = 5
_WAITS = (0, 0.005)
"""Seconds that the model and the tool take. While they wait, a journal ships its events."""
_wait = ContextVar("wait", default=0.0)


async def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    await asyncio.sleep(_wait.get())
    turn = len(messages) // 2
    part = ToolCallPart("read", {"page": turn}) if turn < _TURNS else TextPart("done")
    return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=10))


async def read(page: int) -> str:
    await asyncio.sleep(_wait.get())
    return prose(page, 1000)


def runner(name: str, tool: Any, *capabilities: Any) -> Callable[[], Any]:
    agent = Agent(FunctionModel(respond), name=name, tools=[tool], capabilities=capabilities)
    numbers = count()

    async def run() -> str:
        limits = UsageLimits(request_limit=None)
        return (await agent.run(f"Read book {next(numbers)}", usage_limits=limits)).output

    return run


async def _race(folder: Path) -> list[float]:
    """Both keep every reply and result in a SQLite file, and flush each to the disk."""
    database = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
    theirs = DBOS.workflow()(runner("dbos", DBOS.step()(read), DBOSDurability()))
    DBOS.launch()
    handles: list[RunMemory | AsyncRunMemory] = [
        kind(local(folder / "hived.db", run=kind.__name__)) for kind in _KINDS
    ]

    def flushed(memory: RunMemory | AsyncRunMemory) -> Callable[[], Any]:
        run = runner("hived", read, HivedDurability(memory))

        async def run_and_flush() -> None:
            await run()
            await done(memory.flush())

        return run_and_flush

    times = await race(_ROUNDS, runner("bare", read), theirs, *map(flushed, handles))
    for memory in handles:
        await done(memory.close())
    return times


async def time_added(wait: float) -> list[float]:
    """By DBOS, and then by each kind of handle."""
    _wait.set(wait)
    with tempfile.TemporaryDirectory() as folder:
        try:
            bare, *durable = await _race(Path(folder))
        finally:
            DBOS.destroy(destroy_registry=True)
    return [seconds - bare for seconds in durable]


def main() -> None:
    for wait in _WAITS:
        dbos, *ours = asyncio.run(time_added(wait))
        for kind, seconds in zip(_KINDS, ours, strict=True):
            what = f"{kind.__name__}: added to {_TURNS} turns, with waits of {wait * 1e3:g} ms"
            report(what, seconds, dbos, at_least=3)
