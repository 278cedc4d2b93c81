"""`local()`, and `sqlite:///` as an endpoint."""

import asyncio
import json
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from traceback import walk_stack

import pytest
from click.testing import CliRunner

from hived_memory import (
    AsyncRunMemory,
    ConfigError,
    Event,
    Grant,
    InvalidInputError,
    Issuer,
    Operator,
    PermissionDeniedError,
    Run,
    RunMemory,
    StaleAttemptError,
    TokenError,
    local,
)
from hived_memory.cli import main
from hived_memory.testing import Hive
from tests.support import wait_until


def test_each_call_is_the_next_attempt_and_takes_the_run_over(path, open_memory):
    first = open_memory(local(path, run="nightly"))
    first.resume()
    first.commit({"done": 1})
    second = open_memory(local(path, run="nightly"))
    assert (second.run.attempt, second.resume().state) == (2, {"done": 1})
    with pytest.raises(StaleAttemptError, match=r"Each local\(\) starts a new attempt"):
        first.commit({"done": 2})
    assert local(path, run="other").run.attempt == 1
    assert local(path, run="nightly", colony="acme").run.attempt == 1


def test_racing_starts_on_a_new_file_get_attempts_of_their_own(path):
    with ThreadPoolExecutor(8) as pool:
        grants = pool.map(lambda _: local(path, run="r"), range(24))
    assert sorted(grant.run.attempt for grant in grants) == list(range(1, 25))


def test_it_goes_on_from_an_issuers_attempt(path):
    with RunMemory(Issuer(endpoint=f"sqlite:///{path}").grant(Run("local", "a", "r", 7))) as memory:
        memory.resume()
    assert local(path, run="r").run.attempt == 8


def test_reading_starts_no_attempt_and_makes_no_file(path, open_memory):
    with pytest.raises(ConfigError, match="there is no data file"):
        local(path, run="r", access="read")
    with pytest.raises(ConfigError, match="there is no data file"):
        Operator(Issuer(endpoint=f"sqlite:///{path}")).runs("local")
    assert not path.exists()
    open_memory(local(path, run="r")).kv.put("k", b"v")
    reader = open_memory(local(path, run="r", access="read"))
    assert (reader.run.attempt, reader.kv.get("k").value) == (1, b"v")
    with pytest.raises(PermissionDeniedError):
        reader.kv.put("k", b"w")
    assert local(path, run="r").run.attempt == 2


@pytest.mark.parametrize(
    "bad", [{"run": ""}, {"colony": "a b"}, {"blocks": "kv"}, {"shared": {"session": "write"}}]
)
def test_bad_arguments_make_no_file(path, bad):
    with pytest.raises(InvalidInputError):
        local(path, **{"run": "r"} | bad)
    assert not path.exists()


def test_no_server_takes_its_token(path):
    with Hive() as hive, pytest.raises(TokenError, match="bad signature"):
        RunMemory(Grant(hive.endpoint, local(path, run="r").token)).kv.get("k")


def test_commands_need_no_key(path):
    def command(*words, exit_code=0):
        result = CliRunner().invoke(main, [*words, "--endpoint", f"sqlite:///{path}"])
        assert result.exit_code == exit_code, result.output
        return result.stdout

    assert "there is no data file" in command("doctor", exit_code=1)
    bootstrap = command("grant", "--colony=acme", "--agent=a", "--uid=r", "--namespaces=other")
    with RunMemory.from_bootstrap(bootstrap) as memory:
        memory.resume()
        memory.commit({"done": 1})
    listed = json.loads(command("run", "list", "-c", "acme", "--json", "--namespaces=other"))
    assert [(run["uid"], run["step"]) for run in listed] == [("r", 1)]
    assert "No problems" in command("doctor", "--strict")


def test_asyncio_never_touches_the_file_on_its_loop(path, monkeypatch):
    threads, connect = set(), sqlite3.connect

    class Watched(sqlite3.Connection):
        def close(self):
            threads.add(threading.get_ident())
            super().close()

    def watched(*arguments, **options):
        threads.add(threading.get_ident())
        connection = connect(*arguments, **options, factory=Watched)
        connection.set_trace_callback(lambda _: threads.add(threading.get_ident()))
        return connection

    async def work():
        async with AsyncRunMemory(grant) as memory:
            await memory.resume()
            await memory.commit({"done": 1})
            await memory.artifacts.put("a", b"bytes")
            return await memory.artifacts.get("a")

    grant = local(path, run="r")
    monkeypatch.setattr(sqlite3, "connect", watched)
    assert asyncio.run(work()) == b"bytes"
    assert threads and threading.get_ident() not in threads


def test_cancelled_waits_and_uploads_leave_no_thread_and_no_blob(path):
    async def work():
        async with AsyncRunMemory(grant := local(path, run="r")) as memory:
            with RunMemory(grant) as holder, holder.lease("plan", ttl=600):
                wait = asyncio.create_task(memory.lease("plan", wait=600).__aenter__())
                await asyncio.to_thread(wait_until, threads)
                wait.cancel()
                put = memory.artifacts.put(
                    "a", bytes(20_000_000), progress=lambda *_: blobs() and upload.cancel()
                )
                upload = asyncio.create_task(put)
                await asyncio.wait([wait, upload])
            assert wait.cancelled() and upload.cancelled()
            return await memory.artifacts.list()

    def threads():
        pool = [each for each in threading.enumerate() if "hived-memory-file" in each.name]
        frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
        return pool + [each for each in frames if "embedded/transport" in each.f_code.co_filename]

    def blobs():
        return list(path.parent.glob("*-artifacts/*"))

    wait_until(lambda: not threads())
    assert asyncio.run(work()) == []
    wait_until(lambda: not threads())
    assert not blobs()


def test_a_write_waits_for_another_programs_transaction(path, open_memory):
    memory = open_memory(local(path, run="r"))
    with closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (release := threading.Timer(0.05, other.rollback)).start()
        memory.kv.put("k", b"v")
        release.join()
    assert memory.kv.get("k").value == b"v"


def test_the_first_commit_imports_no_server(child):
    process = child("""
        with RunMemory(local(path, run="r")) as memory:
            memory.resume()
            memory.commit({"done": 1})
        print(*sys.modules)
    """)
    imported = set(process.stdout.read().split())
    assert "sqlite3" in imported
    assert not imported & {"grpc", "pyseto", "cryptography", "pydantic", "yaml", "httpx"}
    assert "asyncio" not in imported


def test_many_calls_at_once_do_not_take_a_thread_each(path):
    async def most_threads():
        async def put(key):
            await memory.kv.put(key, 1)
            return sum(each.name.startswith("hived-memory-file") for each in threading.enumerate())

        async with AsyncRunMemory(local(path, run="r")) as memory:
            return max(await asyncio.gather(*map(put, map(str, range(600)))))

    assert asyncio.run(most_threads()) < 100


def test_an_operator_reads_a_log_by_the_hash_that_is_listed_for_its_long_name(path):
    name = "調査" * 10
    with RunMemory(local(path, run="r")) as memory:
        memory.log(name).append(Event("noted"))
    with Operator(Issuer(endpoint=f"sqlite:///{path}")).open("local", "r") as stored:
        (listed,) = stored.log_names()
        assert stored.log(listed).read() == stored.log(name).read() != []
