"""The records' terms in SQLite's FTS5, which ranks them by BM25. Only inside a transaction."""

from collections.abc import Iterable, Iterator, Sequence

from hived_memory.server.stub import ranking
from hived_memory.server.stub.database import Database
from hived_memory.server.stub.ranking import Ranking
from hived_memory.server.stub.selection import Selection
from hived_memory.server.stub.terms import tagged

_RANKED = """
    SELECT rowid, -bm25(record_terms) AS score FROM record_terms WHERE record_terms MATCH ?
    ORDER BY score DESC LIMIT ?
"""
_SPARE_ROWS = 200
"""Sorted along with the wanted ones, in case the selection turns some down."""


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
    hits: Ranking = []
    for scope in selection.each_scope(db) if terms else ():
        # A term holds no quote, so in quotes it is never an operator.
        phrases = tagged(selection.space, scope, " ".join(["", *terms])).split()
        hits += _best(db, selection, " OR ".join(f'"{each}"' for each in phrases), count)
    return ranking.best(set(hits), count)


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
