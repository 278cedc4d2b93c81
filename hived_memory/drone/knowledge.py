"""Text that is found by meaning or by words."""

import math
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from hived_memory import mapping
from hived_memory._wire import semantic as wire
from hived_memory.clients.runtime import Job
from hived_memory.clients.semantic import SemanticClient
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.types import Author

T = TypeVar("T")

MAX_RECORD_BYTES = 3 * 1024 * 1024
MAX_HITS = 1000
_RECORDS_PER_CALL = 128  # mindD hands a whole batch to its embedder in one request.
_LARGEST_FLOAT32 = 3.4e38

_MODES = {
    "dense": wire.SEARCH_MODE_DENSE,
    "sparse": wire.SEARCH_MODE_SPARSE,
    "hybrid": wire.SEARCH_MODE_HYBRID,
}
_NUMERIC_TESTS = {
    ">": wire.PREDICATE_OP_GT,
    ">=": wire.PREDICATE_OP_GTE,
    "<": wire.PREDICATE_OP_LT,
    "<=": wire.PREDICATE_OP_LTE,
}

Condition: TypeAlias = str | Sequence[str] | Mapping[str, str | float]


@dataclass(frozen=True, slots=True)
class Document:
    """Something to add to knowledge."""

    text: str = field(repr=False)
    _: KW_ONLY
    id: str | None = None
    """Adding an id again replaces its record. By default, a random one."""
    metadata: Mapping[str, str] = field(default_factory=dict, repr=False)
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
    metadata: dict[str, str] = field(repr=False)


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
        metadata: Mapping[str, str] | None = None,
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
            if isinstance(documents, str):
                raise InvalidInputError("add_many takes a list of documents; use add for one")
            given = [each if isinstance(each, Document) else Document(each) for each in documents]
            ids = [str(uuid.uuid4()) if each.id is None else each.id for each in given]
            batches = deque(_batches(map(self._record, ids, given)))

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
        where: Mapping[str, Condition] | None = None,
    ) -> list[Hit]:
        """The best matches, best first. Text is searched in hybrid mode, a vector in dense.

        `where` tests metadata: `{"lang": "en", "tag": ["a", "b"], "year": {">=": 2020}}`.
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
            hits = await self._client.search(
                text=mapping.check_text(query, "the query"),
                vector=_check_vector(vector),
                mode=_MODES[mode],
                top_k=top_k,
                filter={mapping.SCOPE_STAMP: self._scope.mark},
                predicates=[test for item in (where or {}).items() for test in _predicates(*item)],
                candidates=top_k if mode == "hybrid" and top_k > 50 else 0,
            )
            # Without the guard a stamp can be forged, so the id has the last word.
            prefix = self._scope.knowledge_prefix
            return [_hit(hit, prefix) for hit in hits if hit.record.id.startswith(prefix)]

    async def delete(self, id: str) -> bool:
        """Erase a record, and say whether it existed."""
        with self._about(id):
            self._context.check_writable()
            return await self._write(partial(self._client.delete, self._scope.knowledge_id(id)))

    async def _write(self, job: Job[T]) -> T:
        """One lane for the scope, because a write can name many records."""
        return await self._runtime.finish(job, self._scope.knowledge_prefix)

    def _record(self, id: str, document: Document) -> wire.Record:
        with self._about(document.id):
            if (
                not mapping.check_text(document.text, "a document's text")
                and document.vector is None
            ):
                raise InvalidInputError("a document needs text or a vector")
            for key, value in document.metadata.items():
                _check_key(key)
                mapping.check_text(value, f"the metadata value for {key[:40]!r}")
            stored = self._scope.knowledge_id(id)
            name = mapping.name_stamp(id, stored, self._scope.knowledge_prefix)
            replaced = document.supersedes
            return wire.Record(
                id=stored,
                content=document.text,
                vector=_check_vector(document.vector),
                metadata={**document.metadata, **self._context.stamps, **name},
                supersedes=map(
                    self._scope.knowledge_id, [replaced] if isinstance(replaced, str) else replaced
                ),
            )


class Knowledge(Blocking[AsyncKnowledge]):
    __doc__ = AsyncKnowledge.__doc__

    add = blocking(AsyncKnowledge.add)
    add_many = blocking(AsyncKnowledge.add_many)
    search = blocking(AsyncKnowledge.search)
    delete = blocking(AsyncKnowledge.delete)


def _batches(records: Iterable[wire.Record]) -> Iterator[list[wire.Record]]:
    batch: list[wire.Record] = []
    room = MAX_RECORD_BYTES
    for record in records:
        if (size := record.ByteSize()) > MAX_RECORD_BYTES:
            raise LimitError(
                f"a document of {size:,} bytes is over the limit of {MAX_RECORD_BYTES:,}; split it"
            )
        if size > room or len(batch) == _RECORDS_PER_CALL:
            yield batch
            batch, room = [], MAX_RECORD_BYTES
        batch.append(record)
        room -= size
    if batch:
        yield batch


def _predicates(key: str, condition: Condition) -> Iterator[wire.FieldPredicate]:
    def test(op: wire.PredicateOp, *values: object) -> wire.FieldPredicate:
        what = f"a value in where[{key[:40]!r}]"
        texts = [mapping.check_text(value, what) for value in values]  # type: ignore[arg-type]
        return wire.FieldPredicate(key=key, op=op, values=texts)

    _check_key(key)
    if isinstance(condition, Mapping):
        for sign, value in condition.items():
            if sign == "!=":
                yield test(wire.PREDICATE_OP_NEQ, value)
            elif sign in _NUMERIC_TESTS and isinstance(value, int | float) and math.isfinite(value):
                yield test(_NUMERIC_TESTS[sign], f"{Decimal(str(+value)):f}")  # Never an exponent.
            else:
                raise InvalidInputError(
                    f"where[{key[:40]!r}] takes '!=' with a string, or >, >=, <, <= with a number"
                )
    elif isinstance(condition, list | tuple | set | frozenset):
        yield test(wire.PREDICATE_OP_IN, *condition)
    else:
        yield test(wire.PREDICATE_OP_EQ, condition)


def _check_key(key: str) -> None:
    if not mapping.check_text(key, "a metadata key") or key.lower().startswith(
        mapping.STAMP_PREFIX
    ):
        raise InvalidInputError(
            f"a metadata key cannot be empty or start with {mapping.STAMP_PREFIX!r}; rename it"
        )


def _check_vector(vector: Sequence[float] | None) -> list[float]:
    if vector is None:
        return []
    try:
        values = list(map(float, vector))
        if values and math.hypot(*values) < _LARGEST_FLOAT32:  # False for a NaN too.
            return values
    except (TypeError, ValueError, OverflowError):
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
        {key: value for key, value in metadata.items() if not key.startswith(mapping.STAMP_PREFIX)},
    )
