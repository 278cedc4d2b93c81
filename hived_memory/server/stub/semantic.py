"""The semantic block, with no embedder: text is ranked by its words, and a vector by cosine."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple
from uuid import uuid4

import msgspec

from hived_memory._wire import semantic
from hived_memory.errors import ConfigError
from hived_memory.mapping import SCOPE_STAMP
from hived_memory.server.stub import ranking, word_index
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection, read_number
from hived_memory.server.stub.store import IN_ANY_TENANT, Store, invalid, unmet
from hived_memory.server.stub.terms import indexed_terms, query_terms
from hived_memory.server.stub.times import instant, set_instant

_DEFAULT_TOP_K = 10
_TIMES = ("created_at", "valid_from", "valid_to", "deleted_at")
_BY_ID = "WHERE space = :space AND id = :id"
_UPSERT = """
    INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (space, id) DO UPDATE
    SET scope = excluded.scope, version = excluded.version, valid_from = excluded.valid_from,
        valid_to = excluded.valid_to, deleted_at = excluded.deleted_at, terms = excluded.terms,
        dimensions = excluded.dimensions, metadata = excluded.metadata,
        direction = excluded.direction, record = excluded.record
"""
_INVALIDATE = f"""
    UPDATE records SET valid_to = :time {_BY_ID}
    AND deleted_at IS NULL AND (valid_to IS NULL OR valid_to > :time)
"""
_SOFT_DELETE = f"UPDATE records SET deleted_at = :time {_BY_ID} AND deleted_at IS NULL"
_HARD_DELETE = f"DELETE FROM records {_BY_ID}"
_NOT_ENDED = "(valid_to IS NULL OR valid_to > ?)"


class _Indexed(NamedTuple):
    """The columns that take time to compute, in the table's order."""

    dimensions: int | None
    metadata: str
    direction: bytes
    terms: str
    record: bytes


