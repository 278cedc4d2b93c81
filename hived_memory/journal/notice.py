"""Asking a busy writer to pause, so that a taker far from the server gets its turn.

A notice fences nothing: the taker may have died since it left one. Only its swap does.
"""

import time
from contextlib import suppress
from datetime import timedelta

import msgspec

from hived_memory.errors import HivedMemoryError
from hived_memory.journal.store import Store

_LOOK_EVERY = 0.7
_BUSY_IF_WRITES_WITHIN = 1.5
_LONGEST_PAUSE = 3.0
_LIFE = timedelta(seconds=5)


class _Notice(msgspec.Struct):
    writer: str
    pause: float


class Taker:
    """One takeover. From its second try on, it keeps a notice up."""

    def __init__(self) -> None:
        self._tried_at = self._left_at = 0.0

    async def before_try(self, store: Store, writer: str) -> None:
        now = time.monotonic()
        if self._tried_at and now - self._left_at > _LOOK_EVERY:
            # The try that is under way when the pause starts is lost, and the next must fit.
            notice = _Notice(writer, 0.1 + 4 * (now - self._tried_at))
            encoded = msgspec.json.encode(notice)
            await store.kv.put(store.keys.notice, encoded, store.stamps, ttl=_LIFE)
            self._left_at = now
        self._tried_at = now


class Lookout:
    """One writer's watch for notices. It looks in the background, and only while it is busy."""

    def __init__(self, store: Store, writer: str) -> None:
        self._store = store
        self._runtime = store.kv.connection.runtime
        self._writer = writer
        self._wrote_at = self._looked_at = time.monotonic()
        self._paused_until = 0.0
        self._heeded: object = None

    async def before_write(self) -> None:
        now = time.monotonic()
        is_busy, self._wrote_at = now - self._wrote_at < _BUSY_IF_WRITES_WITHIN, now
        if now < self._paused_until:
            await self._runtime.sleep(self._paused_until - now)
        elif is_busy and now - self._looked_at > _LOOK_EVERY:
            self._looked_at = now
            self._runtime.spawn(self._look, "hived-memory-lookout")

    async def _look(self) -> None:
        with suppress(HivedMemoryError, msgspec.DecodeError):  # There will be another look.
            record = await self._store.kv.get(self._store.keys.notice)
            if record.found and (record.version, record.value) != self._heeded:
                self._heeded = record.version, record.value
                notice = msgspec.json.decode(record.value, type=_Notice)
                if notice.writer == self._writer:
                    self._paused_until = time.monotonic() + min(notice.pause, _LONGEST_PAUSE)
