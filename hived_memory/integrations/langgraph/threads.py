"""The threads of one scope: what their journals are called, and which of them stay in memory."""

import time
from collections import OrderedDict
from hashlib import sha256
from itertools import islice

from hived_memory import mapping
from hived_memory.drone.bridge import open_journal
from hived_memory.drone.memory import AsyncRunMemory
from hived_memory.drone.scopes import AsyncSharedMemory
from hived_memory.integrations.langgraph import records
from hived_memory.integrations.langgraph.format1 import Inheritance
from hived_memory.integrations.langgraph.index import Index
from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.thread import Thread

_LONGEST_ID = 900
_THREADS_KEPT = 64
_IDLE_SECONDS = 5.0


class Threads:
    def __init__(self, memory: AsyncRunMemory | AsyncSharedMemory, *, tells: bool) -> None:
        self._memory = memory
        self._tells = tells
        self._inheritance = Inheritance(memory)
        self._threads: dict[str, Thread] = {}
        self._used_at: OrderedDict[Thread, float] = OrderedDict()
        """Of those that are in memory, the longest unused first."""

    async def get(self, given: object) -> Thread:
        if not (thread := self._threads.get(id := str(given))):
            ending = sha256(id.encode()).hexdigest() if len(id) > _LONGEST_ID else ""
            name = mapping.LANGGRAPH_JOURNALS + id[:_LONGEST_ID] + ending
            new = Thread(id, open_journal(self._memory, name), self._inheritance, tells=self._tells)
            thread = self._threads.setdefault(id, new)
        if self._used_at.pop(thread, None) is None and len(self._used_at) >= _THREADS_KEPT:
            for oldest, used_at in [*islice(self._used_at.items(), 2)]:
                if time.monotonic() - used_at > _IDLE_SECONDS:
                    self._used_at.pop(oldest, None)
                    await oldest.rest()
        self._used_at[thread] = time.monotonic()
        return thread

    async def all(self) -> list[Thread]:
        ids = set(await self._inheritance.threads())
        for name in await self._memory.journal_names(mapping.LANGGRAPH_JOURNALS):
            id = name.removeprefix(mapping.LANGGRAPH_JOURNALS)
            if len(id) > _LONGEST_ID:
                reader = open_journal(self._memory, name).reader
                id = Index(id, (await reader.load(None, records.open_volume)).state).title.thread
            ids.add(id)
        return [await self.get(id) for id in ids]

    async def erase_from_format_1(self, leaves: Leaves, doomed: list[Thread]) -> None:
        """Its threads share one log, so to erase any of them, all of them have to move."""
        inherited = await self._inheritance.threads()
        if any(thread.id in inherited for thread in doomed):
            for id in inherited:
                await (await self.get(id)).move_in(leaves)
        elif inherited or not doomed:
            return
        await self._inheritance.erase()
