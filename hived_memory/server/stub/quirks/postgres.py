"""mindD's postgres driver."""

import glob
import math
import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from google.protobuf.message import Message

from hived_memory._wire import episodic, kv, lease, semantic
from hived_memory.server.call import Call
from hived_memory.server.stub import ranking
from hived_memory.server.stub.episodic import Episodic
from hived_memory.server.stub.kv import Kv
from hived_memory.server.stub.lease import Leases
from hived_memory.server.stub.quirks import websearch
from hived_memory.server.stub.quirks.embedding import MinddSemantic
from hived_memory.server.stub.quirks.options import is_staged, seconds
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection
from hived_memory.server.stub.store import IN_ANY_TENANT, MAX_INTEGER, DriverError, Store

_RACE_SECONDS = 0.01
"""Between a create's look and its write: long enough for a test to land in."""
_MAX_INDEX_ENTRY = 2704
_INDEX_ENTRY_OVERHEAD = 16
_APPEND_ROUND_TRIPS = 5
_SECONDS_PER_SCANNED = 1e-6
_INDEX_PICKS = 40
_ITERATIVE_PICKS = 20_000
_MAX_INDEXED_DIMENSIONS = 2000

_LIKE_SYNTAX = re.compile(r"[_%\\]")
_LIKE_TOKEN = re.compile(r"\\?.", re.DOTALL)
_LIKE_WILDCARDS = {"%": "*", "_": "?"}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_ITERATIVE_SCAN = re.compile(r"hnsw\.iterative_scan(=|%3D)(strict|relaxed)_order")


class _OnPostgres(Store):
    def admit(self, request: Any) -> None:
        if _holds_nul(request):
            raise DriverError('postgres: invalid byte sequence for encoding "UTF8": 0x00')

    def count(self, space: str) -> int | None:
        return None


def _holds_nul(value: object) -> bool:
    if isinstance(value, str):
        return "\0" in value
    if isinstance(value, Message):
        return any(_holds_nul(part) for _, part in value.ListFields())
    if isinstance(value, Mapping):
        return any(map(_holds_nul, value.items()))
    is_list = isinstance(value, Sequence) and not isinstance(value, bytes)
    return is_list and any(map(_holds_nul, value))  # type: ignore[call-overload]


def _check_indexable(space: str, key: str) -> None:
    raw = key.encode()
    size, room = len(raw), _MAX_INDEX_ENTRY - _INDEX_ENTRY_OVERHEAD - len(space.encode())
    if size <= room:
        return
    # Like Postgres's own compression, this finds only repeats, and must save a quarter to count.
    compressor = zlib.compressobj(strategy=zlib.Z_FIXED)
    packed = len(compressor.compress(raw) + compressor.flush())
    if packed > min(room, size * 0.75):
        raise DriverError(f"postgres: index row size exceeds btree maximum {_MAX_INDEX_ENTRY}")


def _check_limit(limit: int) -> None:
    if limit >= 2**31:
        raise DriverError("postgres: LIMIT must not be negative")


class PostgresKv(_OnPostgres, Kv):
    def put(self, space: str, request: kv.PutRequest) -> kv.PutResponse:
        """An absent key has no row to lock, and the write that follows checks nothing."""
        with self.db.lock:
            is_absent = self.replaced_item(space, request, self.now()) is None
        if not request.value:
            raise DriverError('postgres: upsert: null value in column "value"')
        _check_indexable(space, request.key)
        if is_absent and request.HasField("if_version"):
            time.sleep(_RACE_SECONDS)
            request = copy(request)
            request.ClearField("if_version")
        return super().put(space, request)

    def scan(self, space: str, request: kv.ScanRequest) -> Iterator[kv.KVItem]:
        """The prefix goes into LIKE unescaped."""
        literal, *rest = _LIKE_SYNTAX.split(request.key_prefix, maxsplit=1)
        if not rest:
            return super().scan(space, request)
        pattern = _LIKE_TOKEN.sub(
            lambda token: _LIKE_WILDCARDS.get(token[0]) or glob.escape(token[0][-1]),
            request.key_prefix + "%",
        )
        wider = copy(request)
        wider.key_prefix, wider.limit = literal, 0
        items = (item for item in super().scan(space, wider) if fnmatchcase(item.key, pattern))
        return islice(items, request.limit or None)


