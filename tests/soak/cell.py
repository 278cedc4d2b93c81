"""A process that hosts many Drones, each on a thread or each as a task. Orders come on stdin."""

import asyncio
import sys
from functools import partial

import msgspec

from hived_memory import AsyncRunMemory, RunMemory
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.clients.tasks import Tasks
from tests.soak.drone import Drone, Heartbeat, Start
from tests.soak.ledger import LedgerWriter


async def host(handle_type, runtime, writer):
    drones = {}

    async def run(name):
        await drones[name].run()
        del drones[name]

    while line := await runtime.offload(sys.stdin.buffer.readline):
        order = msgspec.json.decode(line, type=Start | Heartbeat)
        if isinstance(order, Start):
            drones[order.name] = Drone(order, handle_type, runtime, writer)
            runtime.spawn(partial(run, order.name), order.name)
        elif drone := drones.get(order.name):
            drone.heartbeat = order


def main():
    style, writer = sys.argv[1], LedgerWriter(sys.argv[2])
    if style == "threads":
        run_blocking(host(RunMemory, Threads(), writer))
    else:
        asyncio.run(host(AsyncRunMemory, Tasks(), writer))


if __name__ == "__main__":
    main()
