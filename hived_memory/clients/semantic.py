"""mindD's Semantic service."""

import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import semantic
from hived_memory.clients import lanes
from hived_memory.clients.connection import Connection
from hived_memory.errors import LimitError

_DEFAULT_LANE_DEPTH = 50
_SLOWEST_EMBEDDER = 8 * 1024  # bytes per second; sets an upsert's deadline


def embedded_bytes(record: semantic.Record) -> int:
    """How much text mindD sends to its embedder for this record."""
    return 0 if record.vector else len(record.content.encode())


class SemanticClient(NamedTuple):
    connection: Connection
    namespace: str

    async def upsert(self, records: Sequence[semantic.Record]) -> list[int]:
        """Store the records, and return their versions. A batch that is too large is halved."""
        request = semantic.UpsertRequest(namespace=self.namespace, records=records)
        timeout = self.connection.timeout + sum(map(embedded_bytes, records)) // _SLOWEST_EMBEDDER
        send = partial(self.connection.call_once, rpcs.SEMANTIC_UPSERT, request, timeout)
        # A repeat would duplicate a record without an id, and trip over its own if_version.
        repeatable = all(record.id and not record.HasField("if_version") for record in records)
        try:
            return list((await self.connection.retrying(send, repeatable=repeatable)).versions)
        except LimitError:
            if not (half := len(records) // 2):
                raise
        return await self.upsert(records[:half]) + await self.upsert(records[half:])

    async def ask(
        self,
        question: str,
        *,
        top_k: int,
        filter: Mapping[str, str],
        predicates: Sequence[semantic.FieldPredicate] = (),
    ) -> list[semantic.Hit]:
        """A hybrid search that finds a question's records on Postgres too.

        There, other Runs' records can use up the dense lane, and the word lane wants every word.
        So unless the two agree on a full result, the records with any word are ranked in.
        """
        search = partial(self.search, vector=(), top_k=top_k, filter=filter, predicates=predicates)
        text = lanes.literal(question)
        candidates = top_k if top_k > _DEFAULT_LANE_DEPTH else 0
        hits = await search(text=text, mode=semantic.SEARCH_MODE_HYBRID, candidates=candidates)
        if len(hits) == top_k and hits[0].score > lanes.BEST_OF_ONE_LANE:
            return hits
        if (wider := lanes.any_word(question)) in ("", text.lower()):
            return hits
        more = await search(text=wider, mode=semantic.SEARCH_MODE_SPARSE)
        more_ids, ids = ([hit.record.id for hit in lane] for lane in (more, hits))
        if more_ids in ([], ids):
            return hits
        scores = lanes.fused([more_ids, ids])
        by_id = {hit.record.id: hit for hit in more + hits}
        for id, hit in by_id.items():
            hit.score = scores[id]
        return sorted(by_id.values(), key=lambda hit: -hit.score)[:top_k]

    async def search(
        self,
        *,
        text: str,
        vector: Sequence[float],
        mode: semantic.SearchMode,
        top_k: int,
        filter: Mapping[str, str],
        predicates: Sequence[semantic.FieldPredicate] = (),
        candidates: int = 0,
    ) -> list[semantic.Hit]:
        request = semantic.SearchRequest(
            namespace=self.namespace,
            query_text=text,
            query_vector=vector,
            mode=mode,
            top_k=top_k,
            filter=filter,
            predicates=predicates,
            rerank_candidate_k=candidates,
        )
        send = partial(self.connection.call_once, rpcs.SEMANTIC_SEARCH)
        return list((await self.connection.within_caps(send, request)).hits)

    async def has_any(self, filter: Mapping[str, str], prefix: str) -> bool:
        """Whether a record that matches the filter has an id with this prefix.

        A dense search returns the nearest record however far it is, except on Postgres beside many
        others. There, asking for the records that lack a word finds it.
        """
        for mode in (semantic.SEARCH_MODE_SPARSE, semantic.SEARCH_MODE_DENSE):
            text = f"-{secrets.token_hex(8)}"
            hits = await self.search(text=text, vector=(), mode=mode, top_k=1, filter=filter)
            if any(hit.record.id.startswith(prefix) for hit in hits):
                return True
        return False

    async def delete(self, id: str) -> bool:
        """Erase a record, rather than leave a tombstone."""
        request = semantic.DeleteRequest(namespace=self.namespace, id=id, hard=True)
        return (await self.connection.call(rpcs.SEMANTIC_DELETE, request)).existed

    async def expire(self, filter: Mapping[str, str], *, max_rows: int) -> int:
        """Erase the records whose metadata matches, and count them."""
        request = semantic.ExpireRequest(
            namespace=self.namespace,
            filter=filter,
            action=semantic.EXPIRE_ACTION_HARD_DELETE,
            max_rows=max_rows,
        )
        return (await self.connection.call(rpcs.SEMANTIC_EXPIRE, request)).affected
