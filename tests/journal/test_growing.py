"""States that grow by appends, and a journal whose history is replaced."""

import msgspec
import pytest

from hived_memory import Event, RunMemory
from hived_memory.clients.runtime import iterate_blocking, run_blocking
from hived_memory.drone.appending import Appender
from hived_memory.drone.bridge import bridge_to, open_journal
from hived_memory.errors import ConflictError, HivedMemoryError
from tests.support import prose, stored_keys

pack = msgspec.msgpack.encode


@pytest.fixture
def run(hive):
    return hive.run()


@pytest.fixture
def memory(hive, run):
    with RunMemory(hive.grant(run), retry_for=0) as memory:
        yield memory


@pytest.fixture
def appender(memory):
    appender = Appender(open_journal(bridge_to(memory).core, "list"))
    run_blocking(appender.take(is_known=False))
    return appender


def append(appender, item, restart=False):
    run_blocking(appender.append(pack(item), [], restart=restart)())


def test_any_reader_sees_each_step_as_a_list(memory, appender):
    texts = [prose(n, 20_000) for n in range(30)]
    for n, text in enumerate(texts):
        append(appender, text, restart=n in (0, 25))
    journal = memory.journal("list")
    assert journal.checkpoints.load(25).state == texts[:25]
    assert len(list(iterate_blocking(appender.earlier(30)))) == 2
    assert journal.resume().state == texts[25:]


def test_nothing_is_appended_after_a_write_that_failed(hive, memory, appender):
    append(appender, "a", restart=True)
    with hive.outage(), pytest.raises(HivedMemoryError):
        append(appender, "lost")
    with pytest.raises(HivedMemoryError):
        append(appender, "b")
    assert appender.tenure.found.head.step == 1


def test_a_replacement_has_only_its_own_state_and_events(hive, run, memory, appender):
    append(appender, "old secret", restart=True)
    run_blocking(appender.replace(pack("new"), [Event("kept")]))
    journal = memory.journal("list")
    assert journal.resume().state == ["new"]
    assert [entry.type for entry in journal.transcript.read()] == ["kept"]
    assert b"secret" not in b"".join(stored_keys(hive, run).values())


def test_a_replacement_loses_to_a_writer_that_came_between(hive, run, appender):
    append(appender, "a", restart=True)
    with RunMemory(hive.grant(run)) as other:
        (journal := other.journal("list")).resume()
        with pytest.raises(ConflictError):
            run_blocking(appender.replace(pack("new"), []))
        assert journal.checkpoints.load().state == ["a"]
