"""Objects come back from declared classes, and from nothing else."""

import enum
import gc
import math
import threading
import weakref
from collections.abc import Awaitable
from dataclasses import dataclass, field, make_dataclass
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, TypedDict

import msgspec
import numpy
import pydantic
import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage

from hived_memory import InvalidInputError
from hived_memory.codec import payloads, state
from hived_memory.codec.classes import Classes
from tests.codec.samples import (
    OBJECTS,
    TYPES,
    Access,
    Color,
    Message,
    Names,
    Plan,
    Point,
    Reply,
    as_payload,
    as_result,
    as_state,
    described,
)

WAYS = pytest.mark.parametrize("way", [as_state, as_result])


def resumed(value, kind=None, types=()):
    return state.decode(state.encode(value, Classes(types)), Classes(types), kind)


@dataclass(frozen=True, slots=True)
class Text:
    words: str


@dataclass(frozen=True, slots=True)
class Quote(Text):
    source: str = ""


@dataclass
class Image:
    pixels: numpy.ndarray


@dataclass
class Line:
    x: int


class Block(TypedDict):
    item: "Text | Image | NotDefined"  # noqa: F821, UP037


@dataclass
class Doubled:
    number: int
    later: int = field(init=False)

    def __post_init__(self):
        self.number *= 2
        self.seen = [self.number]

    @cached_property
    def lock(self):
        return threading.Lock()


@pydantic.dataclasses.dataclass
class Checked:
    number: Annotated[int, pydantic.AfterValidator(lambda number: number + 1)]


class Page[T](pydantic.BaseModel):
    items: list[T]
    number: Annotated[int, pydantic.AfterValidator(lambda number: number + 1)] = 0


class Record(msgspec.Struct, frozen=True):
    at: Point


class Counted(Names):
    _reads: int = 0


class Markup(str):
    pass


@WAYS
def test_each_kind_of_object_comes_back(way):
    for value in *OBJECTS.values(), Access(0), Checked(1), Record(Point(1)), Markup("a"):
        assert described(way(value, type(value))) == described(value)
    keys = {Color.RED: {Text("a")}, Text("b"): Point(1)}
    assert repr(way(keys, Color, Text, Point)) == repr(keys)
    page = Page[Text](items=[Text("a"), Quote("b")], number=1)
    assert described(way(page, Page[Text])) == described(way(page, Page, Text)) == described(page)
    blocks = [{"item": Quote("a")}, {"item": Image(numpy.eye(2))}]
    assert repr(way(blocks, list[Block])) == repr(blocks)


@WAYS
def test_no_constructor_runs_and_caches_are_left_behind(way):
    original = Doubled(1)
    assert original.lock
    assert vars(way(original, Doubled)) == {"number": 2, "seen": [2]}


@WAYS
def test_a_pydantic_model_keeps_what_was_set_its_extras_and_what_is_private(way):
    reply = Reply(Text="hi", other=(1,))
    reply._request = "r1"
    names = Counted(["a"])
    names._reads = 2
    assert (way(names, Counted), way(names, Counted)._reads) == (names, 2)
    twin = way(reply, Reply)
    assert twin == reply
    assert twin.model_dump(exclude_unset=True, by_alias=True) == {"Text": "hi", "other": (1,)}
    assert twin._request == "r1"


@WAYS
def test_langchain_messages(way):
    messages = [
        AIMessage("", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "1"}]),
        AIMessageChunk("hi"),
        ToolMessage("2", tool_call_id="1", artifact={"rows": {(1, 2)}}),
    ]
    assert repr(way(messages, BaseMessage)) == repr(messages)


def test_readers_without_classes_get_fields():
    value = [*OBJECTS.values(), {Color.RED: 1}]
    message = {"role": "red", "text": "hi", "at": None}
    reply = {"text": "hi", "tokens": 0, "other": 1}
    fields = ["red", 3, {"x": 1, "y": 2}, message, reply, ["a"], {"red": 1}]
    assert payloads.encode(value, "") == payloads.encode(fields, "")
    assert repr(payloads.decode(*payloads.encode_exactly(value, ""))) == repr(fields)
    assert repr(state.decode_plain(state.encode(value, Classes(TYPES)))) == repr(fields)


