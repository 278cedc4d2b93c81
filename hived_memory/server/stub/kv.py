"""The kv block."""

import re
from collections.abc import Iterator
from itertools import batched

from hived_memory._wire import kv
from hived_memory.server.stub.store import Store, copy_map, unmet
from hived_memory.server.stub.times import SECOND, set_instant, span

_LIVE = "space = ? AND (expires_at IS NULL OR expires_at > ?)"
_GET = f"SELECT item, value FROM kv WHERE {_LIVE} AND key = ?"
_GET_ITEM = f"SELECT item FROM kv WHERE {_LIVE} AND key = ?"
_PUT = """
    INSERT INTO kv VALUES (?, ?, ?, ?, ?) ON CONFLICT (space, key)
    DO UPDATE SET expires_at = excluded.expires_at, item = excluded.item, value = excluded.value
"""
_EMPTY = "UPDATE kv SET value = x'' WHERE space = ? AND key = ? AND length(value) != ?"
_PAGE_BYTES = 4096
_SHIPPED = re.compile(
    r"[^/]+/[^/]+/journal/.+/(segment|snapshot|blob)/|hived-fence/run/[^/]+/sessions/"
)
"""These count only once a later head or event is written, and that write flushes them too."""
_KEYS_PER_QUERY = 500
_SWEEP_INTERVAL = 30 * SECOND


class Kv(Store):
    table = "kv"
    _next_sweep = 0

    def get(self, space: str, request: kv.GetRequest) -> kv.GetResponse:
        with self.db.lock:
            row = self.db.execute(_GET, (space, self.now(), request.key)).fetchone()
        self.db.flush()  # An interrupted writer learns from a Get that its write has landed.
        if row is None:
            return kv.GetResponse()
        item = kv.KVItem.FromString(row[0])
        reply = kv.GetResponse(
            found=True,
            value=row[1],
            content_type=item.content_type,
            created_at=item.created_at,
            expires_at=item.expires_at if item.HasField("expires_at") else None,
            version=item.version,
        )
        copy_map(item.metadata, reply.metadata)
        return reply

    def multi_get(self, space: str, request: kv.MultiGetRequest) -> kv.MultiGetResponse:
        keys = sorted(set(request.keys))
        reply = kv.MultiGetResponse()

        def read() -> None:
            now = self.now()
            for batch in batched(keys, _KEYS_PER_QUERY, strict=False):
                marks = ",".join("?" * len(batch))
                query = (
                    f"SELECT item, value FROM kv WHERE {_LIVE} AND key IN ({marks}) ORDER BY key"
                )
                for item, value in self.db.rows(query, (space, now, *batch)):
                    reply.items.add(value=value).MergeFromString(item)

        self.db.read(read)
        return reply

    def put(self, space: str, request: kv.PutRequest) -> kv.PutResponse:
        key, value = request.key, request.value
        item = kv.KVItem(key=key, content_type=request.content_type)
        copy_map(request.metadata, item.metadata)

        def write() -> kv.PutResponse:
            now = self.now()
            old = self.replaced_item(space, request, now)
            if old is None:
                item.version = 1
                set_instant(item.created_at, now)
            else:
                item.version = old.version + 1
                item.created_at.CopyFrom(old.created_at)
                if len(value) > _PAGE_BYTES:
                    # For a new size SQLite would fill new pages, and then zero the old ones too.
                    self.db.execute(_EMPTY, (space, key, len(value)))
            reply = kv.PutResponse(version=item.version, created_at=item.created_at)
            expires_at = None
            if request.HasField("ttl") and (ttl := span(request.ttl)):
                expires_at = now + ttl
                set_instant(item.expires_at, expires_at)
                set_instant(reply.expires_at, expires_at)
                self._sweep(now)
            self.db.execute(_PUT, (space, key, expires_at, item.SerializeToString(), value))
            return reply

        return self.db.write(write, flush=not _SHIPPED.match(key))

    def delete(self, space: str, request: kv.DeleteRequest) -> kv.DeleteResponse:
        def write() -> kv.DeleteResponse:
            old = self.replaced_item(space, request, self.now())
            self.db.execute("DELETE FROM kv WHERE space = ? AND key = ?", (space, request.key))
            return kv.DeleteResponse(existed=old is not None)

        return self.db.write(write)

    def scan(self, space: str, request: kv.ScanRequest) -> Iterator[kv.KVItem]:
        # Read whole before any is sent: one snapshot, and no lock for a slow reader to hold.
        prefix = request.key_prefix
        query = f"""
            SELECT item, {"value" if request.include_values else "x''"} FROM kv
            WHERE {_LIVE} AND key >= ? AND key < CAST(? AS TEXT) ORDER BY key LIMIT ?
        """
        first = max(prefix, request.start_after + "\0")
        beyond = prefix.encode() + b"\xff"  # No UTF-8 holds this byte.
        with self.db.lock:
            arguments = (space, self.now(), first, beyond, request.limit or -1)
            rows = self.db.execute(query, arguments).fetchall()
        for stored, value in rows:
            item = kv.KVItem.FromString(stored)
            item.value = value
            yield item

    def replaced_item(
        self, space: str, request: kv.PutRequest | kv.DeleteRequest, now: int
    ) -> kv.KVItem | None:
        """The live item that a write would replace, provided that `if_version` allows it."""
        item = self.live_item(space, request.key, now)
        if request.HasField("if_version") and request.if_version != (item.version if item else 0):
            raise unmet("version mismatch")
        return item

    def live_item(self, space: str, key: str, now: int) -> kv.KVItem | None:
        row = self.db.execute(_GET_ITEM, (space, now, key)).fetchone()
        return kv.KVItem.FromString(row[0]) if row else None

    def _sweep(self, now: int) -> None:
        # Only a Put with a TTL can add to what expires, so those Puts do the sweeping.
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_INTERVAL
            self.db.execute("DELETE FROM kv WHERE expires_at <= ?", (now,))
