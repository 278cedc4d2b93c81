"""500 steps of a state and three events, against a Put of all the state and three Appends."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from benchmarks.harness import Interface, done, message, on_each_interface, prose, report
from hived_memory import Event, Issuer, Run, RunMemory, rpcs
from hived_memory.journal import records
from hived_memory.server.call import Call, Handler
from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.tokens import SigningKey

STEPS = 500
WORK_SECONDS = 0.005

Steps = Iterator[tuple[object, list[Event]]]


def events_of(step: int) -> list[Event]:
    kinds = ("model_reply", "tool_call", "tool_result")
    return [Event(kind, {"text": prose(step * 3 + n, 400)}) for n, kind in enumerate(kinds)]


def growing() -> Steps:
    messages = []
    for step in range(STEPS):
        messages.append(message(step, 2000))
        yield {"step": step, "messages": messages}, events_of(step)


def constant() -> Steps:
    for step in range(STEPS):
        yield (
            {"step": step, "notes": [message(step * 4 + n, 1000) for n in range(4)]},
            events_of(step),
        )


async def one_run(interface: Interface, steps: Steps, work: float, *, ours: bool) -> float:
    """Seconds spent in memory calls. Back to back that is the total, with the last flush."""
    async with interface.open() as (memory, baseline):
        await done(memory.resume() if ours else baseline.put("warm", b"up"))
        blocked = 0.0
        for state, events in steps:
            started = time.perf_counter()
            if ours:
                await done(memory.commit(state, events))
            else:
                await done(baseline.step(state, events))
            blocked += time.perf_counter() - started
            if work:
                await done((asyncio.sleep if interface.is_async else time.sleep)(work))
        started = time.perf_counter()
        await done(memory.flush())
        return blocked + time.perf_counter() - started


async def timed(interface: Interface, steps: Callable[[], Steps], work: float) -> list[float]:
    return [await one_run(interface, steps(), work, ours=ours) for ours in (True, False)]


async def compare(interface: Interface) -> None:
    for name, steps, work, target in (
        ("growing by 2 KB, blocked", growing, WORK_SECONDS, 4.0),
        ("growing by 2 KB, back to back", growing, 0, 5.0),
        ("constant 4 KB, blocked", constant, WORK_SECONDS, 3.5),
        ("constant 4 KB, back to back", constant, 0, 3.0),
    ):
        times = await timed(interface, steps, work)
        report(f"{interface.name}: {name}", *times, at_least=target)


def state_bytes_sent(work: float) -> int:
    """Every kv value that reaches the server, less the events that heads carry."""
    sent = 0

    def counting(handler: Handler) -> Handler:
        def count(call: Call, request: Any) -> Any:
            nonlocal sent
            if call.rpc is rpcs.KV_PUT:
                sent += len(request.value)
                if "/head/" in request.key:
                    sent -= len(records.pack(records.HEAD.unseal(request.value).batches))
            return handler(call, request)

        return count

    key = SigningKey.generate()
    config = {
        "server": {"grpc": {"tcp": "127.0.0.1:0"}},
        "auth": {"paseto": {"public_key_hex": key.public_hex}},
    }
    with Stub(Config.model_validate(config), intercept=counting) as stub:
        issuer = Issuer(endpoint=stub.endpoint, signing_key=key.secret_hex)
        with RunMemory(issuer.grant(Run("bench", "agent", "uid"))) as memory:
            memory.resume()
            for state, events in growing():
                memory.commit(state, events)
                time.sleep(work)
    return sent


def main() -> None:
    on_each_interface(compare)
    whole = sum(len(msgspec.json.encode(state)) for state, _ in growing())
    for name, work in (("with work between steps", WORK_SECONDS), ("back to back", 0)):
        report(f"state bytes sent, {name}", state_bytes_sent(work), whole, at_least=30, unit="MB")
