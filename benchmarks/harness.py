"""The servers that benchmarks run against, the ways to reach them, and the reporting."""

import asyncio
import json
import logging
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from benchmarks.baseline import Baseline
from benchmarks.baseline import done as done
from hived_memory import AsyncRunMemory, Grant, IsolationError, Issuer, Run, RunMemory
from hived_memory.testing.hive import mindd_config
from hived_memory.tokens import SigningKey
from hived_memory.types import Isolation

COMMAND = [sys.executable, "-m", "hived_memory"]
_latest_runs: dict[str, Run] = {}
_PROSE = "\n".join(topics[name] for name in sorted(topics))


def prose(index: int, size: int) -> str:
    """A passage of Python's language reference."""
    if size > 100_000:
        return "".join(prose(index + n, 50_000) for n in range(size // 50_000))
    start = index * 7919 % (len(_PROSE) - size)
    return _PROSE[start : start + size]


def message(index: int, size: int) -> dict[str, Any]:
    return {"id": index, "role": ("user", "assistant")[index % 2], "content": prose(index, size)}


@dataclass(frozen=True)
class Interface:
    """One way that users reach a server."""

    name: str
    endpoint: str
    key: SigningKey
    is_async: bool = False
    isolation: Isolation = "run"

    def grant(self, run: Run | None = None) -> Grant:
        issuer = Issuer(
            endpoint=self.endpoint, signing_key=self.key.secret_hex, isolation=self.isolation
        )
        return issuer.grant(run or Run("bench", "agent", str(uuid.uuid4())))

    @asynccontextmanager
    async def open(self, run: Run | None = None) -> AsyncIterator[tuple[Any, Baseline]]:
        """Our handle and the baseline client, with one grant."""
        grant = self.grant(run)
        if _latest_runs.get(self.endpoint) != grant.run and not self.endpoint.startswith("sqlite"):
            # For a second after another Run's call, a server holds this one to its fair share.
            await asyncio.sleep(1.1)
        _latest_runs[self.endpoint] = grant.run
        memory = (AsyncRunMemory if self.is_async else RunMemory)(grant)
        baseline = Baseline.connect(grant, is_async=self.is_async)
        try:
            yield memory, baseline
        finally:
            await done(memory.close())
            await done(baseline.close())


@dataclass(frozen=True)
class Servers:
    interfaces: tuple[Interface, ...]
    """Blocking gRPC, asyncio gRPC and HTTP to the stub, and blocking gRPC through the guard."""
    unguarded: Interface
    """Straight to the server behind the guard."""
    embedded: Interface
    """A blocking handle on a file. Its baseline is sqlite3."""

    @property
    def all(self) -> tuple[Interface, ...]:
        return *self.interfaces, self.embedded


@contextmanager
def servers() -> Iterator[Servers]:
    """The stub, and a guard in front of `stub --as-mindd`: three processes, on data files."""
    logging.getLogger("hived_memory").setLevel(logging.ERROR)  # Not the isolation warning.
    keeper_key, guard_key = SigningKey.generate(), SigningKey.generate()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "guard.key").write_text(guard_key.secret_hex)
        with socket.create_server(("127.0.0.1", 0)) as free:
            http = f"127.0.0.1:{free.getsockname()[1]}"

        def serve(name: str, key: SigningKey, *command: str, **sections: Any) -> str:
            listeners = {"grpc": {"tcp": "127.0.0.1:0", "uds": f"{folder / name}.sock"}}
            config = {
                "server": listeners | ({"http": {"addr": http}} if name == "stub" else {}),
                "auth": {"paseto": {"public_key_hex": key.public_hex}},
            }
            (folder / name).write_text(json.dumps(config | sections))
            process = subprocess.Popen(
                [*COMMAND, *command, "--config", name],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return f"unix:{folder / name}.sock"

        stub = serve("stub", keeper_key, "stub", "--data", "stub.db")
        storage = mindd_config("postgres")
        mindd = serve("mindd", guard_key, "stub", "--as-mindd", "--data", "mindd.db", **storage)
        unguarded = Interface("unguarded", mindd, guard_key, isolation="colony")
        with (
            RunMemory(Interface("", mindd, guard_key).grant()) as waiting,
            suppress(IsolationError),
        ):
            waiting.kv.get("until it listens")
        upstream = {"endpoint": mindd, "signing_key_file": str(folder / "guard.key")}
        interfaces = (
            Interface("sync", stub, keeper_key),
            Interface("asyncio", stub, keeper_key, is_async=True),
            Interface("http", f"http://{http}", keeper_key),
            Interface("guard", serve("guard", keeper_key, "guard", upstream=upstream), keeper_key),
        )
        for interface in interfaces:
            with RunMemory(interface.grant()) as waiting:
                waiting.kv.get("until it listens")
        embedded = Interface("embedded", f"sqlite:///{folder / 'agent.db'}", keeper_key)
        yield Servers(interfaces, unguarded, embedded)


def on_each_interface(benchmark: Callable[[Interface], Coroutine[Any, Any, None]]) -> None:
    with servers() as running:
        for interface in running.all:
            asyncio.run(benchmark(interface))


async def race(rounds: int, *contenders: Callable[[], Any]) -> list[float]:
    """The median seconds of each. They take turns, so that a noisy spell hits them all alike."""
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, times in zip(contenders, samples, strict=True):
            started = time.perf_counter()
            await done(contender())
            times.append(time.perf_counter() - started)
    return [statistics.median(times[1:]) for times in samples]


def report(
    what: str,
    ours: float,
    theirs: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    unit: str = "ms",
) -> None:
    """Prints theirs over ours, so above 1 we are ahead. `at_most` is a target for the inverse."""
    scale, ratio = {"ms": 1e3, "MB": 1e-6}[unit], theirs / ours
    target = 1 / at_most if at_most else at_least
    verdict = f" (target {target:.3g}: {'met' if ratio >= target else 'MISS'})" if target else ""
    figures = f"{ours * scale:9.3f} against {theirs * scale:9.3f} {unit}"
    print(f"{what:<60}{figures} {ratio:7.2f}x{verdict}", flush=True)
