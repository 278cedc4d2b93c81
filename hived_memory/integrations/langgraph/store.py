"""LangGraph's long-term store. An item is a kv value, and knowledge holds its texts for search.

The kv value is the truth. It lists its documents and is written before them, so a search deletes
any other that it meets: knowledge has no TTL, and a put can be cut short.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal

from langgraph.store import base
from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from hived_memory import errors, mapping
from hived_memory.codec import payloads
from hived_memory.drone import kv
from hived_memory.drone.bridge import bridge_to
from hived_memory.drone.knowledge import MAX_HITS, MAX_TEXT_BYTES, Document, Hit
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.drone.scopes import AsyncSharedMemory, SharedMemory
from hived_memory.integrations.langgraph import filters

_FORMAT_VERSION = 1
_ITEM = "langgraph-item"
# A read that cannot tidy up has still read.
_NOT_OURS_TO_WRITE = errors.PermissionDeniedError, errors.StaleAttemptError, errors.ConflictError

type _Vectors = Mapping[str, Sequence[float]]
type _Puts = dict[str, tuple[PutOp, list[str]]]
"""By kv key: the last put of a batch, and the texts to find it by."""


class HivedStore(base.BaseStore):
    """Keeps items in a Run's scope or, to remember across Runs, in a shared one.

    By default all of an item's text is searchable, and mindD embeds it. `index` can name `fields`,
    and an `embed` of your own; or be False. `ttl` is as for LangGraph's stores, in minutes.
    """

    supports_ttl = True

    def __init__(
        self,
        memory: RunMemory | AsyncRunMemory | SharedMemory | AsyncSharedMemory,
        *,
        index: base.IndexConfig | Literal[False] | None = None,
        ttl: base.TTLConfig | None = None,
    ) -> None:
        self._memory: AsyncRunMemory | AsyncSharedMemory
        self._memory, self._runtime = bridge_to(memory)
        self.ttl_config = ttl
        self._fields = [] if index is False else (index or {}).get("fields") or ["$"]
        self._embeddings = (
            base.ensure_embeddings(index["embed"]) if index and "embed" in index else None
        )
        try:
            self._memory.knowledge  # noqa: B018
        except errors.PermissionDeniedError:
            if index:
                raise
            self._fields = []

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        puts, texts, queries = self._plan(ops := list(ops))
        vectors, asked = {}, {}
        if embed := self._embeddings:
            vectors = dict(zip(texts, embed.embed_documents(texts) if texts else (), strict=True))
            asked = {query: embed.embed_query(query) for query in queries}
        return self._runtime.block_on(lambda: self._run(ops, asked, puts, vectors))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        puts, texts, queries = self._plan(ops := list(ops))
        vectors, asked = {}, {}
        if embed := self._embeddings:
            embedded = await embed.aembed_documents(texts) if texts else ()
            vectors = dict(zip(texts, embedded, strict=True))
            asked = {query: await embed.aembed_query(query) for query in queries}
        return await self._runtime.wait_for(lambda: self._run(ops, asked, puts, vectors))

    def _plan(self, ops: list[Op]) -> tuple[_Puts, list[str], set[str]]:
        puts: _Puts = {}
        queries = set()
        for op in ops:
            base.validate_op_namespace(op)
            if isinstance(op, PutOp):
                puts[mapping.langgraph_key(op.namespace, op.key)] = op, self._texts_of(op)
            elif isinstance(op, SearchOp) and op.query:
                queries.add(op.query)
        return puts, list({text for _, texts in puts.values() for text in texts}), queries

    def _texts_of(self, op: PutOp) -> list[str]:
        if op.value is None or op.index is False or not self._fields:
            return []
        # As it will be stored, so without what a model keeps out of its dumps.
        value, texts = _as_json(payloads.decode(*payloads.encode(dict(op.value), "value"))), []
        for path in op.index or self._fields:
            is_whole = path == "$" and not self._embeddings
            texts += [_words_in(value)] if is_whole else base.get_text_at_path(value, path)
        return [text for text in dict.fromkeys(map(_embeddable, texts)) if text.strip()]

    async def _run(
        self, ops: list[Op], asked: _Vectors, puts: _Puts, vectors: _Vectors
    ) -> list[Result]:
        """As in LangGraph's stores, a batch's reads do not see its writes."""
        results: list[Result] = []
        for op in ops:
            if isinstance(op, GetOp):
                found = await self._memory.kv.get(mapping.langgraph_key(op.namespace, op.key))
                results.append(
                    base.Item(**await self._read(found, op.refresh_ttl)) if found else None
                )
            elif isinstance(op, SearchOp):
                results.append(await self._search(op, asked))
            elif isinstance(op, ListNamespacesOp):
                results.append(await self._namespaces(op))
            else:
                results.append(None)
        for key, (op, texts) in puts.items():
            await self._put(key, op, texts, vectors)
        return results

    async def _put(self, key: str, op: PutOp, texts: list[str], vectors: _Vectors) -> None:
        memory = self._memory
        old = _record(found) if (found := await memory.kv.get(key)) else {}
        ids = [f"{key}#{xxh3_128_hexdigest(text.encode())}" for text in texts]
        if op.value is not None:
            now = datetime.now(UTC).isoformat()
            record = {"format": _FORMAT_VERSION, "value": dict(op.value), "ttl": op.ttl}
            record.update(created_at=old.get("created_at", now), updated_at=now, documents=ids)
            await memory.kv.put(key, record, ttl=None if op.ttl is None else 60 * op.ttl)
        if texts:
            metadata = {_ITEM: key, **_labels(op.namespace, op.value)}
            await memory.knowledge.add_many(
                Document(text, id=id, metadata=metadata, vector=vectors.get(text))
                for id, text in zip(ids, texts, strict=True)
            )
        for id in set(old.get("documents", ())).difference(ids):
            await memory.knowledge.delete(id)
        if op.value is None and found:  # Last, so that deleting again finishes the job.
            await memory.kv.delete(key)

    async def _read(self, found: kv.Item, refreshes: bool) -> dict[str, Any]:
        record, (namespace, key) = _record(found), mapping.langgraph_item(found.key)
        if refreshes and record["ttl"]:
            with suppress(*_NOT_OURS_TO_WRITE):
                await self._memory.kv.put(
                    found.key, record, ttl=60 * record["ttl"], if_version=found.version
                )
        times = {name: record[name] for name in ("created_at", "updated_at")}
        return {"namespace": namespace, "key": key, "value": record["value"], **times}

    async def _search(self, op: SearchOp, asked: _Vectors) -> list[SearchItem]:
        """The best matches, and then the other items in the order of their keys."""
        wanted, passes = op.offset + op.limit, filters.test_of(op.filter or {})
        chosen: dict[str, tuple[kv.Item, float | None]] = {}
        depth = wanted if op.query and op.query.strip() and self._fields else 0
        while depth:
            hits, chosen = await self._hits(op, asked, min(depth, MAX_HITS)), {}
            items = await self._memory.kv.get_many({hit.metadata[_ITEM] for hit in hits})
            for hit in hits:
                item = items.get(hit.metadata[_ITEM])
                if not item or hit.id not in _record(item)["documents"]:
                    with suppress(*_NOT_OURS_TO_WRITE):
                        await self._memory.knowledge.delete(hit.id)
                elif passes(item.value["value"]):
                    chosen.setdefault(item.key, (item, hit.score))
            depth = 0 if len(chosen) >= wanted or len(hits) < depth else depth * 8
        if len(chosen) < wanted:
            prefix = mapping.langgraph_prefix(op.namespace_prefix)
            expect = wanted * (4 if op.filter else 1)
            async with aclosing(kv.walk(self._memory.kv, prefix, expect=expect)) as others:
                async for item in others:
                    if passes(_record(item)["value"]):
                        chosen.setdefault(item.key, (item, None))
                        if len(chosen) == wanted:
                            break
        return [
            SearchItem(**await self._read(item, op.refresh_ttl), score=score)
            for item, score in list(chosen.values())[op.offset : wanted]
        ]

    async def _hits(self, op: SearchOp, asked: _Vectors, top_k: int) -> list[Hit]:
        vector, where = asked.get(op.query or ""), _labels(op.namespace_prefix, op.filter)
        query = _embeddable(op.query or "") if vector is None else ""
        return await self._memory.knowledge.search(query, vector=vector, top_k=top_k, where=where)

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        start = next((each.path for each in conditions if each.match_type == "prefix"), ())
        prefix = mapping.langgraph_prefix(takewhile("*".__ne__, start))
        found = {mapping.langgraph_item(key)[0] for key in await kv.keys(self._memory.kv, prefix)}
        fitting = {each[: op.max_depth] for each in found if filters.fits(each, conditions)}
        return sorted(fitting)[op.offset : op.offset + op.limit]


def _record(item: kv.Item) -> dict[str, Any]:
    if not isinstance(item.value, dict) or item.value.get("format") != _FORMAT_VERSION:
        raise errors.ConfigError(
            "the key holds no store item that this version reads; upgrade hived-memory",
            key=item.key,
        )
    return item.value


def _labels(namespace: Sequence[str], fields: Mapping[str, Any] | None) -> dict[str, str]:
    """A document's metadata, or a search's. It lets mindD apply a filter's plain values."""
    labels = {f"langgraph-{at}": label for at, label in enumerate(("store", *namespace))}
    for name, value in (fields or {}).items():  # Equal numbers hash alike, in any process.
        if isinstance(value, str | int | float) and isinstance(name, str) and name.isidentifier():
            spelled = (
                str.encode(value, errors="replace")
                if isinstance(value, str)
                else b"%d" % hash(value)
            )
            labels[f"langgraph-field-{name}"] = xxh3_64_hexdigest(spelled)
    return labels


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_json, value))
    return value if isinstance(value, int | float | None) else str(value)


def _words_in(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join([f"{name}: {_words_in(item)}" for name, item in value.items()])
    return "\n".join(map(_words_in, value)) if isinstance(value, list) else str(value)


def _embeddable(text: str) -> str:
    return text.replace("\0", " ").encode(errors="ignore")[:MAX_TEXT_BYTES].decode(errors="ignore")
