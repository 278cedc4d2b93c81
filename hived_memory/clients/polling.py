"""Waiting for news in one stream. mindD's Tail has no filter, and would send the whole Colony's."""

from hived_memory.clients.runtime import Runtime

_SHORTEST = 0.01
_LONGEST = 0.25


class Poll:
    """Looks again soon after news, and less often while there is none."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pause = _SHORTEST

    async def wait(self, *, had_news: bool, at_most: float = _LONGEST) -> None:
        self._pause = _SHORTEST if had_news else min(self._pause * 1.5, _LONGEST)
        await self._runtime.sleep(min(self._pause, at_most))
