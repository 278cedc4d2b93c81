"""Text that is found by meaning or by words."""

import math
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Literal

from hived_memory import mapping
from hived_memory._wire import semantic as wire
from hived_memory.clients import lanes
from hived_memory.clients.runtime import Job
from hived_memory.clients.semantic import SemanticClient, embedded_bytes
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context
from hived_memory.drone.metadata import Metadata, Test, Where, restored, stored, tests_of
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.types import Author

MAX_RECORD_BYTES = 3 * 1024 * 1024
MAX_TEXT_BYTES = 32 * 1024
"""Of a query, or a document without a vector. Embedders stop at 8,192 tokens, of about 4 bytes."""
MAX_HITS = 1000
# mindD hands a whole batch to its embedder, and OpenAI's takes 300,000 tokens at most.
_RECORDS_PER_CALL = 128
_TEXT_BYTES_PER_CALL = 256 * 1024
_LARGEST_FLOAT32 = 3.4e38
_MODES = ("dense", "sparse", "hybrid")

type _Search = Callable[[Sequence[wire.FieldPredicate], int], Awaitable[list[wire.Hit]]]


@dataclass(frozen=True, slots=True)
class Document:
    """Something to add to knowledge."""

    text: str = field(repr=False)
    _: KW_ONLY
    id: str | None = None
    """Adding an id again replaces its record. By default, a random one."""
    metadata: Metadata = field(default_factory=dict, repr=False)
    """Strings, numbers, booleans, None, and lists of those."""
    vector: Sequence[float] | None = field(default=None, repr=False)
    """By default mindD embeds the text."""
    supersedes: Sequence[str] = ()
    """The ids of records that searches should no longer find."""


@dataclass(slots=True)
class Hit:
    id: str
    text: str = field(repr=False)
    score: float
    """Higher is better. Comparable only within one search."""
    author: Author | None
    metadata: dict[str, Any] = field(repr=False)


