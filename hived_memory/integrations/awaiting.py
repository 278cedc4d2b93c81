"""A blocking handle's `call`, for a function that has to be awaited in its caller's task."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from hived_memory.clients.runtime import Runtime
from hived_memory.drone.journal import AsyncCalls


class _NoResult(Exception):
    """Ends the call on its thread, when the body has raised or was cancelled."""


async def call_awaiting(
    journal: AsyncCalls, runtime: Runtime, key: str, body: Callable[[], Awaitable[Any]]
) -> Any:
    """The call waits on a thread of its own, while the body runs here.

    `wait_for` has only the loop's few threads: tools that need one would wait for their own calls.
    """
    is_needed, outcome, result = Future[bool](), Future[Any](), Future[Any]()
    for each in (is_needed, result):
        each.set_running_or_notify_cancel()  # So that a cancelled waiter cannot cancel it.

    def function() -> Any:
        is_needed.set_result(True)
        return outcome.result()

    async def call() -> None:
        try:
            result.set_result(await journal.call(key, function))
        except BaseException as error:
            result.set_exception(error)
        if not is_needed.done():
            is_needed.set_result(False)

    async def call_in_context() -> None:
        context.run(runtime.block_on, call)

    context = contextvars.copy_context()
    runtime.spawn(call_in_context, "hived-memory-call")
    try:
        if await asyncio.wrap_future(is_needed):
            outcome.set_result(await body())
    except BaseException as error:
        outcome.set_exception(_NoResult())
        if isinstance(error, Exception):  # The caller may try this key again at once.
            with suppress(_NoResult):
                await asyncio.wrap_future(result)
        raise
    return await asyncio.wrap_future(result)