def test_they_get_fields_even_where_a_dict_cannot_be():
    value = [{Text("a")}, {Text("b"): 1}]
    for members, keys in (
        as_payload(value),
        payloads.decode(*payloads.encode_exactly(value, "")),
        state.decode_plain(state.encode(value, Classes([Text]))),
    ):
        assert [*members, *keys] == [{"words": "a"}, {"words": "b"}]


def test_a_state_whose_keys_are_objects_reads_without_their_class():
    key = make_dataclass("Key", ["x"], frozen=True)
    encoded = state.encode({"seen": {key(1): 2}}, Classes([key]))
    assert list(state.decode_plain(encoded)["seen"].items()) == [({"x": 1}, 2)]


def test_a_pydantic_model_may_become_a_dataclass():
    model = pydantic.create_model("Job", a=(int, 1), __config__={"extra": "allow"})
    job = make_dataclass("Job", ["a"])
    assert resumed(model(), job) == job(1)
    with pytest.raises(InvalidInputError, match=r"Job\.b"):
        resumed(model(b=2), job)


def test_a_secret_is_refused_by_name_or_masked():
    class Login(pydantic.BaseModel):
        key: pydantic.SecretStr
        hint: str = pydantic.Field("hunter2", exclude=True)
        _cache: str = "hunter2"

    login = Login(key="hunter2")
    for way in as_state, as_result:
        with pytest.raises(InvalidInputError, match=r"\.key is a SecretStr"):
            way(login, Login)
    assert as_payload(login) == {"key": "**********"}


@pytest.mark.parametrize("declared", [object, Any, pydantic.BaseModel, enum.Enum, type[Reply]])
def test_an_undeclared_class_is_named_with_the_line_to_add(declared):
    classes = Classes([declared])
    for value in Reply(Text="hi"), Color.RED:
        advice = rf"types=\[{type(value).__name__}\]"
        with pytest.raises(InvalidInputError, match=advice) as refusal:
            state.encode({"a": (0, value)}, classes)
        assert refusal.value.path == "state['a'][1]"
        with pytest.raises(InvalidInputError, match=advice):
            state.decode(state.encode([value], Classes(TYPES)), classes)
        with pytest.raises(InvalidInputError, match=f"return annotation.*{advice}"):
            as_result(value, declared)


def test_a_subclass_is_declared_only_from_its_bases_package():
    class Mine(AIMessage):
        pass

    with pytest.raises(InvalidInputError, match="Mine, which is not declared"):
        as_state(Mine("hi"), BaseMessage)


def in_module(module, fields=("a",)):
    kind = make_dataclass("Item", fields)
    kind.__module__ = module
    return kind


def test_a_shared_name_is_refused_unless_the_modules_tell_the_classes_apart():
    chat, responses, mine, yours = map(in_module, ["sdk.chat", "sdk.responses", "mine", "yours"])
    items = [chat(1), responses(1), mine(1)]
    assert as_result(items, chat | responses | mine) == items
    with pytest.raises(InvalidInputError, match=r"mine\.Item and sdk\.chat\.Item"):
        Classes([chat, mine])
    for way in as_state, as_result:
        with pytest.raises(InvalidInputError, match="two classes share"):
            way(mine(1), mine | yours)
    with pytest.raises(InvalidInputError, match="two classes share"):
        as_state(mine(1), yours)


def test_a_class_may_move_to_another_module():
    before, after = in_module("__main__"), in_module("app.models")
    assert state.decode(state.encode([before(1)], Classes([before])), Classes([after])) == [
        after(1)
    ]


def test_a_whole_state_declares_itself_and_is_plain_data_without_its_class():
    plan = Plan([Message(Color.RED, "hi")], math.inf, extra=(1, b"x"))
    assert resumed(plan, Plan) == resumed(plan, Plan | None) == resumed(plan, types=[Plan]) == plan
    assert resumed(Names(["a"]), Names) == Names(["a"])
    plain = state.decode(state.encode(plan, Classes()), Classes().including(Plan))
    assert plain["messages"] == [{"role": "red", "text": "hi", "at": None}]


