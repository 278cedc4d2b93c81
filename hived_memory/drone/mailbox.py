"""Messages to a Run: a log for each recipient."""

import time
from datetime import timedelta
from typing import Any

from hived_memory import mapping
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context, RunContext, seconds
from hived_memory.drone.log import AsyncLog, read_or_wait
from hived_memory.types import Entry, Event

MESSAGE = "message"


def inbox_of(context: Context, uid: str) -> AsyncLog:
    return AsyncLog(context, context.scope.mailbox_session(uid), may_have_packs=False)


class AsyncInbox:
    """What operators have sent to the Run."""

    def __init__(self, context: RunContext) -> None:
        self._context = context

    async def read(self, *, after: int = 0, wait: float | timedelta = 0) -> list[Entry]:
        """This Run's messages after the `seq` given, waiting up to `wait` for the first.

        Nothing is consumed: keep the last `seq` in the state, and pass it as `after`.
        """
        give_up_at = time.monotonic() + seconds(wait, "wait", least=0)
        inbox = inbox_of(self._context, self._context.run.uid)
        return await read_or_wait(inbox, after=after, until=give_up_at)


class AsyncMailbox(AsyncInbox):
    """Messages between the Runs of one shared scope. Whoever can read the scope can read them."""

    async def send(self, to: str, payload: Any, *, id: str | None = None) -> None:
        """Leave a payload for the Run with this uid. One sender's `id` arrives once."""
        if id is not None:
            mapping.check_name(id, "a message's id")
            id = f"{mapping.segment(self._context.run.uid)}/{id}"
        await inbox_of(self._context, to).append(Event(MESSAGE, payload, id=id))


class Inbox(Blocking[AsyncInbox]):
    __doc__ = AsyncInbox.__doc__

    read = blocking(AsyncInbox.read)


class Mailbox(Blocking[AsyncMailbox]):
    __doc__ = AsyncMailbox.__doc__

    send = blocking(AsyncMailbox.send)
    read = blocking(AsyncMailbox.read)
