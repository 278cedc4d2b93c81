"""The golden Runs of format 2, and of a format 1 Drone that died with a full outbox."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from hived_memory import CallInDoubtError, Event, HivedMemoryError, Run, RunMemory
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.runtime import run_blocking
from hived_memory.testing import Hive
from tests.journal.samples import restore
from tests.support import plain_connection, stored_keys, stored_payloads


@dataclass
class Receipt:
    amount: Decimal


def load(hive, name):
    sample = json.loads((Path(__file__).parent.parent / "golden" / name).read_bytes())
    run = Run(sample["colony"], sample["agent"], sample["uid"], attempt=2)
    with plain_connection(hive, run) as connection:
        run_blocking(restore(connection, sample["stored"]))
    return run


@pytest.fixture
def hive():
    with Hive("postgres") as running:
        yield running


def test_format_2_opens_whole_and_goes_on(hive):
    run = replace(load(hive, "v2.json"), session="chat-7")
    with RunMemory(hive.grant(run, shared={"session": "write"}), types=[Receipt]) as memory:
        assert memory.resume().state == {"on": date(2026, 1, 2)}
        assert [(e.type, e.id, e.payload) for e in memory.transcript.read(after=15)] == [
            ("e", None, 15),
            ("raw", "é", b"\xff"),
            ("when", None, (date(2026, 1, 2),)),
            ("hived.call", "pay", {"amount": Decimal("9.90")}),
            ("hived.call.started", "mail", None),
            ("hived.call", "ask", "unshipped"),
        ]
        assert memory.call("pay", pytest.fail) == Receipt(Decimal("9.90"))
        with pytest.raises(CallInDoubtError):
            memory.call_at_most_once("mail", pytest.fail)
        assert memory.commit("on").endswith(".2")

        (notes,) = map(memory.journal, memory.journal_names())
        assert notes.resume().state == Receipt(Decimal(1))
        assert [entry.payload for entry in notes.transcript.read()] == ["new"]
        chat = memory.shared("session").journal("chat")
        assert chat.resume().state == 2
        said = [(entry.author.run, entry.payload) for entry in chat.transcript.read()]
        assert said == [("earlier", "hello"), ("two", "again")]
        assert [e.payload for e in memory.log("tools").read()] == [(n,) for n in range(16)]
        values = {item.key: item.value for item in memory.kv.list()}
        assert values == {"plain": {"steps": 3}, "tagged": Decimal("1.5")}


def wake_the_old_shipper(hive, run):
    """Format 1 appends each event under its own number, whatever has been stored meanwhile."""
    (head,) = [key for key in stored_keys(hive, run) if "/head/" in key]
    session, id = f"run/{run.uid}/transcript", head[-16:]
    with plain_connection(hive, run) as connection:
        for seq in range(1, 21):
            stamps = {"hived-head": id, "hived-seq": str(seq), "hived-step": "2", "hived-time": "0"}
            append = EpisodicClient(connection, "hived").append(
                session, "e", b"%d" % seq, stamps, dedup_key=f"{session}/{id}-{seq}"
            )
            run_blocking(append)


def go_on(grant):
    with RunMemory(grant, retry_for=1) as memory:
        resumed = memory.resume()
        if resumed.state == {"turn": 2}:
            # Its user's own event of that type is no record of a call.
            assert memory.call("pay", int, 21) == 21
            memory.commit({"turn": 3}, [Event("e", n) for n in range(22, 60)])
        memory.flush()


@pytest.mark.parametrize("fault", ["die", "lose_reply", "delay"])
def test_an_outbox_of_format_1_is_shipped_once_whichever_write_fails(fault):
    for write in count(1):
        # The takeover and the first shipments, then the writes from the last of the old events on.
        write += 16 * (write > 4)
        with Hive("postgres") as hive:
            run = load(hive, "v1-outbox.json")
            armed = getattr(hive.faults, fault)(write)
            with suppress(HivedMemoryError):
                go_on(hive.grant(run))
            hive.faults.clear()
            armed.release()
            go_on(hive.grant(run, attempt=3))
            wake_the_old_shipper(hive, run)

            assert stored_payloads(hive, run) == list(range(1, 60))
            with RunMemory(hive.grant(run, attempt=3)) as memory:
                assert [e.payload for e in memory.transcript.read()] == list(range(1, 60))
                assert memory.checkpoints.load(1).state == {"turn": 1}
            heads = [value for key, value in stored_keys(hive, run).items() if "/head/" in key]
            assert [head[:4] for head in heads] == [b"HVJ\x02"]  # Which format 1 refuses.
        if not armed.struck.is_set():
            assert write > 20
            return
