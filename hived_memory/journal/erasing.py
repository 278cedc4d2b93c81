"""Erasing what a journal has stored beside its head."""

import secrets
from collections.abc import Sequence
from itertools import batched

from hived_memory import mapping
from hived_memory._wire import episodic as wire
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.journal.site import Site
from hived_memory.mapping import JournalKeys, Scope

_TOMBSTONES_AT_ONCE = 1000
_MARKER_TYPE = "hived.purged"


async def erase(site: Site, keys: JournalKeys) -> None:
    """One generation's states and events. No head may refer to it any more."""
    for key in [item.key async for item in site.kv.walk(keys.prefix, values=False)]:
        await site.kv.delete(key)
    ids = [event.id async for event in site.episodic.range(keys.session) if not is_marker(event)]
    await tombstone(site.episodic, site.scope, keys.session, ids)


async def tombstone(
    episodic: EpisodicClient, scope: Scope, session: str, ids: Sequence[str]
) -> None:
    """The only way to hide one session's events is an empty event that supersedes them."""
    for batch in batched(ids, _TOMBSTONES_AT_ONCE, strict=False):
        await episodic.append(
            session,
            _MARKER_TYPE,
            b"",
            {mapping.SCOPE_STAMP: scope.mark, mapping.PURGE_STAMP: "1"},
            dedup_key=mapping.dedup_key(session, secrets.token_hex(12)),
            supersedes=batch,
        )


def is_marker(event: wire.Event) -> bool:
    return mapping.PURGE_STAMP in event.metadata and not event.payload
