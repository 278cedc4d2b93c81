"""The semantic block. A search is exact: it scores every record that its conditions select."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from uuid import uuid4

import msgspec

from hived_memory._wire import semantic
from hived_memory.errors import ConfigError
from hived_memory.mapping import SCOPE_STAMP
from hived_memory.server.stub import ranking
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection, read_number
from hived_memory.server.stub.store import IN_ANY_TENANT, Store, invalid, unmet
from hived_memory.server.stub.times import instant, set_instant

_DEFAULT_TOP_K = 10
_DEFAULT_LANE_DEPTH = 50
_TIMES = ("created_at", "valid_from", "valid_to", "deleted_at")
_BY_ID = "WHERE space = :space AND id = :id"
_UPSERT = """
    INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (space, id) DO UPDATE
    SET scope = excluded.scope, version = excluded.version, valid_from = excluded.valid_from,
        valid_to = excluded.valid_to, deleted_at = excluded.deleted_at, words = excluded.words,
        metadata = excluded.metadata, direction = excluded.direction, record = excluded.record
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

    metadata: str
    direction: bytes
    words: str
    record: bytes


class Semantic(Store):
    table = "records"

    def start(self) -> None:
        self.dimensions = self.namespace.dimensions
        query = (
            f"SELECT length(direction) / 4 FROM records WHERE {IN_ANY_TENANT} AND direction > x''"
        )
        with self.db.lock:
            row = self.db.execute(f"{query} LIMIT 1", {"name": self.space(None)}).fetchone()
        if row and row[0] != self.dimensions:
            raise ConfigError(
                f"the data file has vectors of {row[0]} dimensions in semantic/"
                f"{self.namespace.name}, not {self.dimensions}; set embedder.dimensions to "
                f"{row[0]}, or name a new data file"
            )

    def upsert(self, space: str, request: semantic.UpsertRequest) -> semantic.UpsertResponse:
        self.check_records(request)
        indexed = [self._index(record) for record in request.records]
        reply = semantic.UpsertResponse()

        def write() -> None:
            now = self.now()
            for record, columns in zip(request.records, indexed, strict=True):
                id = record.id or str(uuid4())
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
                reply.ids.append(id)
                reply.versions.append(version + 1)

        self.db.write(write)
        return reply

    def check_records(self, request: semantic.UpsertRequest) -> None:
        for i, record in enumerate(request.records):
            if (length := len(record.vector)) and length != self.dimensions:
                raise invalid(
                    f"records[{i}].vector dim {length} != namespace dim {self.dimensions}"
                )
            if not length and not record.content:
                raise invalid(f"records[{i}]: at least one of content or vector required")

    def version(self, space: str, id: str) -> int:
        with self.db.lock:
            query = f"SELECT version FROM records {_BY_ID}"
            row = self.db.execute(query, {"space": space, "id": id}).fetchone()
        return int(row[0]) if row else 0

    def _index(self, record: semantic.Record) -> _Indexed:
        return _Indexed(
            msgspec.json.encode(dict(record.metadata)).decode(),
            ranking.direction_of(self.vector_of(record)),
            ranking.words_of(record.content),
            record.SerializeToString(),
        )

    def vector_of(self, record: semantic.Record) -> Sequence[float]:
        return record.vector[:] or ranking.embed(record.content, self.dimensions)

    def search(self, space: str, request: semantic.SearchRequest) -> semantic.SearchResponse:
        self._check_query(request)
        selection = self._selection(space, request)
        count = request.top_k or _DEFAULT_TOP_K
        text = request.query_text
        reply = semantic.SearchResponse()

        def read() -> None:
            if request.mode == semantic.SEARCH_MODE_SPARSE:
                ranked = self._sparse(selection, text, count)
            else:
                vector = request.query_vector[:] or ranking.embed(text, self.dimensions)
                if request.mode == semantic.SEARCH_MODE_HYBRID:
                    depth = request.rerank_candidate_k or _DEFAULT_LANE_DEPTH
                    by_words = self._sparse(selection, text, depth)
                    ranked = ranking.fuse([by_words, self.dense(selection, vector, depth)], count)
                else:
                    ranked = self.dense(selection, vector, count)
            for id, score in ranked:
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
        elif length and length != self.dimensions:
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

    def dense(self, selection: Selection, vector: Sequence[float], count: int) -> Ranking:
        cosine = ranking.cosine_with(vector)
        rows = selection.rows(self.db, "direction")
        return ranking.best(((id, cosine(direction)) for id, direction in rows), count)

    def _sparse(self, selection: Selection, text: str, count: int) -> Ranking:
        score = self.word_scorer(text)
        scored = ((id, score(words)) for id, words in selection.rows(self.db, "words"))
        return ranking.best((hit for hit in scored if hit[1]), count)

    def word_scorer(self, text: str) -> Callable[[str], float]:
        """Scores a record's words against a query. 0 is no match."""
        return ranking.shared_words_with(text)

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
        target = {"space": space, "id": request.id, "time": self.now()}
        statement = _HARD_DELETE if request.hard else _SOFT_DELETE
        deleted = self.db.write(lambda: self.db.execute(statement, target).rowcount)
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
            oldest = ranking.best(selection.rows(self.db, "-rowid"), request.max_rows)
            targets = ({"space": space, "id": id, "time": now} for id, _ in oldest)
            self.db.execute_many(statement, targets)
            return semantic.ExpireResponse(affected=len(oldest))

        return self.db.write(write)

    def expiring(self, space: str, filter: Mapping[str, str]) -> Selection:
        return self.matching(space, filter)
