"""The records' terms in SQLite's FTS5, which ranks them by BM25. Only inside a transaction."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hived_memory.server.stub import ranking
from hived_memory.server.stub.database import Database
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection
from hived_memory.server.stub.terms import tagged

MERGE = "INSERT INTO record_terms (record_terms) VALUES ('optimize')"
"""Rewrites the index without the words of removed records, which stay in it until then."""

_RANKED = """
    SELECT rowid, -bm25(record_terms) AS score FROM record_terms WHERE record_terms MATCH ?
    ORDER BY score DESC LIMIT ?
"""
_SPARE_ROWS = 200
"""Sorted along with the wanted ones, in case the selection turns some down."""
_COUNTED = "SELECT count(*) FROM record_terms WHERE record_terms MATCH ?"
_FIRST_ROUND = 500
"""How many entries to score before looking at whether the rest can matter."""
_SATURATION = 2.2
"""FTS5's k1 + 1. However often a record has a term, it scores less than this times its IDF."""


class _Term(NamedTuple):
    entries: int
    phrase: str
    best_score: float


def add(db: Database, space: str, ids: Iterable[str]) -> None:
    statement = "INSERT INTO record_terms (rowid, terms) VALUES (?, ?)"
    db.execute_many(statement, _entries(db, space, ids))


def remove(db: Database, space: str, ids: Iterable[str]) -> None:
    """Call it while the records are still there: the index must be told what they held."""
    statement = "INSERT INTO record_terms (record_terms, rowid, terms) VALUES ('delete', ?, ?)"
    db.execute_many(statement, _entries(db, space, ids))


def _entries(db: Database, space: str, ids: Iterable[str]) -> list[tuple[int, str]]:
    """In order of number, which lets FTS5 write them all in one piece."""
    query = "SELECT number, scope, terms FROM records WHERE space = ? AND id = ?"
    rows = filter(None, (db.execute(query, (space, id)).fetchone() for id in set(ids)))
    return sorted((number, tagged(space, scope, terms)) for number, scope, terms in rows)


def search(db: Database, selection: Selection, terms: Sequence[str], count: int) -> Ranking:
    """The best of the selected records that have any of the terms."""
    scores: dict[str, float] = {}
    for scope in selection.each_scope(db) if terms else ():
        phrases = tagged(selection.space, scope, " ".join(["", *terms])).split()
        _score(db, selection, _rarest_first(db, phrases), count, scores)
    return ranking.best(scores.items(), count)


def _rarest_first(db: Database, phrases: Iterable[str]) -> list[_Term]:
    (records,) = db.execute("SELECT max(number) FROM records").fetchone()  # Or fewer.
    terms = []
    for phrase in (f'"{each}"' for each in phrases):  # It holds no quote, so it is now no operator.
        if entries := db.execute(_COUNTED, (phrase,)).fetchone()[0]:
            idf = max(math.log((records - entries + 0.5) / (entries + 0.5)), 1e-6)
            terms.append(_Term(entries, phrase, _SATURATION * idf))
    return sorted(terms)


def _score(
    db: Database, selection: Selection, terms: list[_Term], count: int, scores: dict[str, float]
) -> None:
    """Put the best records in `scores`, by MaxScore, since FTS5 would score every match.

    Each round takes the records that have one of the rarest terms left. It ends once a record with
    only the other terms could not be among the best.
    """

    def can_matter(some: Sequence[_Term]) -> bool:
        to_beat = sorted(scores.values())[-count] if len(scores) >= count else 0
        return sum(term.best_score for term in some) > to_beat

    def take(*groups: Sequence[_Term]) -> None:
        match = " AND ".join(f"({' OR '.join(term.phrase for term in each)})" for each in groups)
        for id, score in _best(db, selection, match, count):
            scores[id] = max(score, scores.get(id, 0))  # A match with fewer terms scores less.

    room = _FIRST_ROUND
    while can_matter(terms):
        size, entries = 1, terms[0].entries
        while can_matter(terms[size:]) and (entries := entries + terms[size].entries) <= room:
            size += 1
        rarest, terms, room = terms[:size], terms[size:], room * 8
        if terms:
            take(rarest, terms)
        if can_matter(rarest):
            take(rarest)


def _best(db: Database, selection: Selection, match: str, count: int) -> Ranking:
    depth = count + _SPARE_ROWS
    rows = db.execute(_RANKED, (match, depth)).fetchall()
    hits = list(_selected(db, selection, rows, count))
    if len(hits) < count and len(rows) == depth:
        return list(_selected(db, selection, db.rows(_RANKED, (match, -1)), count))
    return hits


def _selected(
    db: Database, selection: Selection, rows: Iterable[tuple[int, float]], count: int
) -> Iterator[tuple[str, float]]:
    """The first `count` selected rows, and those that tie with the last."""
    lowest = 0.0
    for number, score in rows:
        if count <= 0 and score < lowest:
            return
        if (id := selection.id_of(db, number)) is not None:
            yield id, score
            count, lowest = count - 1, score
