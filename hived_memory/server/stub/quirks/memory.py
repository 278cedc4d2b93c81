"""mindD's memory driver."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from hived_memory._wire import artifact, episodic, kv, semantic
from hived_memory.server.call import Call
from hived_memory.server.stub import ranking
from hived_memory.server.stub.episodic import Episodic
from hived_memory.server.stub.kv import Kv
from hived_memory.server.stub.lease import Leases
from hived_memory.server.stub.quirks.embedding import MinddSemantic
from hived_memory.server.stub.quirks.files import MinddArtifacts
from hived_memory.server.stub.selection import Selection
from hived_memory.server.stub.store import DriverError, unmet
from hived_memory.server.stub.times import SECOND, set_instant

_WORD = re.compile(r"[^\W_]+")
_TAIL_BUFFER = 256
_DEFAULT_HALF_LIFE = 3600


class MemoryKv(Kv):
    """The namespace's `access` settings. mindD fails to find them once tenants are apart."""

    def start(self) -> None:
        self._pooled = self.space(None)
        self._reads: dict[str, tuple[int, int]] = {}  # For each key: how many, and the last.

    def count(self, space: str) -> int | None:
        return super().count(self._pooled)

    def get(self, space: str, request: kv.GetRequest) -> kv.GetResponse:
        self._note_reads(space, [request.key])
        return super().get(space, request)

    def multi_get(self, space: str, request: kv.MultiGetRequest) -> kv.MultiGetResponse:
        self._note_reads(space, set(request.keys))
        return super().multi_get(space, request)

    def put(self, space: str, request: kv.PutRequest) -> kv.PutResponse:
        with self.db.lock:
            reply = super().put(space, request)
            self._reads.pop(request.key, None)
            if space == self._pooled and self.namespace.access.capacity:
                self._evict(sparing=request.key)
        return reply

    def _note_reads(self, space: str, keys: Iterable[str]) -> None:
        access = self.namespace.access
        if space != self._pooled or not (access.track or access.slide_ttl_seconds):
            return
        with self.db.lock:
            now = self.now()
            for key in keys:
                if (item := self.live_item(space, key, now)) is None:
                    continue
                if access.track and access.capacity:
                    self._reads[key] = (self._reads.get(key, (0, 0))[0] + 1, now)
                if access.slide_ttl_seconds and item.HasField("expires_at"):
                    expires_at = now + access.slide_ttl_seconds * SECOND
                    set_instant(item.expires_at, expires_at)
                    self.db.execute(
                        "UPDATE kv SET expires_at = ?, item = ? WHERE space = ? AND key = ?",
                        (expires_at, item.SerializeToString(), space, key),
                    )

    def _evict(self, *, sparing: str) -> None:
        """Drop the coldest keys, whether or not they have a TTL."""
        access, now = self.namespace.access, self.now()
        half_life = (access.heat_half_life_seconds or _DEFAULT_HALF_LIFE) * SECOND

        def heat(key: str) -> tuple[float, str]:
            count, last = self._reads.get(key, (0, now))
            return count * 0.5 ** (max(0, now - last) / half_life), key

        query = "SELECT key FROM kv WHERE space = ? AND key != ?"
        others = [key for (key,) in self.db.execute(query, (self._pooled, sparing))]
        for key in heapq.nsmallest(len(others) + 1 - access.capacity, others, key=heat):
            self.delete(self._pooled, kv.DeleteRequest(key=key))
            self._reads.pop(key, None)


class MemoryEpisodic(Episodic):
    def tail(
        self, space: str, request: episodic.TailRequest, call: Call
    ) -> Iterator[episodic.Event]:
        """A reader that falls a buffer behind gets what the buffer held, and is then dropped."""
        taken = self.head(space)  # A replay takes nothing from the buffer, which fills meanwhile.
        last = None
        for event in super().tail(space, request, call):
            if last is None and self.head(space) > taken + _TAIL_BUFFER:
                last = taken + _TAIL_BUFFER
            if last is not None and event.cursor > last:
                raise DriverError("episodic/memory: subscriber lagged and was detached")
            taken = max(taken, event.cursor)
            yield event


class MemorySemantic(MinddSemantic):
    def upsert(self, space: str, request: semantic.UpsertRequest) -> semantic.UpsertResponse:
        """Versions are judged before the batch starts, and a replaced record counts as new."""
        self.check_records(request)
        unconditional = semantic.UpsertRequest(records=request.records)
        with self.db.lock:
            for record in unconditional.records:
                version = self.version(space, record.id)
                if record.HasField("if_version") and record.if_version != version:
                    raise unmet("version mismatch")
                record.ClearField("if_version")
            reply = super().upsert(space, unconditional)
            now = self.now()
            self.db.execute_many(
                "UPDATE records SET created_at = ? WHERE space = ? AND id = ? AND version > 1",
                ((now, space, id) for id in reply.ids),
            )
        return reply

    def vector_of(self, record: semantic.Record) -> Sequence[float]:
        vector = super().vector_of(record)
        return ranking.unit(vector) or vector

    def word_scorer(self, text: str) -> Callable[[str], float]:
        """The number of distinct words in common."""
        query = frozenset(_WORD.findall(text.lower()))
        return lambda content: len(query.intersection(_WORD.findall(content.lower())))

    def matching(self, space: str, filter: Mapping[str, str]) -> Selection:
        """An empty value also matches a record without the key."""
        selection = super().matching(space, {key: value for key, value in filter.items() if value})
        if blank := [key for key, value in filter.items() if not value]:
            selection.where_metadata(lambda metadata: not any(map(metadata.get, blank)))
        return selection


class MemoryArtifacts(MinddArtifacts):
    def check_upload(self, meta: artifact.ArtifactMeta) -> None:
        """Any id is stored and listed, even one that Get, Stat and Delete will refuse."""


class MemoryLeases(Leases):
    poll_seconds = 0.05
