"""Each entry of a transcript as it is committed."""

import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from hived_memory.clients.episodic import Watch
from hived_memory.clients.polling import Poll
from hived_memory.journal import events
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Reader
from hived_memory.journal.transcript import Transcript
from hived_memory.types import Entry

_HEADLESS_LOOK = 2.0
"""Seconds between looks for the close of a Run, while the journal has no head to watch."""


async def follow(
    reader: Reader, *, after: int = 0, types: Collection[str] | None = None
) -> AsyncGenerator[Entry]:
    """Until the journal is closed or deleted."""
    types = events.check_selection(after, None, types)
    site, poll = reader.site, Poll(reader.site.episodic)
    found: Found | None = None
    followed: Found | None = None
    run = Reader(site._replace(name="")) if site.name and site.scope.is_private else None
    look_at_run_after = 0.0
    while True:
        started_after = after
        with poll.through_outages():
            is_run_closed = False
            if run and not found and time.monotonic() >= look_at_run_after:
                look_at_run_after = time.monotonic() + _HEADLESS_LOOK
                is_run_closed = bool((own := await run.head()) and own.head.closed)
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
            if found.head.closed if found else is_run_closed:
                return
        # Shipping tells of a commit at once. The head tells of a close, or of a shipper that died.
        if found:
            keys = found.store.keys
            watch = Watch(found.version, site.kv.namespace, keys.head)
            await poll.wait(keys.session, had_news=after > started_after, watch=watch)
        else:  # A named journal has no session before it has a head.
            session = None if site.name else site.scope.transcript_session
            await poll.wait(session, had_news=False, until=time.monotonic() + _HEADLESS_LOOK)
