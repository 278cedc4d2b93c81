"""Holds a Range until its session has news, so that an idle reader makes no calls.

A Range with the header `hived-wait: <seconds>` is answered with two events that hold only a cursor.
The first comes at once, and shows that the wait is understood. The second, with the newest cursor,
comes when the session has an event after `after_cursor`, or when the time is up. With the header
`hived-watch: <version> <namespace> <key>` it also comes when that kv record has another version.

News may come through any other server, so it is heard from the backend: one Tail serves all the
waiters of a Colony, and their kv records are read together. Nothing here outlives its waiters.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import unquote

from hived_memory import rpcs
from hived_memory._wire import episodic, kv
from hived_memory.clients.aside import start_thread
from hived_memory.clients.episodic import Watch
from hived_memory.server.call import Call, Capability, Handler, StatusError, own_call
from hived_memory.server.checks import check_request
from hived_memory.server.sweeper import Sweeper

_LONGEST_WAIT = 300.0
_LINGER_SECONDS = 5.0
_LOOKS_AT_ONCE = 8
_START_SECONDS = 20.0
_LONGEST_KEY = 2048
_KEYS_PER_READ = 128
# A round of kv reads is followed by a rest that grows with it, so its cost has a ceiling.
_LEAST_REST = 0.25
_REST_PER_READ, _REST_PER_KEY, _REST_PER_BYTE = 0.1, 0.001, 0.5e-6


@dataclass(eq=False)
class _Waiter:
    capability: Capability
    watch: Watch | None
    bell: SimpleQueue[int | None] = field(default_factory=SimpleQueue)
    """Rung with a cursor, or with None if news can no longer be heard."""


@dataclass(eq=False)
class _Session:
    """It lingers after its last waiter, so that a hold that is renewed needs no new look."""

    waiters: set[_Waiter] = field(default_factory=set)
    looked: int | None = None
    heard: int = 0
    """Its newest cursor, by a look and by the feed since."""
    used_at: float = 0.0


@dataclass(eq=False)
class _Feed:
    """One namespace of one Colony."""

    tail: Call
    """Its `error` is set once the feed has stopped."""
    sessions: dict[str, _Session] = field(default_factory=dict)
    has_started: SimpleQueue[None] = field(default_factory=SimpleQueue)
    """Holds an item from when the feed knows the cursor that it starts at."""

    def waiters(self) -> list[_Waiter]:
        return [waiter for each in list(self.sessions.values()) for waiter in list(each.waiters)]

    def stop(self) -> None:
        self.tail.cut(_broken_off())
        self.has_started.put(None)
        for waiter in self.waiters():
            waiter.bell.put(None)


class News:
    """A handler in front of the backend. Confinement has already vetted the session."""

    def __init__(self, backend: Handler) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._feeds: dict[tuple[str, str], _Feed] = {}
        self._sweeper = Sweeper("news", _LEAST_REST, self._tend)
        # Not a semaphore, whose lock an interrupt of the embedded mode could leave held.
        self._looks: SimpleQueue[None] = SimpleQueue()
        for _ in range(_LOOKS_AT_ONCE):
            self._looks.put(None)
        self._is_closed = False

    def __call__(self, call: Call, request: Any) -> Any:
        return self._hold(call, request) if call.is_held else self._backend(call, request)

    def close(self) -> None:
        """Sends every waiter away, now and from now on."""
        self._is_closed = True
        for feed in list(self._feeds.values()):
            feed.stop()

    def _hold(self, call: Call, request: episodic.RangeRequest) -> Iterator[episodic.Event]:
        seconds, watch = _terms(call, request)
        waiter, after = _Waiter(call.capability, watch), request.after_cursor
        ended = call.ended()
        call.on_end(lambda: waiter.bell.put(None))
        yield episodic.Event(cursor=after)
        feed, session = self._join(request, waiter)
        try:
            if session.looked is None:
                with suppress(Empty):
                    feed.has_started.put(feed.has_started.get(timeout=_START_SECONDS))
                # Only now: whatever this look misses, the feed will bring.
                session.looked = self._newest(
                    call.capability, request.namespace, request.session_id
                )
            cursor: int | None = max(session.looked, session.heard)
            if (cursor or 0) <= after:
                with suppress(Empty):
                    left = call.time_remaining()
                    cursor = waiter.bell.get(
                        timeout=seconds if left is None else min(seconds, left)
                    )
            if ended.is_set():
                raise StatusError("CANCELLED", "context canceled")
            if cursor is None:
                raise _broken_off()
            yield episodic.Event(cursor=max(cursor, after))
        finally:
            session.used_at = time.monotonic()
            session.waiters.discard(waiter)

    def _join(self, request: episodic.RangeRequest, waiter: _Waiter) -> tuple[_Feed, _Session]:
        name = waiter.capability.tenant, request.namespace
        with self._lock:
            if not (feed := self._feeds.get(name)) or feed.tail.error:
                feed = self._feeds[name] = self._start(waiter.capability, request.namespace)
            session = feed.sessions.setdefault(request.session_id, _Session())
            session.waiters.add(waiter)
        self._sweeper.add(feed)
        if self._is_closed or feed.tail.error:
            feed.stop()
        return feed, session

    def _start(self, like: Capability, namespace: str) -> _Feed:
        rights = like.only_for(rpcs.EPISODIC_TAIL)
        feed = _Feed(Call(rpcs.EPISODIC_TAIL, {}, lambda: None, capability=rights))
        try:
            start_thread(lambda: self._listen(feed, namespace), "news")
        except RuntimeError:  # Out of threads, so the reader will have to poll.
            feed.stop()
        return feed

    def _newest(self, like: Capability, namespace: str, session: str = "") -> int:
        request = episodic.RangeRequest(
            namespace=namespace, session_id=session, reverse=True, limit=1
        )
        try:
            self._looks.get()
            call = own_call(rpcs.EPISODIC_RANGE, like.only_for(rpcs.EPISODIC_RANGE))
            return max([event.cursor for event in self._backend(call, request)], default=0)
        finally:
            self._looks.put(None)

    def _listen(self, feed: _Feed, namespace: str) -> None:
        try:
            with suppress(StatusError):
                cursor, before = self._newest(feed.tail.capability, namespace), -1
                feed.has_started.put(None)
                # The memory driver drops a Tail that lags.
                while cursor > before and not feed.tail.error:
                    before, cursor = cursor, self._relay(feed, namespace, cursor)
        finally:
            feed.stop()

    def _relay(self, feed: _Feed, namespace: str, cursor: int) -> int:
        """Rings for each event after the cursor. Returns the last, once the Tail has ended."""
        request = episodic.TailRequest(
            namespace=namespace, after_cursor=cursor, include_historical=True
        )
        with suppress(StatusError):
            for event in self._backend(feed.tail, request):
                cursor = event.cursor
                if session := feed.sessions.get(event.session_id):
                    session.heard = cursor
                    for waiter in session.waiters.copy():
                        waiter.bell.put(cursor)
        return cursor

    def _tend(self, feeds: list[_Feed]) -> None:
        long_ago = time.monotonic() - _LINGER_SECONDS
        with self._lock:
            for feed in feeds:
                feed.sessions = {
                    id: session
                    for id, session in feed.sessions.items()
                    if session.waiters or session.used_at > long_ago
                }
                if not feed.sessions or feed.tail.error:
                    feed.stop()
                    self._sweeper.items.discard(feed)
            self._feeds = {name: feed for name, feed in self._feeds.items() if not feed.tail.error}
        rest = sum(self._compare_versions(group) for group in self._watchers(feeds))
        time.sleep(max(rest - _LEAST_REST, 0))

    def _watchers(self, feeds: list[_Feed]) -> Iterator[list[tuple[_Waiter, Watch]]]:
        """In groups that one MultiGet can serve."""
        places = defaultdict(list)
        for feed in feeds:
            for waiter in feed.waiters():
                if watch := waiter.watch:
                    places[waiter.capability.tenant, watch.namespace].append((waiter, watch))
        for watchers in places.values():
            for start in range(0, len(watchers), _KEYS_PER_READ):
                yield watchers[start : start + _KEYS_PER_READ]

    def _compare_versions(self, watchers: list[tuple[_Waiter, Watch]]) -> float:
        """Rings for the records that have changed, and returns the rest that this has earned."""
        first, (_, namespace, _) = watchers[0]
        request = kv.MultiGetRequest(namespace=namespace, keys={each.key for _, each in watchers})
        try:
            reply = self._backend(own_call(rpcs.KV_MULTI_GET, first.capability), request)
        except StatusError:
            for waiter, _ in watchers:
                waiter.bell.put(None)
            return _REST_PER_READ
        versions = {item.key: item.version for item in reply.items}
        for waiter, watch in watchers:
            if versions.get(watch.key, 0) != watch.version:
                waiter.bell.put(0)
        size: int = reply.ByteSize()
        return _REST_PER_READ + len(versions) * _REST_PER_KEY + size * _REST_PER_BYTE


def _terms(call: Call, request: episodic.RangeRequest) -> tuple[float, Watch | None]:
    """How long to wait, and for which record."""
    if not request.session_id:
        raise StatusError("INVALID_ARGUMENT", f"{rpcs.WAIT_HEADER} needs a session_id")
    try:
        if not 0 <= (seconds := float(call.headers[rpcs.WAIT_HEADER])) <= _LONGEST_WAIT:
            raise ValueError
        if rpcs.WATCH_HEADER not in call.headers:
            return seconds, None
        version, namespace, key = map(unquote, call.headers[rpcs.WATCH_HEADER].split(" "))
        watch = Watch(int(version), namespace, key)
        if len(key) > _LONGEST_KEY or not key.isprintable():
            raise ValueError
    except ValueError:
        raise StatusError(
            "INVALID_ARGUMENT",
            f"{rpcs.WAIT_HEADER} must be 0 to {_LONGEST_WAIT:g} seconds, and {rpcs.WATCH_HEADER} "
            "a version, a namespace and a key",
        ) from None
    check_request(
        own_call(rpcs.KV_GET, call.capability), kv.GetRequest(namespace=namespace, key=key)
    )
    if not key.startswith(call.capability.reach.keys.readable):
        raise StatusError("PERMISSION_DENIED", f"{rpcs.WATCH_HEADER} not in capability scope")
    return seconds, watch


def _broken_off() -> StatusError:
    return StatusError("UNAVAILABLE", "the wait was broken off")
