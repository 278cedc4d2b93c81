"""Uploads with our digest, against plain ones; and the memory that 1 GiB takes."""

import asyncio
import random
import re
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.harness import Interface, race, report, servers
from hived_memory import Grant


async def timed(interface: Interface, mebibytes: int) -> list[float]:
    """Ours; the baseline with the best size of chunk; and with the size that mindD's SDK uses."""
    data, rounds = memoryview(random.randbytes(mebibytes * 2**20)), 30 if mebibytes == 1 else 3

    def plain(size: int) -> object:
        return baseline.upload(bytes(data[at : at + size]) for at in range(0, len(data), size))

    async with interface.open() as (memory, baseline):
        ours, *theirs = await race(
            rounds,
            partial(memory.artifacts.put, "a", data.obj),
            *(partial(plain, kibibytes * 1024) for kibibytes in (64, 256, 512, 1024)),
        )
    return [ours, min(theirs), theirs[0]]


CHILD = """
import pathlib, sys
from hived_memory import Grant, RunMemory
with RunMemory(Grant(*sys.stdin.read().split())) as memory:
    memory.artifacts.put("big", pathlib.Path(sys.argv[1]))
    with memory.artifacts.open("big") as file:
        assert sum(map(len, iter(lambda: file.read(2**20), b""))) == 2**30
print(pathlib.Path("/proc/self/status").read_text())
"""


def peak_memory(grant: Grant) -> None:
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(2**30)
        status = subprocess.check_output(
            [sys.executable, "-c", CHILD, file.name],
            input=f"{grant.endpoint} {grant.token}",
            text=True,
        )
    peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024
    report("peak memory for 1 GiB up and down, against 150 MB", peak, 150e6, at_most=1, unit="MB")


def main() -> None:
    with servers() as running:
        for interface in running.all:
            for mebibytes in (1, 64):
                ours, best, usual = asyncio.run(timed(interface, mebibytes))
                what = f"{interface.name}: upload of {mebibytes} MiB, against"
                report(f"{what} the best chunks", ours, best, at_least=1)
                report(f"{what} 64 KiB chunks", ours, usual, at_least=1.5)
        if sys.platform == "linux":
            peak_memory(running.interfaces[0].grant())