def test_the_class_of_a_whole_state_may_be_renamed():
    old, new = (make_dataclass(name, [("at", Point), ("pair", Any)]) for name in ("Old", "New"))
    assert resumed(old(Point(1), (2,)), new) == new(Point(1), (2,))


def test_plain_data_is_validated_into_a_kind():
    stored = {"messages": [{"role": "red", "text": "hi"}], "folder": "in", "extra": (1,)}
    assert resumed(stored, Plan) == Plan([Message(Color.RED, "hi")], 0, Path("in"), (1,))
    assert resumed({"item": Text("a")}, Block, [Text]) == {"item": Text("a")}
    assert resumed([Quote("a")], list[Text], [Text]) == [Quote("a")]
    assert resumed({"a": {"x": 1}}, dict[str, Line]) == {"a": Line(1)}
    assert resumed([Reply(Text="a")], list[Reply], [Reply]) == [Reply(Text="a")]
    with pytest.raises(InvalidInputError, match=r"stored state\.cost does not fit Plan"):
        resumed({"cost": "high"}, Plan)
    with pytest.raises(InvalidInputError, match=r"state\.messages\[0\]\.body is stored"):
        resumed({"messages": [{"role": "red", "text": "", "body": ""}]}, Plan)


def as_dataclass(**fields):
    return make_dataclass("State", [(name, *spec) for name, spec in fields.items()])


@pytest.mark.parametrize("make", [as_dataclass, partial(pydantic.create_model, "State")])
def test_a_class_may_gain_fields_with_defaults_and_may_lose_none(make):
    old = make(turn=(int, 0))(turn=3)
    for stored in old, {"turn": 3}:
        grown = make(note=(str, "new"), turn=(int, 0))
        assert resumed(stored, grown) == grown(turn=3)
        with pytest.raises(InvalidInputError, match=r"\.turn'? is stored") as refusal:
            resumed(stored, make(step=(int, 0)))
        assert refusal.value.path.endswith(".turn")


def test_a_class_that_is_defined_again_takes_its_own_place():
    old, new = as_dataclass(turn=(int, 0)), as_dataclass(turn=(int, 0), note=(str, ""))
    classes = Classes().including(old)
    assert state.decode(state.encode(old(3), classes), classes, new) == new(3)


@pytest.mark.parametrize("annotation", ["Point", "'Point'", "list[Point] | NotDefined"])
def test_a_class_that_is_imported_lazily_is_declared(annotation):
    module = {}
    exec(f"lazy from tests.codec.samples import Point\ndef tool() -> {annotation}: ...", module)
    classes = Classes().including_result_of(module["tool"])
    assert payloads.decode_exactly(*payloads.encode_exactly(Point(1), ""), classes, "") == Point(1)


class Tool:
    def __call__(self) -> Point: ...
    def method(self) -> "list[Point] | NotDefined": ...  # noqa: F821, UP037


async def fetch() -> Annotated[dict[str, "Point"], []]: ...  # noqa: UP037
def later() -> Awaitable[NewType("Place", Point)]: ...


@pytest.mark.parametrize(
    "function",
    [Point, Tool(), Tool().method, fetch, later, partial(fetch), wraps(fetch)(lambda: None)],
)
def test_a_functions_return_annotation_declares(function):
    classes, stored = Classes(), payloads.encode_exactly(Point(1), "")
    wider = classes.including_result_of(function)
    assert type(payloads.decode_exactly(*stored, wider, "")) is Point
    assert classes.including_result_of(function) is wider


def test_a_string_annotation_finds_a_local_class_and_no_function_is_kept():
    class Mood(enum.Enum):
        CALM = 1

    def ask() -> "Literal[Mood.CALM]":  # noqa: UP037
        return Mood.CALM

    classes, watch = Classes(), weakref.ref(ask)
    stored = payloads.encode_exactly(ask(), "")
    assert payloads.decode_exactly(*stored, classes.including_result_of(ask), "") is Mood.CALM
    del ask
    gc.collect(0)
    assert watch() is None
    for function in len, lambda: 1, [].append, str.upper:
        assert classes.including_result_of(function) is classes
