"""What a journal keeps beside its head: segments, and blobs and snapshots in chunks."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from hived_memory import mapping
from hived_memory.clients.kv import KVClient
from hived_memory.journal import records
from hived_memory.journal.records import Blob, Head, StoredEvent
from hived_memory.journal.site import Site
from hived_memory.mapping import JournalKeys
from hived_memory.types import Author

CHUNK_BYTES = 2 * 1024 * 1024
_READ_BYTES = 3 * 1024 * 1024
_READ_KEYS = 1000

Piece = tuple[str, int]
"""A key, and about how many bytes it holds."""


class Store(NamedTuple):
    """One generation's keys, with the stamps to write them."""

    site: Site
    keys: JournalKeys
    stamps: dict[str, str]

    @classmethod
    def of(cls, site: Site, head_id: str, head: Head) -> Self:
        keys = JournalKeys.of(site.scope, site.name, head_id, head.generation or head_id)
        return cls(site, keys, mapping.stamps(Author(head.agent, head.run), site.scope))

    @property
    def kv(self) -> KVClient:
        return self.site.kv

    async def read(self, pieces: Iterable[Piece]) -> dict[str, bytes]:
        """The values of keys that must exist, in few calls."""
        groups: list[list[str]] = [[]]
        room = _READ_BYTES
        for key, size in pieces:
            if (size > room and groups[-1]) or len(groups[-1]) == _READ_KEYS:
                groups.append([])
                room = _READ_BYTES
            groups[-1].append(key)
            room -= size
        values: dict[str, bytes] = {}
        for group in filter(None, groups):
            values.update((item.key, item.value) for item in await self.kv.multi_get(group))
        if len(values) < sum(map(len, groups)):
            raise records.damaged("a part of the journal's history")
        return values

    async def put_blob(self, data: bytes, name: str = "") -> Blob:
        blob = Blob(name or secrets.token_hex(16), len(data), records.digest(data))
        await self.put_chunks(self._blob_chunks(blob), data)
        return blob

    async def put_chunks(
        self, chunks: Sequence[Piece], data: bytes, on_chunk: Callable[[], None] = lambda: None
    ) -> None:
        # Backwards, so that whoever finds the first chunk knows that the rest are there.
        for index, (key, size) in reversed(list(enumerate(chunks))):
            start = index * CHUNK_BYTES
            await self.kv.put(key, data[start : start + size], self.stamps)
            on_chunk()

    async def resolve(self, data: Sequence[bytes | Blob]) -> list[bytes]:
        """The bytes of each item, fetching those that are blobs."""
        blobs = {item: self._blob_chunks(item) for item in data if isinstance(item, Blob)}
        values = await self.read(chunk for chunks in blobs.values() for chunk in chunks)

        def join(blob: Blob) -> bytes:
            joined = b"".join([values[key] for key, _ in blobs[blob]])
            if records.digest(joined) != blob.digest:
                raise records.damaged("a large value in the journal")
            return joined

        return [join(item) if isinstance(item, Blob) else item for item in data]

    async def open_batch(self, data: bytes | Blob) -> list[StoredEvent]:
        return records.EVENTS.unpack(
            data if type(data) is bytes else (await self.resolve([data]))[0]
        )

    async def floor(self) -> int:
        """How many of the oldest events retention may have cut."""
        stored = (await self.kv.get(self.keys.floor)).value
        return int(stored) if stored.isdigit() else 0

    async def raise_floor(self, events: int) -> None:
        if events > await self.floor():
            await self.kv.put(self.keys.floor, b"%d" % events, self.stamps)

    def snapshot_chunks(self, step: int, size: int) -> list[Piece]:
        return [(self.keys.snapshot(step, size, n), part) for n, part in enumerate(_split(size))]

    def _blob_chunks(self, blob: Blob) -> list[Piece]:
        return [(self.keys.blob(blob.name, n), part) for n, part in enumerate(_split(blob.size))]


def _split(size: int) -> list[int]:
    return [min(CHUNK_BYTES, size - start) for start in range(0, size, CHUNK_BYTES)]
