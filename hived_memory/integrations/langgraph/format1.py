"""The threads that release 0.1.0 stored: one log for all, whose end was the Run's own state.

A thread is read from here until its first write, which copies it to a journal of its own.
"""

from collections import defaultdict
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from hived_memory import errors, mapping
from hived_memory.codec import packing
from hived_memory.codec.growing import Growing
from hived_memory.drone import kv
from hived_memory.drone.bridge import open_journal
from hived_memory.drone.memory import AsyncRunMemory
from hived_memory.drone.scopes import AsyncSharedMemory
from hived_memory.integrations.langgraph import records
from hived_memory.integrations.langgraph.index import Index
from hived_memory.integrations.langgraph.values import Parts
from hived_memory.journal import events, history
from hived_memory.journal.head import Found

_FORMAT_KEY = "hived-memory/langgraph"
_KEYS = (_FORMAT_KEY, "pages", "count", "tail")


class Inheritance:
    def __init__(self, memory: AsyncRunMemory | AsyncSharedMemory) -> None:
        self._memory = memory
        self._own = open_journal(memory)
        self._step = 0
        """The last one of the Run's own journal that holds the log."""
        self._is_possible = isinstance(memory, AsyncRunMemory)
        self._threads: dict[str, Index] = {}
        self._seen_step: int | None = None
        self._is_final = not self._is_possible

    async def threads(self) -> dict[str, Index]:
        if not self._is_final:
            is_ours = self._own.writer.attempt.is_confirmed
            await self._own.reader.at_head(self._look)
            # Release 0.1.0 may still be writing, until an attempt of ours has taken the Run.
            self._is_final = is_ours or not self._threads
        return self._threads

    async def erase(self) -> None:
        """Once every thread has its own journal. It also finishes an erase that was cut short."""
        if not (self._is_possible and (found := await self._own.reader.head()) and found.head.step):
            return
        if step := await self._detach() if self._step else await history.forgotten(found):
            await history.forget(found, step)
            for key in await kv.keys(self._memory.kv, mapping.LANGGRAPH_PAGES):
                await self._memory.kv.delete(key)
        self._step, self._threads, self._is_final = 0, {}, True

    async def _detach(self) -> int:
        """Make the Run's own state independent of the log. Returns the last step that is not."""
        own = self._own
        if not own.writer.step:
            await own.writer.resume()
        await own.writer.flush()
        found = own.writer.tenure().found
        async with aclosing(history.checkpoints_back(found, self._step + 1)) as older:
            if (after := await anext(older)).is_whole and after.step > self._step:
                return self._step
        if await own.reader.entries(after=found.head.events_at_step, types=events.CALL_TYPES):
            raise errors.UsageError("commit() the step that has made calls, and then try again")
        latest = packing.decode(await history.latest_state(found), own.classes)
        if isinstance(latest, dict) and _FORMAT_KEY in latest:
            latest = {key: value for key, value in latest.items() if key not in _KEYS} or None
        await own.write(Growing.of(packing.encode(latest)), ())  # Never as a delta.
        await own.writer.flush()
        return found.head.step

    async def _look(self, found: Found | None) -> None:
        """Manifests are the Run's first states. The Drone may have committed its own since."""
        if not found or found.head.step == self._seen_step:
            return
        low, high, manifest = 0, found.head.step, None
        while low < high:
            step, value = 1 if not low else high if low == 1 else (low + high + 1) // 2, None
            with suppress(errors.NotFoundError):
                value = packing.decode(await history.state_at(found, step))
            if isinstance(value, dict) and _FORMAT_KEY in value:
                low, manifest = step, value
            else:
                high = step - 1
        self._threads = await self._load(manifest) if manifest else {}
        self._step, self._seen_step = low, found.head.step

    async def _load(self, manifest: dict[str, Any]) -> dict[str, Index]:
        records.check_version(manifest[_FORMAT_KEY], 1)
        log = [packing.array_header(manifest["count"])]
        digests = {mapping.LANGGRAPH_PAGES + name: digest for name, digest in manifest["pages"]}
        pages = await self._memory.kv.get_many(digests)
        for key, digest in digests.items():
            if key not in pages or xxh3_64_intdigest(pages[key].value) != digest:
                raise records.damaged(f"the page {key!r}")
            log.append(pages[key].value)
        parts, by_thread = Parts(), defaultdict[str, list[Any]](list)
        for row in msgspec.msgpack.decode(b"".join([*log, manifest["tail"]])):
            if row[0] < 2:
                parts[len(parts)] = msgspec.convert(row, records.Part)
            else:
                by_thread[row.pop(1)].append(msgspec.convert(row, records.Record))
        threads = {name: Index(name) for name in by_thread}
        for name, index in threads.items():
            index.parts = parts
            index.add(by_thread[name])
        return threads
