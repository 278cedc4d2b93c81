"""The bridge between a blocking handle and callers on an event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from hived_memory.clients.runtime import Threads


def test_a_job_does_not_wait_for_the_loops_own_threads():
    is_done = threading.Event()

    async def job():
        is_done.set()

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(asyncio.to_thread(is_done.wait, 20), Threads().wait_for(job))

    assert asyncio.run(main()) == [True, None]
