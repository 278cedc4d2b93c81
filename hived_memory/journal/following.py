"""Each entry of a transcript as it is committed."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from hived_memory.clients.polling import Poll
from hived_memory.journal import events
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Reader
from hived_memory.journal.transcript import Transcript
from hived_memory.types import Entry


async def follow(
    reader: Reader, *, after: int = 0, types: Collection[str] | None = None
) -> AsyncGenerator[Entry, None]:
    """Until the journal is closed or deleted."""
    types = events.check_selection(after, None, types)
    poll = Poll(reader.site.kv.connection.runtime)
    followed: Found | None = None
    while True:
        started_after = after
        with poll.through_outages():
            found = await reader.head()
            if followed and found and found.has_erased(followed):
                return
            if found and found.head.events > after:
                followed = found
                async with aclosing(Transcript(found, after, types).stream()) as stream:
                    async for rows in stream:
                        for row in rows:
                            yield row.entry()
                            after = row.seq
                after = found.head.events
            if found and found.head.closed:
                return
        await poll.wait(had_news=after > started_after)
