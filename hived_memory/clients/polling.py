"""Waiting for news in one session.

Our servers hold a call until there is some. mindD does not, and its Tail would send the whole
Colony's events, so there the reader polls.
"""

import logging
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hived_memory.clients.episodic import EpisodicClient, Watch
from hived_memory.errors import HivedMemoryError, RateLimitedError, UnavailableError

_log = logging.getLogger("hived_memory")

_SHORTEST = 0.01
_LONGEST = 0.25
_LONGEST_HOLD = 50.0  # Many proxies drop a connection that is quiet for a minute.
_TIMEOUTS_PER_HOLD = 5
_LONGEST_POLLING = 30.0


class Poll:
    """Says when to look again: soon after news, and otherwise when there may be some."""

    def __init__(self, client: EpisodicClient) -> None:
        self._client = client
        self._pause = _SHORTEST
        self._cursor = 0
        self._is_in_outage = False
        self._polls_for = self._polls_until = 0.0

    async def wait(
        self,
        session: str | None,
        *,
        had_news: bool,
        after: int | None = None,
        watch: Watch | None = None,
        until: float = math.inf,
    ) -> None:
        """Until the session may have an event after a cursor, or `watch` may have changed.

        A reader that gives neither has seen nothing yet, and looks again after each hold.
        """
        started = time.monotonic()
        self._pause = _SHORTEST if had_news else min(self._pause * 1.5, _LONGEST)
        self._cursor = max(self._cursor, after or 0)
        if session and not (had_news or self._is_in_outage) and started >= self._polls_until:
            while await self._hold(session, watch, until) and (watch or after is not None):
                pass
        pause = min(started + self._pause, until) - time.monotonic()
        if pause > 0:
            await self._client.connection.runtime.sleep(pause)

    async def _hold(self, session: str, watch: Watch | None, until: float) -> bool:
        """Whether it ran out with no news. Each time that it is not held, polling lasts longer."""
        started, after = time.monotonic(), self._cursor
        if started >= until:
            return False
        # A hold is also how long a connection that has gone silent can pass for a quiet one.
        longest = min(self._client.connection.timeout * _TIMEOUTS_PER_HOLD, _LONGEST_HOLD)
        seconds = min(longest * random.uniform(0.8, 1), until - started)  # Not all together.
        try:
            cursor = await self._client.wait(session, after=after, seconds=seconds, watch=watch)
        except HivedMemoryError:  # If it matters, the next look raises it too.
            cursor = None
        if cursor is None:
            self._polls_for = min(2 * self._polls_for or _LONGEST, _LONGEST_POLLING)
            self._polls_until = time.monotonic() + self._polls_for
            return False
        self._cursor, self._polls_for, self._pause = cursor, 0, _SHORTEST
        return cursor == after and time.monotonic() >= started + seconds

    @contextmanager
    def through_outages(self, *, until: float = math.inf) -> Iterator[None]:
        """Around one look. Before `until`, a server that is away counts as having no news."""
        try:
            yield
        except (UnavailableError, RateLimitedError) as error:
            if time.monotonic() >= until:
                raise
            if not self._is_in_outage:
                _log.warning("waiting on through an outage: %s", error)
            self._is_in_outage = True
        else:
            self._is_in_outage = False
