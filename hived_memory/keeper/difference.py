"""What changed between two states. As for a commit, `1`, `True` and `1.0` all differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, Literal, TypeAlias

from hived_memory.journal.state import encode

Path: TypeAlias = tuple[Any, ...]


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
    if type(before) is type(after) is dict:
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
    old, new = [*map(encode, before)], [*map(encode, after)]
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old, new
    ).get_opcodes():
        if tag == "equal":
            continue
        paired = min(old_end - old_start, new_end - new_start)
        for offset in range(paired):
            index = new_start + offset
            yield from changes(before[old_start + offset], after[index], (*path, index))
        for index in range(old_start + paired, old_end):
            yield Change("removed", (*path, index), before=before[index])
        for index in range(new_start + paired, new_end):
            yield Change("added", (*path, index), after=after[index])
