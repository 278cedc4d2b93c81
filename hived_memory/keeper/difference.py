"""What changed between two states. As for a commit, `1`, `True` and `1.0` all differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import Any, Literal

from hived_memory.codec.packing import encode
from hived_memory.codec.table import Fields

type Path = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Change:
    kind: Literal["added", "removed", "changed", "reordered"]
    """For "reordered", `before` and `after` list a dict's keys."""
    path: Path
    """Keys and indexes. An index is the later state's, except for what was removed."""
    before: Any = field(default=None, repr=False)
    after: Any = field(default=None, repr=False)


def changes(before: Any, after: Any, path: Path = ()) -> Iterator[Change]:
    if encode(before) == encode(after):
        return
    if type(before) is type(after) and type(after) in (dict, Fields):
        yield from _in_dicts(before, after, path)
    elif type(before) is type(after) and type(after) in (list, tuple):
        yield from _in_lists(before, after, path)
    else:
        yield Change("changed", path, before, after)


def _in_dicts(before: dict[Any, Any], after: dict[Any, Any], path: Path) -> Iterator[Change]:
    old, new = ({encode(key): key for key in each} for each in (before, after))
    for encoded, key in old.items():
        if encoded not in new:
            yield Change("removed", (*path, key), before=before[key])
    for encoded, key in new.items():
        if encoded in old:
            yield from changes(before[old[encoded]], after[key], (*path, key))
        else:
            yield Change("added", (*path, key), after=after[key])
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield Change("reordered", path, list(before), list(after))


def _in_lists(before: Sequence[Any], after: Sequence[Any], path: Path) -> Iterator[Change]:
    """Items are lined up first, so dropping the oldest message is one change, not one each."""
    for old, new in _unmatched([*map(encode, before)], [*map(encode, after)]):
        for old_index, index in zip(old, new, strict=False):
            yield from changes(before[old_index], after[index], (*path, index))
        for index in old[len(new) :]:
            yield Change("removed", (*path, index), before=before[index])
        for index in new[len(old) :]:
            yield Change("added", (*path, index), after=after[index])


def _unmatched(old: list[bytes], new: list[bytes]) -> Iterator[tuple[range, range]]:
    # The equal ends go first: to stay quick, the matcher ignores items that recur often.
    start = _equal_count(old, new)
    end = _equal_count(old[start:][::-1], new[start:][::-1])
    matcher = SequenceMatcher(None, old[start : len(old) - end], new[start : len(new) - end])
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag != "equal":
            yield range(start + old_from, start + old_to), range(start + new_from, start + new_to)


def _equal_count(old: list[bytes], new: list[bytes]) -> int:
    return sum(takewhile(bool, map(eq, old, new, strict=False)))