class AsyncKnowledge:
    """Searchable text, in one scope."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scope = context.scope
        self._runtime = context.connection.runtime
        self._about = context.connection.about
        with self._about():
            self._client = SemanticClient(context.connection, context.namespace("semantic"))

    async def add(
        self,
        text: str,
        *,
        id: str | None = None,
        metadata: Metadata | None = None,
        vector: Sequence[float] | None = None,
        supersedes: Sequence[str] = (),
    ) -> str:
        """Add one `Document`, and return its id."""
        document = Document(
            text, id=id, metadata=metadata or {}, vector=vector, supersedes=supersedes
        )
        with self._about(id):
            return (await self.add_many([document]))[0]

    async def add_many(self, documents: Iterable[Document | str]) -> list[str]:
        """Add documents in batches, and return their ids. All are checked before any is sent."""
        with self._about():
            self._context.check_writable()
            if isinstance(documents, str | Mapping):
                raise InvalidInputError("add_many takes a list of documents; use add for one")
            given = [each if isinstance(each, Document) else Document(each) for each in documents]
            ids = [str(uuid.uuid4()) if each.id is None else each.id for each in given]
            batches = deque(_batches(map(self._record, ids, given, strict=True)))

            async def send() -> None:
                while batches:
                    await self._client.upsert(batches[0])
                    batches.popleft()

            await self._write(send)
            return ids

    async def search(
        self,
        query: str = "",
        *,
        vector: Sequence[float] | None = None,
        mode: Literal["dense", "sparse", "hybrid"] | None = None,
        top_k: int = 10,
        where: Where | None = None,
    ) -> list[Hit]:
        """The best matches, best first. Text is searched in hybrid mode, a vector in dense.

        `where` tests metadata: `{"lang": "en", "tag": ["a", "b"], "year": {">=": 2020}}`.
        A stored list matches if one of its items does.
        """
        with self._about():
            mode = mode or ("hybrid" if vector is None else "dense")
            if mode not in _MODES:
                raise InvalidInputError(
                    f"mode must be one of {', '.join(_MODES)}, not {mode!r:.40}"
                )
            if bool(query) == (vector is not None) or (vector is not None and mode != "dense"):
                raise InvalidInputError("search for a query, or in dense mode for a vector instead")
            if type(top_k) is not int or not 1 <= top_k <= MAX_HITS:
                raise LimitError(f"top_k must be from 1 to {MAX_HITS:,}, not {top_k!r:.40}")
            _check_embeddable(len(mapping.check_text(query, "the query").encode()), "the query")
            search = partial(self._search, query, _check_vector(vector), mode)
            hits = await _matching(search, list(tests_of(where or {})), top_k)
            # Without the guard a stamp can be forged, so the id has the last word.
            prefix = self._scope.knowledge_prefix
            return [_hit(hit, prefix) for hit in hits if hit.record.id.startswith(prefix)]

    async def delete(self, id: str) -> bool:
        """Erase a record, and say whether it existed."""
        with self._about(id):
            self._context.check_writable()
            return await self._write(partial(self._client.delete, self._scope.knowledge_id(id)))

    async def _search(
        self,
        query: str,
        vector: Sequence[float],
        mode: str,
        predicates: Sequence[wire.FieldPredicate],
        top_k: int,
    ) -> list[wire.Hit]:
        own = {mapping.SCOPE_STAMP: self._scope.mark}
        if mode == "hybrid":
            return await self._client.ask(query, top_k=top_k, filter=own, predicates=predicates)
        return await self._client.search(
            text=query if mode == "dense" else lanes.literal(query),
            vector=vector,
            mode=wire.SEARCH_MODE_DENSE if mode == "dense" else wire.SEARCH_MODE_SPARSE,
            top_k=top_k,
            filter=own,
            predicates=predicates,
        )

    async def _write[T](self, job: Job[T]) -> T:
        """One lane for the scope, because a write can name many records."""
        return await self._runtime.finish(job, self._scope.knowledge_prefix)

    def _record(self, id: str, document: Document) -> wire.Record:
        with self._about(document.id):
            if (
                not mapping.check_text(document.text, "a document's text")
                and document.vector is None
            ):
                raise InvalidInputError("a document needs text or a vector")
            stored_id = self._scope.knowledge_id(id)
            name = mapping.name_stamp(id, stored_id, self._scope.knowledge_prefix)
            replaced = document.supersedes
            record = wire.Record(
                id=stored_id,
                content=document.text,
                vector=_check_vector(document.vector),
                metadata={**stored(document.metadata), **self._context.stamps, **name},
                supersedes=map(
                    self._scope.knowledge_id, [replaced] if isinstance(replaced, str) else replaced
                ),
            )
            _check_embeddable(embedded_bytes(record), "a document's text")
            return record


class Knowledge(Blocking[AsyncKnowledge]):
    __doc__ = AsyncKnowledge.__doc__

    add = blocking(AsyncKnowledge.add)
    add_many = blocking(AsyncKnowledge.add_many)
    search = blocking(AsyncKnowledge.search)
    delete = blocking(AsyncKnowledge.delete)


async def _matching(search: _Search, tests: list[Test], top_k: int) -> list[wire.Hit]:
    """One search, unless lists that fail a test have taken the places of records that pass."""
    depth = top_k
    while True:
        found = await search([test.predicate for test in tests], depth)
        hits = [hit for hit in found if all(test.holds(hit.record.metadata) for test in tests)]
        if len(hits) >= top_k or len(found) < depth:
            return hits[:top_k]
        for failed in tests:
            is_cause = not all(failed.holds(hit.record.metadata) for hit in found)
            if is_cause and (alternatives := failed.alternatives()) is not None:
                others = [test for test in tests if test != failed]
                more = [await _matching(search, [*others, each], top_k) for each in alternatives]
                return _continued(hits, chain(*more), ceiling=found[-1].score)[:top_k]
        if depth == MAX_HITS:
            return hits
        depth = min(depth * 10, MAX_HITS)


def _continued(hits: list[wire.Hit], more: Iterable[wire.Hit], ceiling: float) -> list[wire.Hit]:
    """`hits` and then the others, whose hybrid scores come from ranks in narrower searches."""
    by_id = {hit.record.id: hit for hit in hits}
    for hit in sorted(more, key=lambda hit: -hit.score):
        if by_id.setdefault(hit.record.id, hit) is hit:
            hit.score = min(hit.score, ceiling)
    return list(by_id.values())


def _batches(records: Iterable[wire.Record]) -> Iterator[list[wire.Record]]:
    batch: list[wire.Record] = []
    room, text_room = MAX_RECORD_BYTES, _TEXT_BYTES_PER_CALL
    for record in records:
        size, text_size = record.ByteSize(), embedded_bytes(record)
        if size > MAX_RECORD_BYTES:
            raise LimitError(
                f"a document of {size:,} bytes is over the limit of {MAX_RECORD_BYTES:,}; split it"
            )
        if size > room or text_size > text_room or len(batch) == _RECORDS_PER_CALL:
            yield batch
            batch, room, text_room = [], MAX_RECORD_BYTES, _TEXT_BYTES_PER_CALL
        batch.append(record)
        room, text_room = room - size, text_room - text_size
    if batch:
        yield batch


def _check_embeddable(size: int, what: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise LimitError(
            f"{what} is {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,} that an embedder can "
            "take; split it into passages, or pass your own vector"
        )


def _check_vector(vector: Sequence[float] | None) -> list[float]:
    if vector is None:
        return []
    try:
        values = list(map(float, vector))
        if values and math.hypot(*values) < _LARGEST_FLOAT32:  # False for a NaN too.
            return values
    except TypeError, ValueError, OverflowError:
        pass
    raise InvalidInputError("a vector must be a non-empty sequence of finite numbers")


def _hit(hit: wire.Hit, prefix: str) -> Hit:
    record = hit.record
    metadata = dict(record.metadata)
    return Hit(
        mapping.name_of(record.id, prefix, metadata),
        record.content,
        hit.score,
        mapping.author_of(metadata),
        restored(metadata),
    )
