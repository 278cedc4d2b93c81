"""Standard types come back exactly, as state and as payloads."""

import json
import math
import os
import subprocess
import sys
import threading
from datetime import datetime, timedelta
from decimal import Decimal

import dateutil.tz
import numpy
import pydantic
import pytest
import pytz
from hypothesis import given, settings
from hypothesis import strategies as st

from hived_memory.codec import payloads, state, tagging
from hived_memory.codec.classes import Classes
from hived_memory.codec.payloads import Encoding
from tests.codec.samples import PARIS, STANDARD, as_payload, as_result, as_state, described, nested

WAYS = pytest.mark.parametrize("way", [as_state, as_result, as_payload])

EDGES = [
    *("nul\0", "é", "", b"", None, True, 1, 1.0, -0.0, 2**64 - 1, 2**64, -(2**63) - 1, 10**400),
    *([], {}, (), set(), [bytearray()], ({"a": [bytearray(b"a"), b"a"]},), "\ud83d\ude00"),
    *({n: (n,) for n in range(20)}, [1.5] * 20 + [math.nan], [1] * 20 + [10**400], {2**70: 1}),
    *(nested(255), nested(255, lambda it: {"k": it}), nested(127, lambda it: (it,))),
    memoryview(bytearray(8)).cast("H", [2, 2]),
    numpy.zeros((0, 3)),
    numpy.array(5),
    numpy.array([(1, "é", [1.5, 2])], [("a", ">i4"), ("b", "U2"), ("c", "f4", (2,))]),
    pydantic.PostgresDsn("postgres://a:1,b:2/db"),
]


@WAYS
def test_each_comes_back_exactly(way):
    for value in [*STANDARD.values(), *EDGES]:
        assert described(way(value)) == described(value)
    together = {name: [each, each] for name, each in STANDARD.items() if name != "memoryview"}
    assert repr(way(together)) == repr(together)


def test_numpy_scalars_are_exact_except_in_data_for_any_reader():
    for scalar in numpy.float64(1.5), numpy.float32(0.1), numpy.uint8(3), numpy.True_, numpy.str_():
        assert described(as_state(scalar)) == described(as_result(scalar)) == described(scalar)
        assert described(as_payload(scalar)) == described(scalar.item())
    assert as_state(numpy.arange(3)).flags.writeable


@WAYS
def test_a_foreign_zone_comes_back_as_an_equal_standard_one(way):
    paris, repeated = pytz.timezone("Europe/Paris"), datetime(2020, 10, 25, 2, 30)
    assert way(paris.localize(datetime(2020, 7, 1))).tzinfo is way(paris) is PARIS
    for moment in (
        paris.localize(repeated, is_dst=False),
        datetime(2020, 7, 1, tzinfo=paris),  # pytz's well-known nine minutes
        datetime(2020, 7, 1, tzinfo=pytz.utc),
        datetime(2020, 7, 1, tzinfo=dateutil.tz.gettz("Asia/Tokyo")),
        pydantic.TypeAdapter(datetime).validate_python("2020-01-02T03:04:05+02:00"),
    ):
        assert (way(moment), way(moment).isoformat()) == (moment, moment.isoformat())


KEYS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.binary()
    | st.text(st.characters())
    | st.sampled_from(["$", "$set", "$$set", "$object"])
    | st.datetimes(timezones=st.none() | st.just(PARIS))
    | st.uuids()
)
VALUES = st.recursive(
    KEYS | st.floats() | st.decimals() | st.timedeltas() | st.binary().map(bytearray),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=15,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(VALUES)
def test_generated_values(value):
    assert repr(as_state(value)) == repr(as_result(value)) == repr(as_payload(value)) == repr(value)


def test_a_payload_that_needs_no_tag_is_plain_json_and_its_keys_are_only_keys():
    payload = {"a": [{"$bytes": "aGk="}, 2**70, 1.0, "é"]}
    stored = payloads.encode(payload, "payload")
    text = json.dumps(payload, separators=(",", ":"), ensure_ascii=False)
    assert stored == (Encoding.JSON, text.encode())
    assert payloads.decode(*stored) == payload
    assert payloads.encode(b"\xff", "payload") == (Encoding.BYTES, b"\xff")


def test_the_commands_output_tells_a_tag_from_a_users_key():
    shown = tagging.for_display([b"hi", {"$bytes": "aGk="}, (Decimal(1), frozenset({1}))])
    assert shown == [{"$bytes": "aGk="}, {"$$bytes": "aGk="}, [{"$decimal": "1"}, {"$set": [1]}]]


def test_bytes_do_not_depend_on_the_process_and_nothing_heavy_is_imported():
    program = """
import sys
from hived_memory.codec import classes, payloads, state
value = {"tags": set("abcdefgh"), "pairs": [{(tag, 1) for tag in "abcdefgh"}, range(2)]}
print(state.encode(value, classes.Classes()), payloads.encode(value, ""))
assert not {"numpy", "pydantic"} & sys.modules.keys()
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


def test_a_state_that_another_thread_changes_is_read_at_one_instant():
    rows = [(n, timedelta(n)) for n in range(300)]
    live = {"first": {"count": 300}, "rows": rows, "last": [300]}
    stop = threading.Event()

    def change():
        while not stop.is_set():
            for count, tail in ((301, [(0,)]), (300, [])):
                live["first"]["count"], rows[300:], live["last"][0] = count, tail, count

    interval, thread = sys.getswitchinterval(), threading.Thread(target=change)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        encodings = [state.encode(live, Classes()) for _ in range(30)]
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    for read in map(state.decode_plain, encodings):
        assert read["first"]["count"] == len(read["rows"]) == read["last"][0]
