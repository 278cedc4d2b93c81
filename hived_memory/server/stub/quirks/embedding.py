"""mindD's embedders, and the two lanes of search that both of its semantic drivers have."""

import json
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from hashlib import sha256

from hived_memory._wire import semantic
from hived_memory.clients import lanes
from hived_memory.server.stub import ranking
from hived_memory.server.stub.quirks.options import is_staged
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection
from hived_memory.server.stub.semantic import Semantic
from hived_memory.server.stub.store import DriverError

_DEFAULT_LANE_DEPTH = 50
# OpenAI's limits. Ollama cuts a long text short instead.
_BYTES_PER_TOKEN = 4
_TOKENS_PER_TEXT = 8192
_TOKENS_PER_REQUEST = 300_000


def embed(text: str, dimensions: int) -> Sequence[float]:
    """mindD's `fake` embedder: a hash, so only texts that are equal up to case come out alike."""
    digest = text.lower().encode()
    numbers: list[int] = []
    while len(numbers) < dimensions:
        digest = sha256(digest).digest()
        numbers += struct.unpack("<8I", digest)
    return ranking.unit([2 * number / (2**32 - 1) - 1 for number in numbers[:dimensions]])


class MinddSemantic(Semantic, ABC):
    """Every embedder gives the fake one's vectors, but refuses what the real one would."""

    def check_records(self, request: semantic.UpsertRequest) -> None:
        super().check_records(request)
        if texts := [record.content for record in request.records if not record.vector]:
            self._ask_embedder(texts, step="embed")

    def vector_of(self, record: semantic.Record) -> Sequence[float]:
        return record.vector[:] or embed(record.content, self.dimensions)

    def rank(self, selection: Selection, request: semantic.SearchRequest, count: int) -> Ranking:
        text = request.query_text
        if request.mode == semantic.SEARCH_MODE_SPARSE:
            return self._sparse(selection, text, count)
        if text:
            self._ask_embedder([text], step="embed query")
        vector = request.query_vector[:] or embed(text, self.dimensions)
        if request.mode != semantic.SEARCH_MODE_HYBRID:
            return self.nearest(selection, vector, count)
        depth = request.rerank_candidate_k or _DEFAULT_LANE_DEPTH
        both = self._sparse(selection, text, depth), self.nearest(selection, vector, depth)
        return ranking.best(lanes.fused(map(dict, both)).items(), count)

    def _sparse(self, selection: Selection, text: str, count: int) -> Ranking:
        score, parse = self.word_scorer(text), semantic.Record.FromString
        rows = selection.rows(self.db, "record")
        scored = ((id, score(parse(record).content)) for id, record in rows)
        return ranking.best((hit for hit in scored if hit[1]), count)

    @abstractmethod
    def word_scorer(self, text: str) -> Callable[[str], float]:
        """Scores a record's content against a query. 0 is no match."""

    def _ask_embedder(self, texts: Sequence[str], *, step: str) -> None:
        embedder = self.namespace.embedder
        tokens = [len(text.encode()) // _BYTES_PER_TOKEN for text in texts]
        if is_staged(embedder.options, "bad_key"):
            status, reason = 401, "Incorrect API key provided"
        elif embedder.provider == "openai" and max(tokens) > _TOKENS_PER_TEXT:
            status, reason = 400, f"maximum context length is {_TOKENS_PER_TEXT} tokens"
        elif embedder.provider == "openai" and sum(tokens) > _TOKENS_PER_REQUEST:
            status, reason = 400, f"max {_TOKENS_PER_REQUEST} tokens per request"
        else:
            return
        body = json.dumps({"error": {"message": reason}})
        raise DriverError(f"embedder/{embedder.provider}: status {status}: {body}", step=step)
