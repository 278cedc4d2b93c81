"""Calls that go at their caller's pace, which must not become mindD's."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from hived_memory import rpcs
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.shares import costs
from hived_memory.server.shares.limits import MIB
from hived_memory.server.shares.passage import LARGE, STALL_SECONDS, Passage

SILENT_UPLOAD_SECONDS = 30.0
_RESUMABLE = (rpcs.KV_SCAN, rpcs.EPISODIC_RANGE, rpcs.EPISODIC_TAIL)
"""On Postgres, each holds one of mindD's few database connections while it is being sent."""
_SNAPSHOT_KEYS = 16
_SNAPSHOT_BYTES = 4 * MIB


class _StalledError(StatusError):
    """Unlike other cuts, it is mended by asking for the rest."""


class Upload(Passage):
    """Few at a time, because mindD takes a buffer of half a gigabyte for each one to S3."""

    def answer(self, read: Callable[[], Any], chain: Handler) -> Any:
        self._sit_down()
        try:
            self._take(self._limits.uploads, self._deadline())
            return chain(self._call, self._paced(read()))
        except StatusError as error:
            raise self._call.error or error from None
        finally:
            self._leave()

    def look_for_stall(self) -> None:
        if self._has_stalled_for(SILENT_UPLOAD_SECONDS):
            self._call.cut(StatusError("UNAVAILABLE", "the upload was silent for too long"))
            self._hold(None)

    def _paced(self, messages: Iterator[Any]) -> Iterator[Any]:
        self._caller_since = time.monotonic()
        for message in messages:
            self._caller_since = None
            if self._call.error:
                break
            self._account.pace.spend(message.ByteSize() / self._limits.bytes_per_second)
            yield message
            self._caller_since = time.monotonic()
        self._caller_since = None
        if self._call.error:  # A clean end would store the part that has arrived.
            raise self._call.error


class Download(Passage):
    """Any stream of replies. A reader that stalls loses its call to mindD, and gets another."""

    _part: Call | None = None
    """The call down the chain, which can be cut without ending the caller's."""
    _is_whole = False
    _waited_before = 0.0
    _unsent_bytes = 0

    def answer(self, read: Callable[[], Any], chain: Handler) -> Iterator[Any]:
        self._looking = threading.Lock()
        self._sit_down()
        try:
            request = self._read(read)
            if self._call.is_held:  # There are many, and they have nothing to stall on.
                self._sweeper.items.discard(self)
                yield from chain(self._call, request)
                return
            while (request := (yield from self._relay(request, chain))) is not None:
                self._resume()
        finally:
            self._settle()
            with self._looking:
                self._caller_since = None
                self._leave()

    def look_for_stall(self) -> None:
        with self._looking:
            # To be slow is to stall in small steps.
            if not self._has_stalled_for(STALL_SECONDS - (self._waited - self._waited_before)):
                return
            if self._part and self._rpc in _RESUMABLE:
                self._part.cut(_StalledError("UNAVAILABLE", "the reader stalled"))
            if (turn := self._turn) and turn.lane is not self._limits.parked:
                turn.lane.give_back(turn, only_to_others=True)
                if self._part:
                    self._park()

    def _park(self) -> None:
        """Frees the turn for its own Run too, if there is room for what the call holds."""
        with suppress(StatusError):
            weight = max(self._unsent_bytes, MIB // 2)
            self._hold(self._limits.parked.take(self._run, weight=weight))

    def _relay(self, request: Any, chain: Handler) -> Generator[Any, None, Any]:
        """One call down the chain. If it is cut for a stall, returns the request for the rest."""
        call, sent, self._waited_before = self._call, 0, self._waited
        part = Call(call.rpc, call.headers, call.time_remaining, call.on_end, call.capability)
        self._part, replies = part, self._until_stall(part, chain(part, copy(request)))
        for reply in _read_ahead(replies) if self._rpc is rpcs.KV_SCAN else replies:
            sent, self._unsent_bytes = sent + 1, reply.ByteSize()
            self._cost += costs.of_streamed(self._rpc, self._unsent_bytes)
            self._caller_since = since = time.monotonic()
            if (owed := self._cost - self._paid) > LARGE:
                self._paid = self._cost
                self._account.pace.spend(owed / self._limits.bytes_per_second)
            try:
                yield reply
            finally:
                self._caller_since = None
                self._waited += time.monotonic() - since
        return None if self._is_whole else _rest_of(self._rpc, request, reply, sent)

    def _until_stall(self, part: Call, replies: Iterator[Any]) -> Iterator[Any]:
        try:
            for reply in replies:
                yield reply
                if isinstance(part.error, _StalledError):
                    return
        except StatusError:
            if not isinstance(part.error, _StalledError):
                raise
        self._is_whole = not isinstance(part.error, _StalledError)

    def _resume(self) -> None:
        with self._looking:  # The sweeper is done with the part that it cut.
            is_parked = self._turn and self._turn.lane is self._limits.parked
        if is_parked and not self._idles:
            try:
                self._take(self._lanes.streams, self._deadline())
            except StatusError as error:  # It has begun, so it cannot count as refused.
                raise StatusError("UNAVAILABLE", error.message) from None


def _read_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """A journal elects its head by a short Scan, which is one snapshot whatever its reader does."""
    first, size = [], 0
    try:
        for item in items:
            first.append(item)
            size += item.ByteSize()
            if len(first) > _SNAPSHOT_KEYS or size > _SNAPSHOT_BYTES:
                break
    except StatusError:
        yield from first
        raise
    first.reverse()
    while first:
        yield first.pop()
    yield from items


def _rest_of(rpc: rpcs.Rpc[Any, Any], request: Any, last: Any, sent: int) -> Any:
    """The request for what follows `last`; or None, if the limit has been reached."""
    if rpc is rpcs.EPISODIC_TAIL:
        request.after_cursor, request.include_historical = last.cursor, True
        return request
    if 0 < request.limit <= sent:
        return None
    request.limit = request.limit and request.limit - sent
    if rpc is rpcs.KV_SCAN:
        request.start_after = last.key
    elif request.reverse:
        request.before_cursor = last.cursor
    else:
        request.after_cursor = last.cursor
    return request