class PostgresEpisodic(_OnPostgres, Episodic):
    def start(self) -> None:
        super().start()
        self._tail_interval = max(0.05, seconds(self.namespace, "tail_interval", 0.25))
        self._latency = seconds(self.namespace, "stub_latency", 0)
        self._counter_locks: dict[str, threading.Lock] = {}

    def append(self, space: str, request: episodic.AppendRequest) -> episodic.AppendResponse:
        """A tenant's appends take turns, and `supersedes` reads all of its events meanwhile."""
        _check_indexable(space, request.session_id)
        _check_indexable(space, request.dedup_key)
        if self._latency:
            with self._counter_locks.setdefault(space, threading.Lock()):
                scanned = self.head(space) if request.supersedes else 0
                time.sleep(_APPEND_ROUND_TRIPS * self._latency + scanned * _SECONDS_PER_SCANNED)
        return super().append(space, request)

    def range(self, space: str, request: episodic.RangeRequest) -> Iterator[episodic.Event]:
        """Numbers with the top bit set turn negative."""
        _check_limit(request.limit)
        if request.before_cursor > MAX_INTEGER:
            return iter(())
        if request.after_cursor > MAX_INTEGER:
            request = copy(request)
            request.after_cursor = 0
        return super().range(space, request)

    def tail(
        self, space: str, request: episodic.TailRequest, call: Call
    ) -> Iterator[episodic.Event]:
        """Polls for live events, so one that is superseded between two polls never arrives."""
        position = request.after_cursor
        if not request.include_historical:
            newest = episodic.RangeRequest(reverse=True, limit=1, include_deleted=True)
            position = next((event.cursor for event in self.range(space, newest)), position)
        ended = call.ended()
        while not ended.is_set():
            for event in self.range(space, episodic.RangeRequest(after_cursor=position)):
                position = event.cursor
                yield event
            ended.wait(self._tail_interval)

    def expire(self, space: str, request: episodic.ExpireRequest) -> episodic.ExpireResponse:
        _check_limit(request.max_rows)
        if request.before_cursor > MAX_INTEGER:
            return episodic.ExpireResponse()
        return super().expire(space, request)


class PostgresSemantic(_OnPostgres, MinddSemantic):
    def start(self) -> None:
        super().start()
        options = self.namespace.options
        dsn = options.get("dsn") or os.environ.get(str(options.get("dsn_env")), "")
        self._picks = _ITERATIVE_PICKS if _ITERATIVE_SCAN.search(str(dsn)) else _INDEX_PICKS

    def admit(self, request: Any) -> None:
        super().admit(request)
        if is_staged(self.namespace.options, "missing_extension"):
            raise DriverError(
                'semantic/postgres: ERROR: column "vector" does not exist (SQLSTATE 42703)'
            )

    def space(self, tenant: str | None) -> str:
        """Names that give the same table name share their records."""
        name = self.namespace.name
        return name.lower().replace("-", "_") + super().space(tenant).removeprefix(name)

    def count(self, space: str) -> int | None:
        return Store.count(self, space)

    @staticmethod
    def stored_number(text: str) -> float | None:
        return float(text) if _NUMBER.fullmatch(text) else None

    def upsert(self, space: str, request: semantic.UpsertRequest) -> semantic.UpsertResponse:
        """The same create race as kv's."""
        self.check_records(request)
        request = copy(request)
        earlier = set()
        creates = False
        for record in request.records:
            _check_indexable(space, record.id)
            if not all(map(math.isfinite, record.vector)):
                raise DriverError("postgres: NaN and infinity are not allowed in a vector")
            is_create = record.HasField("if_version") and record.if_version == 0
            if is_create and record.id not in earlier and not self.version(space, record.id):
                record.ClearField("if_version")
                creates = True
            earlier.add(record.id)
        if creates:
            time.sleep(_RACE_SECONDS)
        return super().upsert(space, request)

    def search(self, space: str, request: semantic.SearchRequest) -> semantic.SearchResponse:
        _check_limit(max(request.top_k, request.rerank_candidate_k))
        return super().search(space, request)

    def nearest(self, selection: Selection, vector: Sequence[float], count: int) -> Ranking:
        """The index picks its rows from the whole table. Conditions, tenant too, come after."""
        if self.dimensions > _MAX_INDEXED_DIMENSIONS:
            return super().nearest(selection, vector, count)
        cosine = ranking.cosine_with(vector)
        query = f"SELECT id, space, direction FROM records WHERE {IN_ANY_TENANT}"
        table = self.db.rows(query, {"name": self.space(None)})
        scored = ((f"{id}\0{space}", cosine(direction)) for id, space, direction in table)
        picked = dict(ranking.best(scored, self._picks))
        hits = super().nearest(selection, vector, count)
        return [(id, score) for id, score in hits if f"{id}\0{selection.space}" in picked]

    def word_scorer(self, text: str) -> Callable[[str], float]:
        return websearch.scorer(text)

    def expiring(self, space: str, filter: Mapping[str, str]) -> Selection:
        """An empty filter selects only the records that have no metadata."""
        selection = super().expiring(space, filter)
        if not filter:
            selection.where("metadata = '{}'")
        return selection


class PostgresLeases(_OnPostgres, Leases):
    def start(self) -> None:
        self.poll_seconds = seconds(self.namespace, "poll_interval", 0.1)

    def acquire(
        self, space: str, request: lease.AcquireRequest, call: Call
    ) -> lease.AcquireResponse:
        _check_indexable(space, request.key)
        return super().acquire(space, request, call)
