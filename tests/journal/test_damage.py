"""Damaged data gives a clear error, never a wrong state."""

import random
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hived_memory import ConfigError, DataLossError, Event, Operator, RunMemory
from hived_memory.clients.runtime import run_blocking
from hived_memory.codec import delta
from hived_memory.journal import records
from hived_memory.keeper.issuer import signer_of
from hived_memory.keeper.operation import Operation
from tests.journal.script import STATES, STEPS, take_steps
from tests.support import plain_kv, stored_events, stored_keys


@pytest.fixture
def memory(hive):
    with RunMemory(hive.grant()) as memory:
        take_steps(memory, [])
        memory.flush()
        yield memory


def damages(value, rng):
    at = rng.randrange(4, len(value))  # Past the format version, which has a test of its own.
    flipped = value[:at] + bytes([value[at] ^ 1 << rng.randrange(8)]) + value[at + 1 :]
    return flipped, value[:at] or b"?", value + b"\0", None


def test_any_damaged_or_missing_record_is_noticed_or_not_needed(hive, memory):
    rng, run = random.Random(0), memory.run
    transcript, stored = memory.transcript.read(), stored_keys(hive, run)
    noticed = set()
    for key, value in stored.items():
        swapped = rng.choice([other for other in stored.values() if other != value])
        for damaged in (*damages(value, rng), swapped):
            if damaged:
                plain_kv(hive, run, "put", key, damaged, {})
            elif "/head/" not in key:
                plain_kv(hive, run, "delete", key)
            for step in range(1, STEPS + 1):
                try:
                    assert memory.checkpoints.load(step).state == STATES[step]
                except DataLossError:
                    noticed.add(key.split("/")[-2])
            with suppress(DataLossError):
                assert memory.transcript.read() == transcript
        plain_kv(hive, run, "put", key, value, {})
    assert noticed == {"head", "blob", "segment", "snapshot"}


def test_a_newer_format_asks_for_an_upgrade(hive, memory):
    key, head = next(item for item in stored_keys(hive, memory.run).items() if "/head/" in item[0])
    plain_kv(hive, memory.run, "put", key, head[:3] + b"\x03" + head[4:], {})
    with pytest.raises(ConfigError, match=r"format 3.*upgrade"):
        memory.resume()


def bury(hive, run, event):
    """As an operator, since a closed Run's own tokens cannot write."""
    prefixes = [f"run/{run.uid}/"]
    with Operation(signer_of(hive.issuer), run.colony, prefixes, ["episodic.append"]) as clients:
        append = clients.episodic.append
        run_blocking(append(event.session_id, "x", b"", {}, dedup_key="", supersedes=[event.id]))


@pytest.mark.parametrize("missing", [1, 4])
def test_only_a_closed_run_may_miss_events_and_only_its_oldest(hive, missing):
    memory = RunMemory(hive.grant())
    memory.resume()
    for n in range(6):
        memory.transcript.append(Event("e", n))
        memory.flush()
    bury(hive, memory.run, stored_events(hive, memory.run)[missing - 1])
    with pytest.raises(DataLossError, match=rf"event {missing} is missing.*after={missing}"):
        memory.transcript.read()
    assert len(memory.transcript.read(after=missing)) == 6 - missing

    Operator(hive.issuer).close(memory.run.colony, memory.run.uid)
    if missing == 1:
        assert [entry.seq for entry in memory.transcript.read()] == [2, 3, 4, 5, 6]
    else:
        with pytest.raises(DataLossError, match="event 4 is missing"):
            memory.transcript.read()


SAMPLE = records.pack(records.Head(batches=(records.Batch(1, 1, 0, 0, b"x"),)))
MUTATED = st.builds(
    lambda at, new: SAMPLE[:at] + new + SAMPLE[at + len(new) :],
    st.integers(0, len(SAMPLE)),
    st.binary(min_size=1, max_size=4),
)
EXTENSIONS = st.builds(msgspec.msgpack.Ext, st.integers(-128, 127), st.binary() | MUTATED)


@settings(max_examples=400)
@given(st.binary() | MUTATED | EXTENSIONS.map(records.pack))
def test_the_parsers_raise_nothing_but_data_loss(data):
    checksum = records.xxh3_64_digest(data)
    for parse in (
        records.SPLICES.unpack,
        records.EVENTS.unpack,
        records.HEAD.unseal,
        lambda body: records.HEAD.unseal(b"HVJ\x02" + checksum + body),
        lambda body: records.SEGMENT.unseal(b"HVJ\x01" + checksum + body),
    ):
        try:
            parse(data)
        except Exception as error:
            assert isinstance(error, DataLossError)


@given(st.lists(st.tuples(st.integers(-5, 40), st.integers(-5, 40), st.binary(max_size=3))))
def test_splices_that_do_not_fit_are_refused(splices):
    bounds = [0, *(edge for at, removed, _ in splices for edge in (at, at + removed)), 32]
    replay = delta.Replay(bytes(32))
    if bounds == sorted(bounds):
        replay.apply(splices)
        assert len(replay.result()) == 32 + sum(len(new) - removed for _, removed, new in splices)
    else:
        with pytest.raises(ValueError, match="out of bounds"):
            replay.apply(splices)
