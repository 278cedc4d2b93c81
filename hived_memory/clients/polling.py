"""Waiting for news in one stream. mindD's Tail has no filter, and would send the whole Colony's."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hived_memory.clients.runtime import Runtime
from hived_memory.errors import RateLimitedError, UnavailableError

_log = logging.getLogger("hived_memory")

_SHORTEST = 0.01
_LONGEST = 0.25


class Poll:
    """Looks again soon after news, and less often while there is none."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pause = _SHORTEST
        self._is_in_outage = False

    async def wait(self, *, had_news: bool, until: float = math.inf) -> None:
        self._pause = _SHORTEST if had_news else min(self._pause * 1.5, _LONGEST)
        await self._runtime.sleep(max(min(self._pause, until - time.monotonic()), 0))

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
