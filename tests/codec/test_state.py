"""What goes in comes back exactly, or is refused at commit with its path."""

import enum
import math
import sys
from collections import Counter, OrderedDict, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hived_memory import Event, InvalidInputError, LimitError, RunMemory
from hived_memory.testing import Hive
from tests.support import prose


@pytest.fixture(scope="module")
def memory():
    with Hive() as hive, RunMemory(hive.grant()) as memory:
        memory.resume()
        yield memory


def round_trip(memory, state, *kind):
    memory.commit(state)
    return memory.resume(*kind).state


def nested(depth, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def cycle():
    loop = []
    loop += [loop, loop]
    return loop


class Color(enum.StrEnum):
    RED = "red"


@dataclass
class Message:
    role: Color
    text: str
    at: datetime | None = None


@dataclass
class Plan:
    messages: list[Message] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)
    point: tuple[int, int] = (0, 0)
    cost: float = 0
    scores: dict[int, Decimal] = field(default_factory=dict)
    folder: Path = Path("out")
    extra: Any = None


class Reply(pydantic.BaseModel):
    text: str = pydantic.Field(alias="Text")
    raw: bytes = b"\xff"
    id: UUID = UUID(int=7)
    day: date = date(2020, 1, 2)
    at: datetime = "2020-01-02T03:04:05+02:00"
    model_config = pydantic.ConfigDict(validate_default=True)


class Chat(pydantic.BaseModel):
    replies: list[Reply] = []
    turns: int = 0
    extra: Any = None


class Login(pydantic.BaseModel):
    key: pydantic.SecretStr


def with_attribute(model, **attributes):
    vars(model).update(attributes)
    return model


EXACT = [
    *("nul\0", "lone \ud800", "é", "", b"", b"\0\xff", None, True, 1, 1.0),
    *(2**64 - 1, 2**64, -(2**63) - 1, 10**400, math.nan, math.inf, -math.inf, -0.0),
    *([], {}, [[], {}], (), (1, (2, [3])), set(), {1}, frozenset({"a"})),
    {1: "int", None: "none", 2.5: "float", b"k": "bytes", (1, "a"): "tuple", "\udc80": 2**70},
    {n: (n,) for n in range(20)},
    datetime(2020, 1, 2, 3, 4, 5, 6),
    datetime(2020, 1, 2, tzinfo=UTC),
    datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=-5))),
    datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    nested(255),
    nested(255, lambda inner: {"k": inner}),
    nested(127, lambda inner: (inner,)),
]


