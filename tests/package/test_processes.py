"""What only a process of its own can show: imports, forks, exits and memory."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from hived_memory.testing import Hive

PRELUDE = """
import asyncio, os, sys
from hived_memory import AsyncRunMemory, Event, RunMemory, UsageError
BOOTSTRAP = os.environ["BOOTSTRAP"]
"""


def start(bootstrap, program, before=""):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(before) + PRELUDE + textwrap.dedent(program)],
        env={**os.environ, "BOOTSTRAP": json.dumps(bootstrap)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output(bootstrap, program, before=""):
    with start(bootstrap, program, before) as child:
        printed = child.communicate(timeout=100)[0]
    assert child.returncode == 0
    return printed.strip()


def test_a_drone_imports_none_of_the_keepers_dependencies(hive):
    program = """
        with RunMemory.from_bootstrap(BOOTSTRAP) as memory:
            memory.resume()
            memory.commit({"a": 1}, [Event("e")])
        print(*sys.modules)
    """
    unwanted = ("pyseto", "cryptography", "pydantic", "httpx", "sqlite3", "click", "rich", "yaml")
    ours = ("hived_memory.server", "hived_memory.keeper", "hived_memory.tokens")
    loaded = output(hive.bootstrap(), program).split()
    assert [name for name in loaded if name.startswith(unwanted + ours)] == []


OTHER_SDK = """
    from google.protobuf import descriptor_pb2, descriptor_pool
    file = descriptor_pb2.FileDescriptorProto(name="mindd/kv/v1/kv.proto", package="mindd.kv.v1")
    file.message_type.add(name="GetRequest")
    descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
"""


def test_another_copy_of_mindds_messages_in_either_order(hive):
    use = """
    with RunMemory.from_bootstrap(BOOTSTRAP) as memory:
        print(memory.kv.put("k", b"v", ttl=60))
    """
    assert output(hive.bootstrap(), use, before=OTHER_SDK) == "1"
    assert output(hive.bootstrap(), OTHER_SDK + use) == "1"


def test_after_a_fork_the_child_is_told_why_and_the_parent_goes_on(hive):
    program = """
        memory = RunMemory.from_bootstrap(BOOTSTRAP)
        memory.resume()
        if os.fork() == 0:
            for call in (lambda: memory.commit(1), RunMemory.from_bootstrap(BOOTSTRAP).resume):
                try:
                    call()
                except UsageError as error:
                    print("spawn" in str(error), flush=True)
            memory.close()
            os._exit(0)
        os.wait()
        print(memory.commit(1)[-2:])
    """
    assert output(hive.bootstrap(), program).split() == ["True", "True", ".1"]


LEFT_OPEN = """
    memory = RunMemory.from_bootstrap(BOOTSTRAP, retry_for=3600)
    memory.resume()
    memory.artifacts.put("a", bytes(20_000_000))
    stream = memory.artifacts.open("a")
    memory.lease("plan", ttl=30).acquire()
    memory.commit(1, [Event("e")])
    print(flush=True)
    sys.stdin.readline()
"""
LEFT_OPEN_ON_A_LOOP = """
    async def main():
        memory = AsyncRunMemory.from_bootstrap(BOOTSTRAP, retry_for=3600)
        await memory.resume()
        await memory.lease("plan", ttl=30).acquire()
        await memory.commit(1, [Event("e")])
        print(flush=True)
        await asyncio.to_thread(sys.stdin.readline)
    asyncio.run(main())
"""


@pytest.mark.parametrize(
    "program", [LEFT_OPEN, LEFT_OPEN + "    memory.close()", LEFT_OPEN_ON_A_LOOP], ids=range(3)
)
def test_a_process_exits_although_the_server_is_dead(hive, program):
    hive.faults.pause(1, op="episodic.append")
    with start(hive.bootstrap(), program) as child:
        child.stdout.readline()
        with hive.outage():
            child.communicate("\n", timeout=60)
    assert child.returncode == 0


@pytest.mark.parametrize("http", [False, True], ids=["grpc", "http"])
def test_an_artifact_larger_than_the_memory_it_may_take(tmp_path, http):
    size = 100 * 2**20
    with (tmp_path / "big").open("wb") as file:
        file.truncate(size)
    program = f"""
        import pathlib, re
        status = pathlib.Path("/proc/self/status")
        with RunMemory.from_bootstrap(BOOTSTRAP) as memory:
            for source in b"small", pathlib.Path({str(tmp_path / "big")!r}):
                memory.artifacts.put("a", source)
                with memory.artifacts.open("a") as file:
                    print(sum(map(len, iter(lambda: file.read(2**20), b""))))
                print(re.search(r"VmHWM:\\s+(\\d+)", status.read_text())[1])
    """
    with Hive(http=http) as hive:
        _, usual_kb, read, peak_kb = map(int, output(hive.bootstrap(), program).split())
    assert read == size
    assert peak_kb - usual_kb < 75_000
