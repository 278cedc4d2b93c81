"""The bridge between a blocking handle and callers on an event loop."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

from hived_memory.clients.runtime import Threads
from hived_memory.clients.tasks import Tasks


def test_a_job_does_not_wait_for_the_loops_own_threads():
    is_done = threading.Event()

    async def job():
        is_done.set()

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(asyncio.to_thread(is_done.wait, 20), Threads().wait_for(job))

    assert asyncio.run(main()) == [True, None]


def test_a_loop_with_eager_tasks_starts_no_job_on_its_callers_stack():
    async def main():
        loop, runtime, seen = asyncio.get_running_loop(), Tasks(), []
        loop.set_task_factory(asyncio.eager_task_factory)
        loop.set_exception_handler(lambda _, context: seen.append(context))

        async def job():
            seen.append("job")

        runtime.spawn(job, "background")
        seen.append("caller")
        await runtime.finish(job)
        gc.collect()
        return seen

    assert asyncio.run(main()) == ["caller", "job", "job"]