class Semantic(Store):
    table = "records"

    def start(self) -> None:
        self.dimensions = self.namespace.dimensions
        if not self.dimensions:
            return
        query = f"SELECT dimensions FROM records WHERE {IN_ANY_TENANT} AND dimensions != :size"
        arguments = {"name": self.space(None), "size": self.dimensions}
        with self.db.lock:
            row = self.db.execute(f"{query} LIMIT 1", arguments).fetchone()
        if row:
            raise ConfigError(
                f"the data file has vectors of {row[0]} dimensions in semantic/"
                f"{self.namespace.name}, not {self.dimensions}; set embedder.dimensions to "
                f"{row[0]}, or name a new data file"
            )

    def upsert(self, space: str, request: semantic.UpsertRequest) -> semantic.UpsertResponse:
        self.check_records(request)
        indexed = [self._index(record) for record in request.records]
        ids = [record.id or str(uuid4()) for record in request.records]
        reply = semantic.UpsertResponse(ids=ids)

        def write() -> None:
            now = self.now()
            self._check_sizes(space, request)
            word_index.remove(self.db, space, ids)
            for id, record, columns in zip(ids, request.records, indexed, strict=True):
                version = self.version(space, id)
                if record.HasField("if_version") and record.if_version != version:
                    raise unmet("version mismatch")
                valid_from, valid_to, deleted_at = (
                    instant(getattr(record, name)) if record.HasField(name) else None
                    for name in _TIMES[1:]
                )
                valid_from = now if valid_from is None else valid_from
                times = (now, valid_from, valid_to, deleted_at)
                scope = record.metadata.get(SCOPE_STAMP)
                self.db.execute(_UPSERT, (space, id, scope, version + 1, *times, *columns))
                for old in set(record.supersedes) - {id}:
                    self.db.execute(_INVALIDATE, {"space": space, "id": old, "time": valid_from})
                reply.versions.append(version + 1)
            word_index.add(self.db, space, ids)

        self.db.write(write)
        return reply

    def check_records(self, request: semantic.UpsertRequest) -> None:
        for i, record in enumerate(request.records):
            if (length := len(record.vector)) and self.dimensions not in (0, length):
                raise invalid(
                    f"records[{i}].vector dim {length} != namespace dim {self.dimensions}"
                )
            if not length and not record.content:
                raise invalid(f"records[{i}]: at least one of content or vector required")

    def _check_sizes(self, space: str, request: semantic.UpsertRequest) -> None:
        """Where no config sets the size of vectors, the first one in each scope does."""
        sizes: dict[str | None, int] = {}
        for i, record in enumerate(request.records):
            if length := len(record.vector):
                if (scope := record.metadata.get(SCOPE_STAMP)) not in sizes:
                    sizes[scope] = self._stored_size(space, scope) or length
                _check_size(f"records[{i}].vector", length, sizes[scope])

    def _stored_size(self, space: str, scope: str | None) -> int | None:
        query = "SELECT dimensions FROM records WHERE space = ? AND scope IS ? AND dimensions > 0"
        row = self.db.execute(f"{query} LIMIT 1", (space, scope)).fetchone()
        return row[0] if row else None

    def version(self, space: str, id: str) -> int:
        with self.db.lock:
            query = f"SELECT version FROM records {_BY_ID}"
            row = self.db.execute(query, {"space": space, "id": id}).fetchone()
        return int(row[0]) if row else 0

    def _index(self, record: semantic.Record) -> _Indexed:
        return _Indexed(
            len(record.vector) or None,
            msgspec.json.encode(dict(record.metadata)).decode(),
            ranking.direction_of(self.vector_of(record)),
            indexed_terms(record.content),
            record.SerializeToString(),
        )

    def vector_of(self, record: semantic.Record) -> Sequence[float]:
        return record.vector[:]

    def search(self, space: str, request: semantic.SearchRequest) -> semantic.SearchResponse:
        self._check_query(request)
        selection = self._selection(space, request)
        count = request.top_k or _DEFAULT_TOP_K
        reply = semantic.SearchResponse()

        def read() -> None:
            for id, score in self.rank(selection, request, count):
                record = reply.hits.add(score=score).record
                if not request.ids_only:
                    self._load(record, space, id, request)
                record.id = id

        self.db.read(read)
        return reply

    def _check_query(self, request: semantic.SearchRequest) -> None:
        text, length = request.query_text, len(request.query_vector)
        if request.mode == semantic.SEARCH_MODE_SPARSE:
            if not text:
                raise invalid("query_text is required for sparse search")
        elif request.mode == semantic.SEARCH_MODE_HYBRID:
            if not text:
                raise invalid("query_text is required for hybrid search")
            if length:
                raise invalid("query_vector is not supported with hybrid search; use query_text")
        elif text and length:
            raise invalid("set query_text OR query_vector, not both")
        elif not text and not length:
            raise invalid("query_text or query_vector required")
        elif length and self.dimensions not in (0, length):
            raise invalid(f"query vector dim {length} != namespace dim {self.dimensions}")

    def _selection(self, space: str, request: semantic.SearchRequest) -> Selection:
        selection = self.matching(space, request.filter)
        for predicate in request.predicates:
            selection.where_predicate(predicate, self.stored_number)
        if not request.include_invalidated:
            time = instant(request.as_of) if request.HasField("as_of") else self.now()
            selection.where(f"deleted_at IS NULL AND valid_from <= ? AND {_NOT_ENDED}", time, time)
        if request.HasField("created_after"):
            selection.where("created_at > ?", instant(request.created_after))
        if request.HasField("created_before"):
            selection.where("created_at < ?", instant(request.created_before))
        return selection

    @staticmethod
    def stored_number(text: str) -> float | None:
        return read_number(text)

    def matching(self, space: str, filter: Mapping[str, str]) -> Selection:
        selection = Selection(space)
        for key, value in filter.items():
            selection.where_in(key, (value,))
        return selection

    def rank(self, selection: Selection, request: semantic.SearchRequest, count: int) -> Ranking:
        is_dense = request.mode not in (semantic.SEARCH_MODE_SPARSE, semantic.SEARCH_MODE_HYBRID)
        if is_dense and (length := len(request.query_vector)):
            if len(scopes := selection.each_scope(self.db)) == 1:
                _check_size("query vector", length, self._stored_size(selection.space, *scopes))
            selection.where("dimensions = ?", length)
            return self.nearest(selection, request.query_vector[:], count)
        ranked = word_index.search(self.db, selection, query_terms(request.query_text), count)
        if is_dense:  # As on mindD, it returns the nearest records however far they are.
            matched = dict(ranked)
            others = (hit for hit in selection.rows(self.db, "0") if hit[0] not in matched)
            ranked += islice(others, count - len(ranked))
        return ranked

    def nearest(self, selection: Selection, vector: Sequence[float], count: int) -> Ranking:
        cosine = ranking.cosine_with(vector)
        rows = selection.rows(self.db, "direction")
        return ranking.best(((id, cosine(direction)) for id, direction in rows), count)

    def _load(
        self, record: semantic.Record, space: str, id: str, request: semantic.SearchRequest
    ) -> None:
        query = f"SELECT record, version, {', '.join(_TIMES)} FROM records {_BY_ID}"
        stored, version, *times = self.db.execute(query, {"space": space, "id": id}).fetchone()
        record.MergeFromString(stored)
        record.version = version
        record.ClearField("if_version")
        for name, time in zip(_TIMES, times, strict=True):
            if time is not None:
                set_instant(getattr(record, name), time)
        if not request.include_payload:
            record.ClearField("payload")
        record.vector[:] = self.vector_of(record) if request.include_vector else ()

    def delete(self, space: str, request: semantic.DeleteRequest) -> semantic.DeleteResponse:
        statement = _HARD_DELETE if request.hard else _SOFT_DELETE
        deleted = self.db.write(lambda: self._end(statement, space, [request.id], self.now()))
        return semantic.DeleteResponse(existed=deleted > 0)

    def expire(self, space: str, request: semantic.ExpireRequest) -> semantic.ExpireResponse:
        now = self.now()
        selection = self.expiring(space, request.filter)
        statement = _HARD_DELETE
        if request.action == semantic.EXPIRE_ACTION_INVALIDATE:
            statement = _INVALIDATE
            selection.where(f"deleted_at IS NULL AND {_NOT_ENDED}", now)
        elif request.action == semantic.EXPIRE_ACTION_SOFT_DELETE:
            statement = _SOFT_DELETE
            selection.where("deleted_at IS NULL")

        def write() -> semantic.ExpireResponse:
            oldest = ranking.best(selection.rows(self.db, "-number"), request.max_rows)
            ended = self._end(statement, space, [id for id, _ in oldest], now)
            if statement == _HARD_DELETE and ended < request.max_rows:  # The end of a purge.
                self.db.execute(word_index.MERGE)
            return semantic.ExpireResponse(affected=ended)

        return self.db.write(write)

    def expiring(self, space: str, filter: Mapping[str, str]) -> Selection:
        return self.matching(space, filter)

    def _end(self, statement: str, space: str, ids: Sequence[str], time: int) -> int:
        if statement == _HARD_DELETE:
            word_index.remove(self.db, space, ids)
            self.db.at_close.add(word_index.MERGE)
        targets = ({"space": space, "id": id, "time": time} for id in ids)
        return self.db.execute_many(statement, targets).rowcount


def _check_size(what: str, length: int, size: int | None) -> None:
    if size not in (None, length):
        raise invalid(
            f"{what} dim {length} != dim {size} of the other vectors in its scope; "
            "use one embedding model for each scope"
        )
