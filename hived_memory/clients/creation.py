"""A create-only write that only one racer wins, on every driver and with kv alone.

Postgres looks for the key and then writes without a condition, so two creates can both succeed.
Racers therefore take turns. Each stores a ticket under a key of its own, and then scans the
tickets; it may write only if it saw its own alone. Of two tickets that both exist, the later one
was never alone. A ticket expires, in case its owner dies, and the write's deadline comes first.
"""

import random
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

from hived_memory import errors, rpcs
from hived_memory._wire import kv
from hived_memory.clients.kv import KVClient
from hived_memory.clients.status import NotSentError
from hived_memory.clients.swap import Mismatch

_TICKET_SECONDS = 5
_SLOWEST_WRITE = 64 * 1024  # bytes per second; a large value's ticket lasts longer
_GIVE_UP_SECONDS = 90  # Longer than any ticket.


class Creation:
    """As `Swap`, for a key that must be absent. `tickets` is a prefix for this key alone."""

    def __init__(self, client: KVClient, request: kv.PutRequest, tickets: str) -> None:
        self._client = client
        self._connection = client.connection
        self._request = request
        self._tickets = tickets
        self._ticket = tickets + secrets.token_hex(8)
        self._ticket_seconds = _TICKET_SECONDS + len(request.value) / _SLOWEST_WRITE
        self._has_ticket = False
        self._unanswered_until = 0.0
        """The deadline of the last write that got no answer, and so may have landed or yet land."""

    async def run(self) -> int | Mismatch:
        """The new version, or what is there instead."""
        give_up_at, pause = time.monotonic() + _GIVE_UP_SECONDS, 0.002
        try:
            while not (outcome := await self._connection.retrying(self._attempt)):
                if time.monotonic() > give_up_at:
                    raise errors.UnavailableError("others keep trying to create the key; try again")
                await self._connection.runtime.sleep(random.uniform(0, pause))
                pause = min(pause * 2, 0.1)
        except errors.UnavailableError:
            raise  # Returning the ticket would only take another timeout.
        except errors.HivedMemoryError:
            await self._return_ticket()
            raise
        await self._return_ticket()
        return outcome

    async def _attempt(self) -> int | Mismatch | None:
        put = self._request
        found = await self._client.get(put.key)
        if found.found:
            self._unanswered_until, was_unanswered = 0, bool(self._unanswered_until)
            if found.value == put.value and found.metadata == put.metadata:
                return found.version
            return Mismatch(found, was_unanswered and found.version > 1)

        turn_ends_at = time.monotonic() + self._ticket_seconds
        if not await self._is_our_turn():
            return None
        send = partial(self._send, turn_ends_at)
        return await self._connection.retrying(send, repeatable=False)

    async def _send(self, turn_ends_at: float) -> int | None:
        if (timeout := min(turn_ends_at - time.monotonic(), self._connection.timeout)) <= 0:
            return None
        earlier, self._unanswered_until = self._unanswered_until, turn_ends_at
        try:
            reply = await self._connection.call_once(rpcs.KV_PUT, self._request, timeout)
        except errors.HivedMemoryError as error:
            is_unanswered = isinstance(error, errors.UnavailableError | errors.UsageError)
            if isinstance(error, NotSentError) or not is_unanswered:
                self._unanswered_until = earlier
            if isinstance(error, errors.ConflictError):
                return None
            raise
        self._unanswered_until = earlier
        if reply.version > 1 and not earlier:
            raise errors.ConflictError(
                "a write without if_version=0 made the key at the same moment, and Postgres let "
                "this one replace its value; have every writer of a new key use if_version=0"
            )
        return reply.version

    async def _is_our_turn(self) -> bool:
        self._has_ticket = True
        ttl = timedelta(seconds=self._ticket_seconds)
        await self._client.put(self._ticket, b"1", {}, ttl=ttl)
        tickets = [item.key for item in await self._client.scan(self._tickets, values=False)]
        if tickets[:1] != [self._ticket]:  # The first keeps its place, so that somebody gets on.
            await self._return_ticket()
        return tickets == [self._ticket]

    async def _return_ticket(self) -> None:
        if self._has_ticket and time.monotonic() >= self._unanswered_until:
            with suppress(errors.HivedMemoryError):  # It runs out by itself.
                await self._client.delete(self._ticket)
            self._has_ticket = False
