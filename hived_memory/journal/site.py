"""Where a journal lives, and which named journals a scope has."""

from collections.abc import Mapping
from typing import NamedTuple

from hived_memory import mapping
from hived_memory._wire import kv as wire
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.journal.events import number_in
from hived_memory.mapping import Scope

DELETED = "deleted"
SETTLED = "settled"
"""Closed, and with nothing left to ship."""


class Site(NamedTuple):
    """One journal's place, with the clients that reach it."""

    kv: KVClient
    episodic: EpisodicClient
    scope: Scope
    name: str = ""
    """Empty for a Run's own journal."""
    is_guarded: bool = False
    """Whether the server stamps each record with the Run that wrote it."""

    def __str__(self) -> str:
        return f"the journal {self.name!r:.80}" if self.name else "the Run"


class Listed(NamedTuple):
    """What a named journal's head tells without being read."""

    name: str
    is_in_use: bool
    is_settled: bool
    time: int

    @classmethod
    def of(cls, item: wire.KVItem) -> Listed:
        stamps: Mapping[str, str] = item.metadata
        status = stamps.get(mapping.STATUS_STAMP, "").split()
        return cls(
            mapping.journal_name(item.key, stamps),
            item.version > 1 and DELETED not in status,
            SETTLED in status,
            number_in(stamps, mapping.TIME_STAMP) or 0,
        )


async def listing(kv: KVClient, scope: Scope, prefix: str = "") -> list[Listed]:
    """Every named journal that has ever had a head, by name."""
    found: dict[str, Listed] = {}
    for key_prefix in scope.named_head_prefixes(prefix):
        async for item in kv.walk(key_prefix, values=False):
            listed = Listed.of(item)
            # A blank that lost its election can lie beside the head.
            if listed.name.startswith(prefix) and (item.version > 1 or listed.name not in found):
                found[listed.name] = listed
    return sorted(found.values())
