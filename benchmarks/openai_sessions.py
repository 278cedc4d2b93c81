"""A turn of HivedSession, against the OpenAI Agents SDK's SQLiteSession."""

import asyncio
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from agents import RunContextWrapper, SQLiteSession

from benchmarks.harness import done, prose, race, report
from hived_memory import AsyncRunMemory, RunMemory, local
from hived_memory.integrations.openai_agents import HivedSession

_KINDS = AsyncRunMemory, RunMemory
_IN_A_ROW = 5
_ROUNDS = 8


def turns(session: Any, flush: Callable[[], object] = lambda: None) -> Callable[[], Any]:
    """What the Runner asks of a session: the history, then the input, then the reply."""
    numbers = count()

    async def some_turns() -> None:
        for _ in range(_IN_A_ROW):
            number = next(numbers)
            run = {"wrapper": RunContextWrapper(None)} if isinstance(session, HivedSession) else {}
            await session.get_items(**run)
            await session.add_items([{"role": "user", "content": prose(number, 200)}], **run)
            text = {"type": "output_text", "text": prose(number, 1000), "annotations": []}
            reply = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
            await session.add_items([reply | {"status": "completed", "content": [text]}], **run)
        await done(flush())

    return some_turns


async def _race(folder: Path, length: int) -> list[float]:
    """Both flush each write to the disk. Our time includes the journal's background work."""
    handles: list[RunMemory | AsyncRunMemory] = [
        kind(local(folder / "hived.db", run=kind.__name__)) for kind in _KINDS
    ]
    sqlite = SQLiteSession("chat", folder / "sessions.db")
    contenders = [turns(sqlite), *(turns(HivedSession("chat", m), m.flush) for m in handles)]
    for contender in contenders:
        for _ in range(length // _IN_A_ROW - _ROUNDS // 2):
            await contender()
    times = await race(_ROUNDS, *contenders)
    for memory in handles:
        await done(memory.close())
    sqlite.close()
    return times


async def timed(length: int) -> list[float]:
    """A turn of SQLiteSession, and then of each kind of handle."""
    with tempfile.TemporaryDirectory() as folder:
        return [each / _IN_A_ROW for each in await _race(Path(folder), length)]


def main() -> None:
    for length in (30, 300, 1500):
        theirs, *ours = asyncio.run(timed(length))
        for kind, seconds in zip(_KINDS, ours, strict=True):
            what = f"{kind.__name__}: a turn at {length:,} turns"
            report(what, seconds, theirs, at_least=2 if length == 300 else None)
