"""Paths, permissions, flushes, and disks that refuse."""

import errno
import os
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hived_memory import (
    ConfigError,
    Event,
    Issuer,
    Operator,
    RunMemory,
    UnavailableError,
    local,
)
from hived_memory.server.stub import blobs, disk
from tests.support import wait_until

GOLDEN = Path(__file__).parents[1] / "server" / "stub" / "golden"


@pytest.mark.parametrize(
    "name", ["my café.db", "a?mode=ro", "a#b", "100%25.db", "~x.db", "file:a@b.db", "~/home.db"]
)
def test_a_path_is_taken_literally_and_outlasts_a_chdir(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    grant, issuer = local(name, run="r"), Issuer(endpoint=f"sqlite:///{name}")
    monkeypatch.chdir("/")
    with RunMemory(grant) as memory:
        memory.resume()
        memory.commit("kept")
    assert Operator(issuer).state("local", "r").state == "kept"
    assert [file.name for file in tmp_path.iterdir()] == [name.removeprefix("~/")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone/agent.db", "its folder does not exist"),
        (".", "it is a folder"),
        (":memory:", "no file to keep memory in"),
        ("agent.db ", "ends in a space"),
    ],
)
def test_a_path_that_cannot_work_says_why(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        local(name, run="r")
    assert not list(tmp_path.iterdir())


def test_an_endpoint_with_two_slashes_shows_the_right_form():
    with pytest.raises(ConfigError, match=r"sqlite:///agent\.db"):
        Issuer(endpoint="sqlite://agent.db")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE theirs (x)", "not a hived-memory data file"),
        ("PRAGMA application_id = 1751742029; PRAGMA user_version = 99", "upgrade hived-memory"),
    ],
)
def test_a_foreign_or_newer_file_is_left_alone(path, script, message):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=message) as refusal:
        local(path, run="r")
    assert (refusal.value.path, path.read_bytes()) == (str(path), before)


@pytest.mark.parametrize(("version", "attempt"), [(1, 1), (2, 8)])
def test_the_golden_samples_open(path, version, attempt):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((GOLDEN / f"format-{version}.sql").read_text())
    assert local(path, run="r", colony="acme").run.attempt == attempt


def test_deleting_the_file_starts_afresh_even_beside_an_open_handle(path):
    with RunMemory(local(path, run="r"), retry_for=0) as forgotten:
        forgotten.kv.put("k", b"old")
        path.unlink()
        with RunMemory(local(path, run="r")) as memory:
            assert memory.kv.put("k", b"new") == 1
            with pytest.raises(UnavailableError, match="deleted while in use"):
                forgotten.kv.put("k", b"older")
            forgotten.close()
            assert memory.kv.put("k", b"newer") == 2
    with RunMemory(local(path, run="r")) as memory:
        assert memory.kv.get("k").value == b"newer"


def test_every_file_is_private(path):
    path.touch(0o644)
    with RunMemory(local(path, run="r")) as memory:
        memory.artifacts.put("a", b"bytes")
        modes = [file.stat().st_mode & 0o777 for file in sorted(path.parent.rglob("*"))]
    assert modes == [0o600, 0o700, 0o600, 0o600, 0o600]


def test_a_read_only_folder_or_file_is_named_as_such(child):
    with tempfile.TemporaryDirectory() as folder:
        process = child(
            """
            os.chdir(sys.argv[2])
            local("kept.db", run="r")
            os.chmod("kept.db", 0o444)
            for name, mode in (("new.db", 0o555), ("kept.db", 0o777)):
                os.chmod(".", mode)
                if (is_root := os.getuid() == 0):  # Who may write anywhere.
                    os.setresuid(65534, 65534, 0)
                try:
                    local(name, run="r")
                except ConfigError as error:
                    print(error)
                if is_root:
                    os.setresuid(0, 0, 0)
            """,
            folder,
        )
        assert process.stdout.read().count("read-only to this user") == 2


def test_a_full_disk_loses_nothing_and_the_handle_goes_on(path, child):
    process = child("""
        from resource import RLIMIT_FSIZE, getrlimit, setrlimit

        with RunMemory(local(path, run="r"), retry_for=0) as memory:
            memory.resume()
            memory.artifacts.put("a", b"good")
            unlimited, step = getrlimit(RLIMIT_FSIZE), 0
            setrlimit(RLIMIT_FSIZE, (400_000, unlimited[1]))
            try:
                while True:
                    memory.commit([step + 1, os.urandom(5000)], [Event("step", step + 1)])
                    step += 1
            except UnavailableError as error:
                print(error)
            try:
                memory.artifacts.put("a", bytes(500_000))
            except UnavailableError as error:
                print(error)
            setrlimit(RLIMIT_FSIZE, unlimited)
            assert memory.resume().state[0] == step
            memory.commit([step + 1], [Event("step", step + 1)])
    """)
    assert process.stdout.read().count(f"{path}: the disk is full") == 2
    assert process.wait() == 0
    with RunMemory(local(path, run="r")) as memory:
        (step,) = memory.resume().state
        assert [entry.payload for entry in memory.transcript.read()] == list(range(1, step + 1))
        assert memory.artifacts.get("a") == b"good"
    assert len(list(path.parent.glob("*-artifacts/*"))) == 1