@pytest.mark.parametrize("value", EXACT, ids=lambda value: ascii(value)[:30])
def test_comes_back_exactly(memory, value):
    assert repr(round_trip(memory, {"v": value})) == repr({"v": value})
    assert repr(round_trip(memory, value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        *(object(), Counter("ab"), OrderedDict(), namedtuple("Pair", "a b")(1, 2), Color.RED),
        *(bytearray(b"a"), memoryview(b"a"), date(2020, 1, 2), Decimal(1), UUID(int=1), 1j),
        *(Plan(), Chat(), {Color.RED: 1}, type("Text", (str,), {})("a"), range(3), len),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_change_is_refused_with_its_path(memory, value):
    with pytest.raises(InvalidInputError, match=r"^state\['a'\]\[1\].* is of type \w+"):
        memory.commit({"a": [0, value]})


@pytest.mark.parametrize("value", [cycle(), nested(256), nested(100_000)], ids=range(3))
def test_cycles_and_depth(memory, value):
    with pytest.raises(LimitError, match=r"^state\['a'\]\[0\].*contains itself, or is nested"):
        memory.commit({"a": value})
    with pytest.raises(InvalidInputError):
        memory.commit(Plan(extra=value))
    with pytest.raises(LimitError, match=r"payload\['a'\]\[0\]"):
        memory.commit(None, [Event("e", {"a": value})])


def test_an_objects_own_dict_is_checked_like_any_other(memory):
    with pytest.raises(InvalidInputError, match=r"state\['role'\] is of type Color"):
        memory.commit(vars(Message(Color.RED, "hi")))


def test_resume_takes_a_class_and_says_so_before_taking_over(memory):
    with pytest.raises(InvalidInputError, match="class itself"):
        memory.resume(Plan())


def test_every_change_in_place_is_in_the_next_checkpoint(memory):
    state = {"messages": [{"text": prose(n), "seen": 1} for n in range(20)], "a": 1, "b": 2}
    changes = [
        lambda: state["messages"][7].update(text="edited"),
        lambda: state["messages"][9].update(seen=True),
        lambda: state["messages"][9].update(seen=1.0),
        lambda: state.update(a=state.pop("a")),
        lambda: state["messages"].pop(0),
        lambda: state["messages"].reverse(),
        lambda: None,
    ]
    memory.commit(state)
    for change in changes:
        change()
        assert repr(memory.checkpoints.load(memory.commit(state)).state) == repr(state)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


@settings(max_examples=60)
@given(VALUES)
def test_any_plain_data(memory, value):
    assert repr(memory.checkpoints.load(memory.commit(value)).state) == repr(value)


def test_models_come_back(memory):
    at = datetime(2020, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo"))
    plan = Plan([Message(Color.RED, "hi", at)], {"a", "b"}, (1, 2), math.inf, {1: Decimal("1.10")})
    plan.extra = {"pair": (1, b"x")}
    assert round_trip(memory, plan, Plan) == plan
    assert round_trip(memory, Plan(), Plan) == Plan()
    assert math.isnan(round_trip(memory, Plan(cost=math.nan), Plan).cost)
    chat = Chat(replies=[Reply(Text="hi")], extra=[1, {"a": None}])
    assert round_trip(memory, chat, Chat) == chat


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        (
            Plan(messages=[Message(Color.RED, b"secret")]),
            r"state\.messages\[0\]\.text does not fit",
        ),
        (Plan(extra=Message(Color.RED, "secret")), r"state\.extra is of type Message"),
        (Plan(extra={"k": Counter("secret")}), r"state\.extra\['k'\] is of type Counter"),
        (Plan(extra=object()), r"state\.extra is of type object"),
        (Chat.model_construct(turns="secret"), r"state\.turns does not fit"),
        (Chat(extra=[Reply(Text="secret")]), r"state\.extra\[0\] is of type Reply"),
        (Login(key="secret"), r"state\.key would come back with another value"),
        (Plan(tags={Color.RED}), r"state\.tags has keys or members"),
        (with_attribute(Plan(), seen=["secret"]), r"state\.seen is of type list"),
    ],
    ids=range(9),
)
def test_a_model_that_would_not_come_back_is_refused_at_commit(memory, state, problem):
    with pytest.raises(InvalidInputError, match=problem) as refusal:
        memory.commit(state)
    assert "secret" not in str(refusal.value)


def test_a_model_may_gain_fields_but_a_misfit_is_named(memory):
    assert round_trip(memory, {"cost": 2.5}, Plan) == Plan(cost=2.5)
    with pytest.raises(InvalidInputError, match=r"stored state\.cost does not fit Plan"):
        round_trip(memory, {"cost": "high"}, Plan)
    assert memory.resume().state == {"cost": "high"}


def test_stored_names_of_modules_and_classes_are_only_text(memory):
    state = {"__class__": "this.s", "py/object": "antigravity", "lc": 2, "id": ["this"]}
    assert round_trip(memory, state) == state
    assert not {"this", "antigravity"} & sys.modules.keys()


@pytest.mark.parametrize(
    "value",
    [math.nan, b"bytes", (1,), {1: 2}, "\ud800", datetime(2020, 1, 2), Color.RED],
    ids=ascii,
)
def test_a_payload_that_json_would_change_is_refused(memory, value):
    with pytest.raises(InvalidInputError, match=r"payload\['a'\]"):
        memory.transcript.append(Event("e", {"a": value}))
