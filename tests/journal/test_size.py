"""A step sends about what changed, and large things work."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hived_memory import Event, RunMemory
from hived_memory.codec import delta, state
from hived_memory.codec.classes import Classes
from hived_memory.journal import records
from tests.support import prose, stored_keys, stored_payloads


def test_stored_bytes_grow_in_proportion(hive):
    def stored_after(steps):
        with RunMemory(hive.grant()) as memory:
            memory.resume()
            messages = []
            for step in range(steps):
                messages.append(prose(step))
                memory.commit({"last_tool": "x" * (step % 7), "messages": messages})
            assert memory.resume().state["messages"] == messages
        return sum(map(len, stored_keys(hive, memory.run).values()))

    assert stored_after(800) < 9 * stored_after(200)  # The square would be 16.


def test_a_50_mb_state_and_a_10_mb_event(hive, open_memory):
    memory = open_memory(hive.grant())
    memory.resume()
    big, text = {"step": 0, "data": random.Random(0).randbytes(50_000_000)}, "é" * 5_000_000
    memory.commit(big, [Event("huge", text)])
    for step in range(1, 4):
        memory.commit(big | {"step": step}, [Event("small", step)])
    memory.flush()

    assert memory.resume().state == big | {"step": 3}
    assert [entry.payload for entry in memory.transcript.read()] == [text, 1, 2, 3]
    assert stored_payloads(hive, memory.run)[1:] == [1, 2, 3]
    assert sum(map(len, stored_keys(hive, memory.run).values())) < 61_000_000


def test_one_commit_with_more_events_than_the_head_holds(hive):
    with RunMemory(hive.grant()) as memory:
        memory.resume()
        memory.transcript.append(*(Event("e", prose(n, 300)) for n in range(1100)))
        memory.commit("on", [Event("last")])
        assert [entry.seq for entry in memory.transcript.read()] == list(range(1, 1102))
        memory.flush()
        assert [entry.seq for entry in memory.transcript.read(after=3)] == list(range(4, 1102))


def messages(numbers, text=prose):
    return {"messages": [{"id": n, "role": "assistant", "text": text(n)} for n in numbers]}


def alike(_):
    return "x" * 1000


COUNTERS = {f"key-{n}": n for n in range(20_000)}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        pytest.param(messages(range(300)), messages(range(301)), 1000, id="append"),
        pytest.param(messages(range(15)), messages(range(16)), 1000, id="wider header"),
        pytest.param(messages(range(300)), messages(range(1, 301)), 1000, id="slide"),
        pytest.param(messages(range(300)), messages(range(220, 301)), 1000, id="drop most"),
        pytest.param(messages(range(1, 300)), messages(range(301)), 2000, id="both ends"),
        pytest.param(
            messages(range(300), alike), messages(range(1, 301), alike), 1000, id="slide, alike"
        ),
        pytest.param(
            "".join(map(prose, range(99))), "".join(map(prose, range(100))), 1000, id="str"
        ),
        pytest.param(
            COUNTERS, COUNTERS | {f"key-{n}": -n for n in range(1, 20_000, 997)}, 300, id="keys"
        ),
    ],
)
def test_a_delta_is_about_as_large_as_the_change(old, new, changed):
    encoded = [state.encode(each, Classes()) for each in (old, new)]
    assert len(records.pack(delta.diff(*encoded))) < changed + 300


EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 600), st.binary(max_size=80)), max_size=40
)


@given(st.integers(0, 99), st.sampled_from([1, 2, 256]), st.integers(0, 20_000), EDITS)
def test_splices_always_give_the_new_bytes(seed, alphabet, size, edits):
    old = bytes(random.Random(seed).choices(range(alphabet), k=size))
    new = bytearray(old)
    for place, removed, inserted in edits:
        at = int(place * len(new))
        new[at : at + removed] = inserted
    if (splices := delta.diff(old, bytes(new))) is not None:
        replay = delta.Replay(old)
        replay.apply(splices)
        assert replay.result() == new


@pytest.mark.parametrize("seed", range(20))
def test_replay_across_pieces(seed):
    rng = random.Random(seed)
    expected = bytearray(rng.randbytes(rng.choice([0, 32_768, 200_000])))
    replay = delta.Replay(bytes(expected))
    for _ in range(30):
        places = [0, len(expected), *range(0, len(expected), 32_768)]
        places += (rng.randint(0, len(expected)) for _ in range(4))
        cuts = sorted(rng.choices(places, k=2 * rng.randrange(5)))
        splices = [
            (start, rng.choice([end - start, 0]), rng.randbytes(rng.choice([0, 3, 3, 140_000])))
            for start, end in zip(cuts[::2], cuts[1::2], strict=True)
        ]
        replay.apply(splices)
        for offset, removed, inserted in reversed(splices):
            expected[offset : offset + removed] = inserted
        assert replay.result() == expected
