"""Telling that a run has stopped, which the SDK reports to no hook unless the run succeeded."""

import asyncio
import weakref
from contextvars import ContextVar
from typing import Any

from agents import RunContextWrapper

from hived_memory.integrations.recording import is_inside_call

_latest = ContextVar["Watch | None"]("hived_memory_watch", default=None)


class Watch:
    """Follows the tasks of one run. The Runner makes its first request in a task of its own. It
    reads the session, and makes later requests, in its caller's task.

    It holds only weak references, since it is kept until another run begins.
    """

    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self._context = weakref.ref(context)
        self._caller: weakref.ref[asyncio.Task[Any]] | None = None
        self._has_failed = False

    def note_session_read(self) -> None:
        self._caller = weakref.ref(_current_task())

    def note_first_request(self) -> None:
        _current_task().add_done_callback(self._note_end)

    def note_later_request(self) -> None:
        self._caller = weakref.ref(_current_task())
        _latest.set(self)

    def note_failure(self) -> None:
        self._has_failed = True

    def has_stopped(self) -> bool:
        """Asked as a new run begins. If that is in this run's own task, this run must be over."""
        if self._has_failed or self._context() is None:
            return True
        if self._caller is None:
            return False
        caller = self._caller()
        if not caller or caller.done() or caller is _current_task():
            return True
        return _latest.get() is self and not is_inside_call()

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled() or task.exception():
            self.note_failure()


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task
    return task
