"""Messages to a Run: a log for each recipient."""

import time
from datetime import timedelta
from typing import Any

from hived_memory import mapping
from hived_memory.clients.polling import Poll
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context, seconds
from hived_memory.drone.log import AsyncLog
from hived_memory.types import Entry, Event


class AsyncMailbox:
    """Messages between the Runs of one shared scope. Whoever can read the scope can read them."""

    def __init__(self, context: Context) -> None:
        self._context = context

    async def send(self, to: str, payload: Any, *, id: str | None = None) -> None:
        """Leave a payload for the Run with this uid. One sender's `id` arrives once."""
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
        while True:
            with poll.through_outages(until=give_up_at):
                if (messages := await inbox.read(after=after)) or time.monotonic() >= give_up_at:
                    return messages
            await poll.wait(had_news=False, until=give_up_at)

    def _inbox(self, uid: str) -> AsyncLog:
        session = self._context.scope.mailbox_session(uid)
        return AsyncLog(self._context, session, may_have_packs=False)


class Mailbox(Blocking[AsyncMailbox]):
    __doc__ = AsyncMailbox.__doc__

    send = blocking(AsyncMailbox.send)
    read = blocking(AsyncMailbox.read)
