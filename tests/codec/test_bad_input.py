"""What cannot be stored is refused with its path, and damaged bytes raise one of our errors."""

import random
import sys
import tracemalloc
from collections import defaultdict
from contextlib import suppress

import msgspec
import numpy
import pytest
from msgspec.msgpack import Ext

from hived_memory import DataLossError, InvalidInputError, LimitError
from hived_memory.codec import payloads, state, table
from hived_memory.codec.classes import Classes
from hived_memory.codec.payloads import Encoding
from tests.codec.samples import OBJECTS, STANDARD, TYPES, Plan, nested

CLASSES = Classes([*TYPES, Plan])
ENCODERS = pytest.mark.parametrize(
    "encode",
    [
        lambda value: state.encode(value, CLASSES),
        lambda value: payloads.encode(value, "state"),
        lambda value: payloads.encode_exactly(value, "state"),
    ],
    ids=["state", "payload", "result"],
)
pack = msgspec.msgpack.encode


@ENCODERS
def test_what_cannot_be_stored_is_refused_with_its_path(encode):
    for value in (
        *(object(), lambda: "secret", sys.stdin, iter("secret"), int, ValueError("secret")),
        *(defaultdict(lambda: "secret"), numpy.array(["secret", None])),
    ):
        with pytest.raises(InvalidInputError, match=r"^state\['a'\]\[1\]") as refusal:
            encode({"a": (0, Plan(extra={"k": [value]}))})
        assert refusal.value.path == "state['a'][1].extra['k'][0]"
        assert "secret" not in str(refusal.value)


def loops():
    text = "x" * 1_000_000
    twice, plan, pair = [text], Plan(extra=[text]), ([text],)
    twice += [twice, twice]
    plan.messages += [Plan(extra=plan) for _ in range(100)]
    pair[0].extend([pair, pair])
    return twice, plan, pair


@ENCODERS
def test_cycles_and_depth_are_refused_in_little_memory(encode):
    values = *loops(), nested(256), nested(5000), nested(5000, lambda it: (it,))
    tracemalloc.start()
    try:
        for value in values:
            with pytest.raises(LimitError, match=r"^state\['a'\].+ contains itself, or is nested"):
                encode({"a": value})
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@ENCODERS
@pytest.mark.parametrize("double", [lambda it: [it, it], lambda it: (it, it)])
def test_a_small_value_that_would_be_stored_as_a_huge_one_is_refused(encode, double):
    with pytest.raises(LimitError, match=r"^state\[0\].* is over the limit"):
        encode(nested(60, double))
    with pytest.raises(LimitError, match=r"^state\[0\] is over the limit"):
        encode(double(["x" * 10**6] * 10**5))


def extension(code, form):
    return pack(Ext(code, pack(form)))


@pytest.mark.parametrize(
    "stored",
    [
        b"",
        b"\xdd\xff\xff\xff\xff" * 500,
        b"\xdb\xff\xff\xff\xff",
        b"\x91" * 100_000,
        nested(2000, lambda it: pack(Ext(1, b"\x91" + (it or b"\0")))),
        extension(99, 0),
        extension(28, 2**40),
        extension(13, [Ext(4, b"\1" * 10**6), Ext(4, b"\2" * 10**6)]),
        extension(40, ["|O", [1], b"A" * 8]),
        extension(40, ["<f8", [2**40], b""]),
        extension(42, ["import_email_validator", ""]),
        extension(33, ["eval", {}]),
        extension(6, ["2020-01-02", "../../x", 0]),
    ],
    ids=range(13),
)
def test_damaged_state(stored):
    with pytest.raises(DataLossError):
        state.decode(stored, CLASSES)


def test_a_stored_name_imports_nothing():
    with pytest.raises(InvalidInputError, match=r"this\.s, which is not declared"):
        state.decode(b"\x91" + extension(64, ["this.s", {}]), CLASSES)
    assert "this" not in sys.modules


def test_no_row_iterates_over_an_endless_range():
    endless = range(10**18)
    forms = [endless, [endless], [[endless]], [endless] * 3, ["d", endless], ["d", [endless], b""]]
    forms += [[[endless], [], b""], [[["a", "f4", endless]], [], b""], [b"", "B", [endless], True]]
    for row in table.ROWS:
        with pytest.raises(ValueError, match="not the form"):
            row.read(endless)
        for form in forms:
            stored = b'{"%s":%s}' % (row.tag.encode(), payloads.encode(form, "")[1])
            with suppress(DataLossError):
                payloads.decode_exactly(Encoding.TAGGED, stored, CLASSES, "result")


def mutations(data, rng):
    for _ in range(60):
        at, changed = rng.randrange(len(data)), bytearray(data)
        changed[at : at + rng.choice([1, 1, 1, 0, 3])] = rng.choice(
            [rng.randbytes(1), bytes([rng.choice(data)]), b""]
        )
        yield bytes(changed)


@pytest.mark.filterwarnings("ignore")
def test_mutated_encodings_give_a_value_or_one_of_our_errors():
    rng, refused = random.Random(0), 0
    for value in (STANDARD | OBJECTS).values():
        for data in mutations(state.encode([value], CLASSES), rng):
            for read in state.decode_plain, lambda data: state.decode(data, CLASSES):
                try:
                    read(data)
                except DataLossError, InvalidInputError:
                    refused += 1
        for data in mutations(payloads.encode_exactly([value], "")[1], rng):
            payloads.decode(Encoding.TAGGED, data)
            with suppress(DataLossError, InvalidInputError):
                payloads.decode_exactly(Encoding.TAGGED, data, CLASSES, "result")
    assert refused > 1000
