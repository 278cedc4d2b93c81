"""Search: its ranking against a BM25 library, and its speed at 100,000 documents.

Both use the Cranfield collection, with the relevance judgements from Cyril Cleverdon's experiments.
Set CRANFIELD to a folder with its three files in TREC's format.
"""

import asyncio
import math
import os
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import bm25s  # type: ignore[import-untyped]
import Stemmer  # type: ignore[import-not-found]

from benchmarks.harness import done, race, report, servers
from hived_memory import Document, Run, RunMemory, local

DOCUMENTS = 100_000


class Collection(NamedTuple):
    texts: dict[str, str]
    questions: list[str]
    relevant: list[set[str]]
    """For each question."""


def read(folder: Path) -> Collection:
    documents = ElementTree.fromstring(f"<all>{(folder / 'cran.all.1400.xml').read_text()}</all>")
    texts = {each.findtext("docno", ""): each.findtext("text", "").strip() for each in documents}
    questions = [
        each.findtext("title", "") for each in ElementTree.parse(folder / "cran.qry.xml").getroot()
    ]
    relevant = defaultdict(set)
    for line in filter(str.strip, (folder / "cranqrel.trec.txt").read_text().splitlines()):
        position, _, id, grade = line.split()
        if grade != "0":
            relevant[int(position) - 1].add(id)
    texts = {id: text for id, text in texts.items() if text}
    return Collection(texts, questions, [relevant[n] for n in range(len(questions))])


def ndcg_at_10(collection: Collection, search: Callable[[str], Sequence[str]]) -> float:
    def gain(ranks: Iterable[int]) -> float:
        return sum(1 / math.log2(rank + 2) for rank in ranks)

    return statistics.mean(
        gain(rank for rank, id in enumerate(search(question)) if id in relevant)
        / gain(range(min(10, len(relevant))))
        for question, relevant in zip(collection.questions, collection.relevant, strict=True)
    )


def ranking(collection: Collection, folder: Path) -> None:
    stemmer = Stemmer.Stemmer("english")
    tokenize = partial(bm25s.tokenize, stopwords="en", stemmer=stemmer, show_progress=False)
    library, ids = bm25s.BM25(), list(collection.texts)
    library.index(tokenize(list(collection.texts.values())), show_progress=False)

    def by_library(question: str) -> list[str]:
        (best,), _ = library.retrieve(tokenize(question), k=10, show_progress=False)
        return [ids[index] for index in best]

    theirs = ndcg_at_10(collection, by_library)
    with RunMemory(local(folder / "ranking.db", run="ranking")) as memory:
        knowledge = memory.knowledge
        knowledge.add_many(Document(text, id=id) for id, text in collection.texts.items())
        ours = ndcg_at_10(collection, lambda text: [hit.id for hit in knowledge.search(text)])
    verdict = "met" if ours >= theirs - 0.02 else "MISS"
    print(f"nDCG@10: {ours:.3f} against {theirs:.3f} for bm25s (at most 0.02 less: {verdict})")


def notes(collection: Collection) -> list[str]:
    """Short notes of the collection's words, each word as common as it is there."""
    words, generator = " ".join(collection.texts.values()).split(), random.Random(0)
    return [" ".join(generator.choices(words, k=30)) for _ in range(DOCUMENTS)]


async def speed(name: str, memory: Any, collection: Collection) -> None:
    await done(memory.kv.put("k", b"value"))
    vocabulary = sorted({word for text in collection.texts.values() for word in text.split()})
    generator = random.Random(1)
    for kind, queries in {
        "3 random words": [" ".join(generator.sample(vocabulary, 3)) for _ in range(60)],
        "a long question": collection.questions[:60],
    }.items():
        next_query = cycle(queries).__next__
        search = partial(lambda take: memory.knowledge.search(take()), next_query)
        (ours,), (get,) = await race(59, search), await race(200, partial(memory.kv.get, "k"))
        report(f"{name}: {kind}, against kv.get", ours, get, at_most=20)


def main() -> None:
    if not (given := os.environ.get("CRANFIELD")):
        print("skipped: docs/search.md says how to set CRANFIELD")
        return
    collection = read(Path(given))
    texts = notes(collection)
    with tempfile.TemporaryDirectory() as folder:
        ranking(collection, Path(folder))
        with RunMemory(local(Path(folder, "speed.db"), run="speed")) as memory:
            memory.knowledge.add_many(texts)
            asyncio.run(speed("embedded", memory, collection))

    async def over_the_wire() -> None:
        run, to_the_stub = Run("bench", "agent", "search"), running.interfaces[:3]
        for interface in to_the_stub:
            async with interface.open(run) as (memory, _):
                if interface is to_the_stub[0]:
                    memory.knowledge.add_many(texts)
                await speed(interface.name, memory, collection)

    with servers() as running:
        asyncio.run(over_the_wire())
