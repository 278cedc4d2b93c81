"""A quiet Run beside one that floods the guard, and a thousand readers that wait."""

import asyncio
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import COMMAND, Interface, prose, report
from hived_memory import AsyncRunMemory, Event, Issuer, RateLimitedError, Run, RunMemory
from hived_memory.testing.hive import mindd_config
from hived_memory.tokens import SigningKey

WAITERS = 1000
FLOOD_THREADS = 48


class Guard(NamedTuple):
    interface: Interface
    pid: int

    def total(self, file: str, measure: Callable[[str], float]) -> float:
        """Over all of its workers."""
        tasks = Path(f"/proc/{self.pid}/task/{self.pid}")
        pids = [self.pid, *(tasks / "children").read_text().split()]
        return sum(measure(Path(f"/proc/{pid}/{file}").read_text()) for pid in pids)

    def peak_bytes(self) -> float:
        return self.total("status", lambda text: int(text.split("VmHWM:")[1].split()[0]) * 1024)

    def cpu_seconds(self) -> float:
        ticks = self.total("stat", lambda text: sum(map(int, text.split(")")[1].split()[11:13])))
        return ticks / os.sysconf("SC_CLK_TCK")


@contextmanager
def guard() -> Iterator[Guard]:
    """A guard with two workers, on TCP, in front of `stub --as-mindd`."""
    keeper_key, guard_key = SigningKey.generate(), SigningKey.generate()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "guard.key").write_text(guard_key.secret_hex)

        def serve(key: SigningKey, *command: str, **sections: Any) -> tuple[str, int]:
            with socket.create_server(("127.0.0.1", 0)) as free:
                address = f"127.0.0.1:{free.getsockname()[1]}"
            sections["server"] = {"grpc": {"tcp": address}}
            sections["auth"] = {"paseto": {"public_key_hex": key.public_hex}}
            (folder / command[0]).write_text(json.dumps(sections))
            with (log := folder / f"{command[0]}.log").open("w") as file:
                arguments = [*COMMAND, *command, "--config", command[0]]
                process = subprocess.Popen(arguments, cwd=folder, stdout=file, stderr=file)
            stack.enter_context(process)
            stack.callback(process.kill)
            while '"serving"' not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            return address, process.pid

        storage = mindd_config("postgres")
        mindd, _ = serve(guard_key, "stub", "--as-mindd", "--data", "mindd.db", **storage)
        upstream = {"endpoint": mindd, "signing_key_file": "guard.key"}
        address, pid = serve(keeper_key, "guard", "--workers", "2", upstream=upstream)
        yield Guard(Interface("guard", address, keeper_key), pid)


def flood(endpoint: str, secret: str, size: int) -> None:
    """One Run, on several connections, with no pause, until its input closes."""
    grant = Interface("", endpoint, SigningKey.parse(secret)).grant()
    handles, value = [RunMemory(grant) for _ in range(4)], random.randbytes(size)

    def work(number: int) -> None:
        memory, key = handles[number % 4], f"k{number % 6}"
        calls = (
            lambda: memory.kv.put(key, value),
            lambda: memory.kv.get(key),
            lambda: memory.kv.get_many(["k0", "k1"]),
            lambda: memory.log("l").append(Event("e", value[: size // 3])),
            lambda: memory.log("l").read(last=3),
            lambda: memory.artifacts.put(key, value),
        )
        while True:
            with suppress(RateLimitedError):
                random.choice(calls)()

    for number in range(FLOOD_THREADS):
        threading.Thread(target=work, args=(number,), daemon=True).start()
    print(flush=True)
    sys.stdin.read()
    os._exit(0)


def beside_a_flood(running: Guard) -> None:
    interface = running.interface

    def median_commit(memory: RunMemory, seconds: float) -> float:
        times: list[float] = []
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            started = time.perf_counter()
            memory.commit({"notes": prose(len(times), 2000)}, [Event("step")])
            times.append(time.perf_counter() - started)
            time.sleep(0.02)
        return statistics.median(times)

    with RunMemory(interface.grant()) as memory:
        memory.resume()
        for what, size in (("3 MB", 3_000_000), ("300 bytes", 300)):
            idle = median_commit(memory, 2)
            arguments = [interface.endpoint, interface.key.secret_hex, str(size)]
            with subprocess.Popen(
                [sys.executable, "-m", __name__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            ) as flooder:
                assert flooder.stdout
                flooder.stdout.readline()
                time.sleep(2)
                flooded = median_commit(memory, 6)
            report(f"a commit in a flood of {what}, against idle", flooded, idle, at_most=3)
    report("the guard's peak memory, against 300", running.peak_bytes(), 3e8, at_most=1, unit="MB")


async def idle_waiters(running: Guard) -> None:
    """Half read their mailboxes, and half follow their transcripts. Each is a Run."""
    endpoint, secret = running.interface.endpoint, running.interface.key.secret_hex
    issuer = Issuer(endpoint=endpoint, signing_key=secret)
    runs = [Run("bench", "agent", f"waiter-{number}", session="chat") for number in range(WAITERS)]
    handles = [AsyncRunMemory(issuer.grant(run, shared={"session": "write"})) for run in runs]

    async def follow(memory: AsyncRunMemory) -> None:
        async with aclosing(memory.transcript.follow()) as entries:
            await anext(entries)

    waits: list[asyncio.Task[Any]] = []
    for number, memory in enumerate(handles):
        await memory.resume()
        mail = memory.shared("session").mailbox
        waits.append(asyncio.create_task(follow(memory) if number % 2 else mail.read(wait=600)))
    await asyncio.sleep(10)
    before, seconds = running.cpu_seconds(), 45  # In which each hold runs out, and is renewed.
    await asyncio.sleep(seconds)
    busy = (running.cpu_seconds() - before) / seconds
    report(f"{WAITERS:,} idle waiters: the guard's CPU, in a second", busy, 1, at_most=0.1)

    delays, sender = [], handles[-1].shared("session").mailbox
    for number in range(20):  # Each handle's connection goes to either worker.
        async with AsyncRunMemory(issuer.grant(runs[number])) as writer:
            await writer.resume()
            await asyncio.sleep(random.uniform(0.1, 0.35))
            if number % 2:
                await writer.commit({}, [Event("news")])
            else:
                await sender.send(runs[number].uid, "news")
            started = time.perf_counter()
            await waits[number]
            delays.append(time.perf_counter() - started)
    report("the slowest news of 20, against half a second", max(delays), 0.5, at_most=1)
    for wait in waits:
        wait.cancel()
    await asyncio.gather(*waits, *(memory.close() for memory in handles), return_exceptions=True)


def main() -> None:
    with guard() as running:
        beside_a_flood(running)
    with guard() as running:
        asyncio.run(idle_waiters(running))


if __name__ == "__main__":
    flood(sys.argv[1], sys.argv[2], int(sys.argv[3]))
