"""mindD's Semantic service."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import semantic
from hived_memory.clients.connection import Connection


class SemanticClient(NamedTuple):
    connection: Connection
    namespace: str

    async def upsert(self, records: Sequence[semantic.Record]) -> list[int]:
        """Store all of the records or none, and return their versions."""
        request = semantic.UpsertRequest(namespace=self.namespace, records=records)
        # A repeat would duplicate a record without an id, and trip over its own if_version.
        repeatable = all(record.id and not record.HasField("if_version") for record in records)
        reply = await self.connection.call(rpcs.SEMANTIC_UPSERT, request, repeatable=repeatable)
        return list(reply.versions)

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
        return list((await self.connection.call(rpcs.SEMANTIC_SEARCH, request)).hits)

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
