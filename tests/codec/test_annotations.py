"""Aliases, unions, type parameters and names that are never defined, wherever a class is named."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypedDict

import attrs
import msgspec
import pytest

from hived_memory import InvalidInputError
from hived_memory.codec import payloads, state
from hived_memory.codec.classes import Classes

if TYPE_CHECKING:
    from decimal import Context


@dataclass
class Busy:
    step: int


@dataclass
class Done:
    step: int


class Open(TypedDict, extra_items=Busy | int):
    name: str


class Job(msgspec.Struct):
    step: int
    context: Context | None = None


class Tagged(msgspec.Struct, tag=True, rename="upper"):
    step: int


@attrs.define
class Defined:
    step: int


class Settings(frozendict):
    pass


type Phase = Busy | Done
type Many[T] = list[T]
type Partly = Done | Context


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Busy | Done, Done(1)),
        (Phase, Done(1)),
        (Annotated[Phase, "note"] | None, Done(1)),
        (Partly, Done(1)),
        (Many[Phase], [Busy(1), Done(2)]),
        (Sequence[Phase], [Busy(1), Done(2)]),
        (Mapping[str, int], frozendict(a=1)),
        (frozendict[str, dict], frozendict(a=Counter("a"))),
        (Open, {"name": "a", "more": Busy(1)}),
        (Open, {"name": "a", "more": 1}),
        (list[Job], [Job(1)]),
        (list[Settings], [Settings(a=1), defaultdict(frozendict)]),
    ],
)
def test_a_state_comes_back_under_its_kind(kind, value):
    state.check_kind(kind)
    encoded = state.encode(value, Classes().including(kind))
    assert repr(state.decode(encoded, Classes(), kind)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Busy, frozendict(step=1, old=2)),
        (Busy, OrderedDict(step=1, old=2)),
        (frozendict[str, Busy], {"a": {"step": 1, "old": 2}}),
        (Defined, {"step": 1, "old": 2}),
        (Tagged, {"type": "Tagged", "STEP": 1, "old": 2}),
    ],
)
def test_validation_drops_no_field(kind, value):
    with pytest.raises(InvalidInputError, match=r"\.old is stored"):
        state.decode(state.encode(value, Classes()), Classes(), kind)


def aliased() -> Partly: ...
def bound[T: Done | Context]() -> T: ...
def quoted[T: Done]() -> "list[T]": ...  # noqa: UP037


@pytest.mark.parametrize("function", [aliased, bound, quoted])
def test_a_return_annotation_declares(function):
    classes = Classes().including_result_of(function)
    assert payloads.decode_exactly(*payloads.encode_exactly(Done(1), "it"), classes, "it") == Done(
        1
    )
