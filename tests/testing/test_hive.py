"""The test kit catches Drones that are wrong, and speaks as hiveD does."""

import json

import pytest

from hived_memory import (
    AsyncRunMemory,
    ConfigError,
    DataLossError,
    Event,
    InvalidInputError,
    RunMemory,
    UsageError,
)
from hived_memory.testing import Hive


def transcripts(hive, drone):
    for run in hive.kill_at_every_write(drone):
        with RunMemory(hive.grant(run)) as memory:
            yield tuple(entry.payload for entry in memory.transcript.read())


def test_it_passes_a_sound_drone_and_exposes_one_that_repeats_itself(hive):
    async def sound(bootstrap):
        async with AsyncRunMemory.from_bootstrap(bootstrap) as memory:
            for step in range((await memory.resume()).step, 2):
                await memory.commit(step, [Event("e", step)])

    def careless(bootstrap):
        with RunMemory.from_bootstrap(bootstrap) as memory:
            for step in range(memory.resume().step, 2):
                memory.transcript.append(Event("e", step))
                memory.commit(step)

    assert set(transcripts(hive, sound)) == {(0, 1)}
    assert set(transcripts(hive, careless)) == {(0, 1), (0, 0, 1), (0, 1, 1)}


def test_it_hides_no_error_of_the_drones_own(hive):
    with pytest.raises(ZeroDivisionError):
        next(hive.kill_at_every_write(lambda bootstrap: 1 / 0))
    with pytest.raises(UsageError, match="wrote nothing"):
        next(hive.kill_at_every_write(lambda bootstrap: None))


@pytest.mark.parametrize("hive", ["s3"], indirect=True)
def test_replies_are_shaped_as_hiveds(hive):
    run = hive.run()
    assert hive.bootstrap(run).keys() == {"memoryToken", "manifest"}
    assert hive.bootstrap(run, attempt=2)["resume"] is True
    assert hive.heartbeat(run, refresh=False).keys() == {"serverTime"}
    beat = hive.heartbeat(run, signals=["cancel"])
    assert beat["signals"] == ["CONTROL_SIGNAL_CANCEL"]
    assert beat["memoryToken"].startswith("v4.public.")


def test_from_bootstrap(hive, monkeypatch):
    bootstrap = hive.bootstrap(checkpoint_ref="0123456789abcdef.3")
    for form in (bootstrap, json.dumps(bootstrap), json.dumps(bootstrap).encode("utf-8-sig")):
        with RunMemory.from_bootstrap(form) as memory, pytest.raises(DataLossError):
            memory.resume()

    bare = {"memoryToken": bootstrap["memoryToken"]}
    with pytest.raises(ConfigError, match="HIVED_MIND_ADDR"):
        RunMemory.from_bootstrap(bare)
    monkeypatch.setenv("HIVED_MIND_ADDR", hive.endpoint)
    with RunMemory.from_bootstrap(bare) as memory:
        assert memory.resume().step == 0

    with pytest.raises(ConfigError, match="keyPrefix"):
        RunMemory.from_bootstrap(hive.bootstrap() | bare)
    with pytest.raises(InvalidInputError, match="memoryToken"):
        RunMemory.from_bootstrap({"identityToken": "x"})


def test_a_hive_that_has_not_started_says_what_to_do():
    hive = Hive()
    for use in hive.grant, hive.bootstrap, lambda: hive.endpoint, hive.outage().__enter__:
        with pytest.raises(UsageError, match="with Hive"):
            use()
