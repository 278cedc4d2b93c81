"""Calls that may lie idle, held where another thread can cut them short."""

from collections.abc import Iterator
from contextlib import contextmanager

from hived_memory.server.call import Call, Ending, StatusError


class OpenCalls:
    def __init__(self) -> None:
        self._calls: dict[Ending, Call] = {}

    def snapshot(self) -> dict[Ending, Call]:
        """To end one with an error makes that the call's status."""
        return self._calls.copy()

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        ending = Ending()
        call.on_end(ending.end)
        call.on_end = ending.add
        self._calls[ending] = call
        try:
            yield
        except StatusError as error:
            raise ending.error or error from error.__cause__
        finally:
            del self._calls[ending]
        # A stream may stop quietly, which must not pass for its end.
        if ending.error and call.rpc.streams:
            raise ending.error
