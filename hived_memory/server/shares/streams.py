"""Calls that go at their caller's pace, which must not become mindD's."""

import time
from collections.abc import Callable, Generator, Iterator
from copy import copy
from typing import Any

from hived_memory import rpcs
from hived_memory.server.call import Ending, Handler, StatusError
from hived_memory.server.news import is_held
from hived_memory.server.shares import costs
from hived_memory.server.shares.passage import LARGE, MIB, STALL_SECONDS, STREAMS, Passage
from hived_memory.server.shares.turns import Lane, Turn

SILENT_UPLOAD_SECONDS = 30.0
_PARKED = Lane("stalled readers", 16 * MIB, 64 * MIB, most_waiting=0)
_RESUMABLE = (rpcs.KV_SCAN, rpcs.EPISODIC_RANGE, rpcs.EPISODIC_TAIL)
"""On Postgres, each holds one of mindD's few database connections while it is being sent."""
_SNAPSHOT_KEYS = 16
_SNAPSHOT_BYTES = 4 * MIB


class _Streaming(Passage):
    _ending: Ending | None = None

    def _new_ending(self) -> Ending:
        """Lets the sweep end what the chain is doing, without ending the caller's call."""
        self._ending = ending = Ending()
        self._on_end(ending.end)
        self._call.on_end = ending.add
        return ending


class Upload(_Streaming):
    """Few at a time, because mindD takes a buffer of half a gigabyte for each one to S3."""

    def answer(self, read: Callable[[], Any], chain: Handler) -> Any:
        ending = self._new_ending()
        self._sit_down()
        try:
            self._take(self._commons.uploads, self._deadline())
            return chain(self._call, self._paced(read(), ending))
        except StatusError as error:
            raise ending.error or error from None
        finally:
            self._leave()

    def _paced(self, messages: Iterator[Any], ending: Ending) -> Iterator[Any]:
        self._caller_since = time.monotonic()
        for message in messages:
            self._caller_since = None
            if ending.error:
                break
            self._pace.spend(message.ByteSize() / self._commons.bytes_per_second)
            yield message
            self._caller_since = time.monotonic()
        self._caller_since = None
        if ending.error:  # A clean end would store the part that has arrived.
            raise ending.error

    def _patience(self) -> float:
        return SILENT_UPLOAD_SECONDS

    def _on_stall(self) -> None:
        assert self._ending
        self._ending.end(StatusError("UNAVAILABLE", "the upload was silent for too long"))
        self._give_back()


class Download(_Streaming):
    """Any stream of replies. A reader that stalls loses its call to mindD, and gets another."""

    _parked: Turn | None = None
    _unsent_bytes = 0
    _is_whole = False
    _waited_before = 0.0

    def answer(self, read: Callable[[], Any], chain: Handler) -> Iterator[Any]:
        self._sit_down()
        try:
            request = self._read(read)
            if is_held(self._call):
                yield from chain(self._call, request)
                return
            while (request := (yield from self._relay(request, chain))) is not None:
                self._resume()
        finally:
            self._settle()
            with self._checking:
                self._caller_since = None
                self._unpark()
                self._leave()

    def _relay(self, request: Any, chain: Handler) -> Generator[Any, None, Any]:
        """One call down the chain. If it is cut for a stall, returns the request for the rest."""
        self._waited_before, ending, sent = self._waited, self._new_ending(), 0
        replies = self._until_cut(chain(self._call, copy(request)), ending)
        for reply in _read_ahead(replies) if self._rpc is rpcs.KV_SCAN else replies:
            sent, self._unsent_bytes = sent + 1, reply.ByteSize()
            self._cost += costs.of_streamed(self._rpc, self._unsent_bytes)
            self._caller_since = since = time.monotonic()
            if (owed := self._cost - self._paid) > LARGE:
                self._paid = self._cost
                self._pace.spend(owed / self._commons.bytes_per_second)
            try:
                yield reply
            finally:
                self._caller_since = None
                self._waited += time.monotonic() - since
        return None if self._is_whole else _rest_of(self._rpc, request, reply, sent)

    def _until_cut(self, replies: Iterator[Any], ending: Ending) -> Iterator[Any]:
        try:
            for reply in replies:
                yield reply
                if ending.error:
                    break
        except StatusError:
            if not ending.error:
                raise
        self._is_whole = not ending.error

    def _patience(self) -> float:
        """To be slow is to stall in small steps."""
        return STALL_SECONDS - (self._waited - self._waited_before)

    def _resume(self) -> None:
        with self._checking:  # The sweep is done with the call that it cut.
            self._unpark()
        if not self._idles and not self._turn:
            try:
                self._take(STREAMS, self._deadline())
            except StatusError as error:  # It has begun, so it cannot count as refused.
                raise StatusError("UNAVAILABLE", error.message) from None

    def _on_stall(self) -> None:
        if self._ending and self._rpc in _RESUMABLE:
            self._ending.end(StatusError("UNAVAILABLE", "the reader stalled"))
        if self._ending and self._turn:  # It frees its turn, if there is room for what it holds.
            turns = self._commons.turns(_PARKED, "")
            turn = Turn(turns, self._name, max(self._unsent_bytes, MIB // 2), _PARKED.per_run)
            if turns.take(turn, 0, self._on_end):
                self._parked = turn
                self._give_back()
        super()._on_stall()

    def _unpark(self) -> None:
        if turn := self._parked:
            turn.turns.give_back(turn)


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
