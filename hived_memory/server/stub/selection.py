"""Which semantic records a request's filter, predicates and times select."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec

from hived_memory._wire import semantic
from hived_memory.mapping import SCOPE_STAMP
from hived_memory.server.stub.database import Database
from hived_memory.server.stub.store import invalid, quoted

type NumberReader = Callable[[str], float | None]

_ORDERINGS = {
    semantic.PREDICATE_OP_GT: operator.gt,
    semantic.PREDICATE_OP_GTE: operator.ge,
    semantic.PREDICATE_OP_LT: operator.lt,
    semantic.PREDICATE_OP_LTE: operator.le,
}
_decode_metadata = msgspec.json.Decoder(dict[str, str]).decode


def read_number(text: str) -> float | None:
    # Python alone would also take outer spaces, underscores and other scripts' digits.
    if not text.isascii() or "_" in text or text != text.strip():
        return None
    try:
        return float(text)
    except ValueError:
        return None


class Selection:
    """Conditions that must all hold. SQLite tests the scope, on its index, and the times."""

    def __init__(self, space: str) -> None:
        self.space = space
        self.scopes: Collection[str] | None = None
        """If set, no record outside these is selected."""
        self._clauses = ["space = ?"]
        self._arguments: list[str | int] = [space]
        self._tests: list[Callable[[Mapping[str, str]], bool]] = []

    def where(self, clause: str, *arguments: str | int) -> None:
        self._clauses.append(clause)
        self._arguments += arguments

    def where_metadata(self, test: Callable[[Mapping[str, str]], bool]) -> None:
        self._tests.append(test)

    def where_in(self, key: str, values: Collection[str]) -> None:
        if key == SCOPE_STAMP:
            self.scopes = values if self.scopes is None else {*values} & {*self.scopes}
            self.where(f"scope IN ({','.join('?' * len(values))})", *values)
        else:
            self.where_metadata(lambda metadata: metadata.get(key) in values)

    def where_predicate(self, predicate: semantic.FieldPredicate, stored: NumberReader) -> None:
        _check(predicate)
        key, value = predicate.key, predicate.values[0]
        if compare := _ORDERINGS.get(predicate.op):
            bound = float(value)
            self.where_metadata(
                lambda metadata: (
                    (number := stored(metadata.get(key, ""))) is not None and compare(number, bound)
                )
            )
        elif predicate.op == semantic.PREDICATE_OP_NEQ:
            self.where_metadata(lambda metadata: metadata.get(key, value) != value)
        else:
            self.where_in(key, frozenset(predicate.values))

    def rows(self, db: Database, column: str) -> Iterator[tuple[str, Any]]:
        """Each selected record's id and one more column. Only inside a transaction."""
        index = "" if self.scopes is None else "INDEXED BY records_by_scope"
        metadata = "metadata" if self._tests else "NULL"
        query = f"SELECT id, {column}, {metadata} FROM records {index} WHERE {self._sql}"
        for id, wanted, encoded in db.rows(query, self._arguments):
            if self._passes(encoded):
                yield id, wanted

    def id_of(self, db: Database, number: int) -> str | None:
        """The id of the record with this number, if it is selected."""
        query = f"SELECT id, metadata FROM records NOT INDEXED WHERE number = ? AND {self._sql}"
        row = db.execute(query, (number, *self._arguments)).fetchone()
        return row[0] if row and self._passes(row[1]) else None

    def each_scope(self, db: Database) -> list[str | None]:
        """The scopes that a selected record can be in. None stands for having no scope."""
        if self.scopes is not None:
            return list(self.scopes)
        query = "SELECT DISTINCT scope FROM records WHERE space = ?"
        return [scope for (scope,) in db.rows(query, (self.space,))]

    @property
    def _sql(self) -> str:
        return " AND ".join(self._clauses)

    def _passes(self, encoded_metadata: str) -> bool:
        if not self._tests:
            return True
        metadata = _decode_metadata(encoded_metadata)
        return all(test(metadata) for test in self._tests)


def _check(predicate: semantic.FieldPredicate) -> None:
    if not predicate.key:
        raise invalid("predicate: empty key")
    op, values = predicate.op, predicate.values
    problem = None
    if op == semantic.PREDICATE_OP_IN:
        if not values:
            problem = "IN requires at least one value"
    elif op not in (semantic.PREDICATE_OP_EQ, semantic.PREDICATE_OP_NEQ, *_ORDERINGS):
        problem = "unspecified or unknown op"
    elif len(values) != 1:
        problem = f"op requires exactly one value, got {len(values)}"
    elif op in _ORDERINGS and read_number(values[0]) is None:
        problem = f"value {quoted(values[0])} is not numeric"
    if problem:
        raise invalid(f"predicate {quoted(predicate.key)}: {problem}")