@pytest.fixture
def flushes(monkeypatch):
    """The inode of each file that is flushed."""
    flushed = []
    for module in (disk, blobs):
        monkeypatch.setattr(module, "sync", lambda fd: flushed.append(os.fstat(fd).st_ino))
    return flushed


def test_each_write_is_flushed_once_and_shipping_never(path, flushes):
    def flushed_by(write, *arguments):
        flushes.clear()
        write(*arguments)
        names = {file.stat().st_ino: file.name for file in (path.parent, *path.parent.rglob("*"))}
        return [names[inode].removeprefix(path.name) for inode in flushes]

    def steps():
        for step in range(40):
            memory.commit(os.urandom(3000), [Event("step", step)])
        memory.flush()

    with RunMemory(local(path, run="r")) as memory:
        memory.resume()
        assert flushed_by(steps) == ["-wal"] * 41  # `flush` records that the outbox is empty.
        assert flushed_by(memory.kv.put, "journal/x/segment/1", b"v") == ["-wal"]
        memory.log("notes").append(Event("first"))  # That notes the log's name too.
        assert flushed_by(memory.log("notes").append, Event("note")) == ["-wal"]
        assert flushed_by(memory.kv.get, "k") == []
        parent, blob, *rest = flushed_by(memory.artifacts.put, "a", b"bytes")
        assert (parent, rest) == (path.parent.name, ["-artifacts", "-wal"])
        assert Path(f"{path}-artifacts", blob).exists()


def test_one_flush_serves_all_the_writes_that_wait(path, monkeypatch):
    grants = [local(path, run=f"r{n}") for n in range(8)]
    flushes, disk_is_done = [], threading.Event()

    def put(grant):
        with RunMemory(grant) as memory:
            memory.kv.put("k", b"v")

    for grant in grants:  # A Run's first write makes its fence too.
        with RunMemory(grant) as memory:
            memory.kv.delete("k")

    with RunMemory(grants[0]) as keeps_it_open, closing(sqlite3.connect(path)) as reader:
        keeps_it_open.kv.get("k")
        monkeypatch.setattr(disk, "sync", lambda fd: flushes.append(disk_is_done.wait(30)))
        with ThreadPoolExecutor(8) as pool:
            puts = [pool.submit(put, grant) for grant in grants]
            written = "SELECT count(*) FROM kv WHERE key LIKE 'run/%'"
            wait_until(lambda: reader.execute(written).fetchone() == (8,))
            assert not any(each.done() for each in puts)
            disk_is_done.set()
    assert [each.result() for each in puts] and len(flushes) <= 3


def test_a_write_that_the_disk_did_not_take_never_passes_for_stored(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    with RunMemory(local(path, run="r"), retry_for=0.05) as memory:
        memory.resume()
        with monkeypatch.context() as patch:
            patch.setattr(disk, "sync", fail)
            with pytest.raises(UnavailableError, match="did not take a write"):
                memory.commit(1)
        with pytest.raises(UnavailableError, match="open it again"):
            memory.kv.put("k", b"v")
    with RunMemory(local(path, run="r")) as memory:
        memory.kv.put("k", b"v")


def test_what_is_erased_cannot_be_read_out_of_the_file(path):
    def left(*words):
        stored = b"".join(each.read_bytes() for each in path.parent.glob("agent.db*"))
        return [word for word in words if word.encode() in stored]

    with RunMemory(local(path, run="r")) as memory:
        memory.resume()
        for step in range(5):
            memory.commit(f"qqstate{step}" * 2000)
        memory.knowledge.add("zzkept")
        memory.knowledge.delete(memory.knowledge.add("xxgone"))
    assert left("qqstate", "zzkept", "xxgone") == ["qqstate", "zzkept"]
    Operator(Issuer(endpoint=f"sqlite:///{path}")).purge("local", "r")
    assert left("qqstate", "zzkept") == []


def test_retention_does_not_make_a_mistyped_file(path):
    with pytest.raises(ConfigError, match="there is no data file"):
        Operator(Issuer(endpoint=f"sqlite:///{path}")).retain("local", since=datetime.now(UTC))
