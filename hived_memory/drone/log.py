"""Streams with any number of writers: logs, and the mailbox that is made of them."""

import secrets
import time
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, timedelta
from itertools import groupby
from typing import Any

import msgspec

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.polling import Poll
from hived_memory.drone.blocking import Blocking, blocking, blocking_iterator
from hived_memory.drone.context import Context, seconds
from hived_memory.errors import LimitError
from hived_memory.journal import events as codec
from hived_memory.journal.records import StoredEvent
from hived_memory.types import Entry, Event

# mindD appends one event per call, so a long run of them travels as one event, a pack.
# An entry's seq counts up to its pack's cursor times _PACK_EVENTS.
_PACK_EVENTS = 1000
_PACK_BYTES = 1024 * 1024
_LEAST_TO_PACK = 16
_PACK_TYPE = "hived.pack"


class _Packed(msgspec.Struct):
    type: str
    role: str
    payload: Any


class AsyncLog:
    """An ordered stream that any number of Runs append to."""

    def __init__(self, context: Context, session: str) -> None:
        self._context = context
        self._session = session
        self._client = EpisodicClient(context.connection, context.namespace("episodic"))

    async def append(self, *events: Event) -> None:
        """Store the events in order, each once. If this raises, the first few may be stored.

        An event whose `id` the log has seen is skipped, so with ids the call can be repeated.
        """
        self._context.check_writable()
        encoded = [_encode(event) for event in events]
        for event, stamps in _in_packs(encoded):
            await self._client.append(
                self._session,
                event.type,
                event.payload,
                {**self._context.stamps, **stamps},
                role=event.role,
                dedup_key=mapping.dedup_key(self._session, event.id or secrets.token_hex(12)),
            )

    async def read(
        self, *, after: int = 0, last: int | None = None, types: Collection[str] | None = None
    ) -> list[Entry]:
        """The entries after the `seq` given, of these types; only the `last` so many if set."""
        types = codec.check_selection(after, last, types)
        if last is None:
            newer = self._client.range(self._session, after=after // _PACK_EVENTS)
            return [entry async for stored in newer for entry in _entries(stored, after, types)]
        found: list[Entry] = []
        if last:
            older = self._client.range_back(self._session, expect=last, after=after // _PACK_EVENTS)
            async with aclosing(older):
                async for stored in older:
                    found += reversed(_entries(stored, after, types))
                    if len(found) >= last:
                        break
        return found[:last][::-1]

    async def follow(
        self, *, after: int = 0, types: Collection[str] | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Every entry after the `seq` given, and then each new one, without end."""
        types = codec.check_selection(after, None, types)
        poll = Poll(self._context.connection.runtime)
        while True:
            # In pages: an open stream would hold a connection of mindD's while the caller works.
            page = await self._client.page(self._session, after=after // _PACK_EVENTS)
            for stored in page:
                for entry in _entries(stored, after, types):
                    yield entry
                after = stored.cursor * _PACK_EVENTS
            await poll.wait(had_news=bool(page))


class Log(Blocking[AsyncLog]):
    __doc__ = AsyncLog.__doc__

    append = blocking(AsyncLog.append)
    read = blocking(AsyncLog.read)
    follow = blocking_iterator(AsyncLog.follow)


class AsyncMailbox:
    """Messages between the Runs of one shared scope. Whoever can read the scope can read them."""

    def __init__(self, context: Context) -> None:
        self._context = context

    async def send(self, to: str, payload: Any, *, id: str | None = None) -> None:
        """Leave JSON data or bytes for the Run with this uid. One sender's `id` arrives once."""
        if id is not None:
            mapping.check_name(id, "a message's id")
            id = f"{mapping.segment(self._context.author.run)}/{id}"
        await self._inbox(to).append(Event("message", payload, id=id))

    async def read(self, *, after: int = 0, wait: float | timedelta = 0) -> list[Entry]:
        """This Run's messages after the `seq` given, waiting up to `wait` for the first.

        Nothing is consumed: keep the last `seq` in the state, and pass it as `after`.
        """
        give_up_at = time.monotonic() + seconds(wait, "wait", least=0)
        inbox = self._inbox(self._context.author.run)
        poll = Poll(self._context.connection.runtime)
        while not (messages := await inbox.read(after=after)):
            if (left := give_up_at - time.monotonic()) <= 0:
                break
            await poll.wait(had_news=False, at_most=left)
        return messages

    def _inbox(self, uid: str) -> AsyncLog:
        return AsyncLog(self._context, self._context.scope.mailbox_session(uid))


class Mailbox(Blocking[AsyncMailbox]):
    __doc__ = AsyncMailbox.__doc__

    send = blocking(AsyncMailbox.send)
    read = blocking(AsyncMailbox.read)


def _encode(event: Event) -> StoredEvent:
    encoded = codec.encode(event)
    if len(encoded.payload) > codec.MAX_EPISODIC_PAYLOAD:
        raise LimitError(
            f"a payload of {len(encoded.payload):,} bytes is over a log's limit of "
            f"{codec.MAX_EPISODIC_PAYLOAD:,}; store it in artifacts and send its name"
        )
    return encoded


def _in_packs(events: Sequence[StoredEvent]) -> Iterator[tuple[StoredEvent, dict[str, str]]]:
    """What to append, with its stamps. An event with an id needs a dedup key of its own."""

    def can_pack(event: StoredEvent) -> bool:
        return event.id is None and not event.is_bytes and len(event.payload) < _PACK_BYTES

    for packable, group in groupby(events, can_pack):
        run = list(group)
        if not packable or len(run) < _LEAST_TO_PACK:
            yield from ((event, codec.stamps(event)) for event in run)
            continue
        pack: list[_Packed] = []
        size = 0
        for index, event in enumerate(run, 1):
            pack.append(_Packed(event.type, event.role, msgspec.Raw(event.payload)))
            size += len(event.payload) + 6 * (len(event.type) + len(event.role))
            if index == len(run) or len(pack) == _PACK_EVENTS or size >= _PACK_BYTES:
                packed = StoredEvent(_PACK_TYPE, "", None, False, msgspec.json.encode(pack))
                yield packed, {codec.ENCODING_STAMP: "pack"}
                pack, size = [], 0


def _entries(stored: wire.Event, after: int, types: Collection[str] | None) -> list[Entry]:
    metadata = stored.metadata
    encoding = metadata.get(codec.ENCODING_STAMP)
    events: list[_Packed] = []
    if encoding == "pack":
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            events = msgspec.json.decode(stored.payload, type=list[_Packed])
    if not 0 < len(events) <= _PACK_EVENTS:
        payload = codec.payload_of(stored.payload, is_bytes=encoding == "bytes")
        events = [_Packed(stored.type, stored.role, payload)]
    time, author, id = (
        stored.timestamp.ToDatetime(UTC),
        mapping.author_of(metadata),
        codec.id_of(metadata),
    )
    return [
        Entry(seq, None, time, event.type, event.role, event.payload, author, id)
        for seq, event in enumerate(events, stored.cursor * _PACK_EVENTS - len(events) + 1)
        if seq > after and (types is None or event.type in types)
    ]
