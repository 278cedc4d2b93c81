"""The memory that export and restore take, for 100,000 events and an artifact of 1 GiB."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import COMMAND, prose, report
from hived_memory import Event, RunMemory, local

# Linux counts a forked child's peak from its parent's, so a small process starts the command.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def fill(folder: Path) -> None:
    with (folder / "large").open("wb") as file:
        file.writelines(random.randbytes(2**20) for _ in range(1024))
    with RunMemory(local(folder / "from.db", run="large")) as memory:
        memory.resume()
        for step in range(1000):
            memory.commit(step, [Event("e", {"text": prose(step + n, 400)}) for n in range(100)])
        memory.artifacts.put("large", folder / "large")
    (folder / "large").unlink()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name))
        for file, *words in (("from.db", "export", "large", "run"), ("to.db", "restore", "run")):
            command = [COMMAND[0], "-c", _PEAK, *COMMAND, "run", *words]
            settings = os.environ | {"HIVED_MEMORY_ENDPOINT": f"sqlite:///{file}"}
            started = time.perf_counter()
            peak = int(subprocess.check_output(command, cwd=name, env=settings))
            what = f"run {words[0]}, in {time.perf_counter() - started:.1f} s: peak memory"
            report(what, peak, 150e6, at_most=1, unit="MB")
