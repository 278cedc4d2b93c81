"""What the Runner was asked to do.

The SDK shows an agent neither the session of its run nor the conversation that the provider keeps,
and has no public hook around a run. Yet both decide which run a later attempt may replay. So when
the Runner first looks at a durable agent, the Runner's own arguments are read from the stack.
"""

import asyncio
import inspect
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from agents import Agent, ItemHelpers, Runner, RunState

from hived_memory.integrations.fingerprint import fingerprint

_ENTRY_POINTS = frozenset({"Runner.run", "Runner.run_sync", "Runner.run_streamed"})


class Launch:
    def __init__(self, frames: list[FrameType]) -> None:
        self.frames = frames
        """Its call of the Runner, and then those that enclose it."""
        arguments = frames[0].f_locals
        self.agent: Any = arguments["starting_agent"]
        self.input = input = arguments["input"]
        self.session = arguments["session"]
        config = arguments["run_config"] or {}
        settings = config if isinstance(config, dict) else vars(config)
        self.model = settings.get("model")
        self.output_guardrails = settings.get("output_guardrails") or []
        self.is_resumed = isinstance(input, RunState)
        asked: list[Any]
        if self.is_resumed:
            asked = [[each.call_id for each in input.get_interruptions()], input.pending_input]
        else:
            asked = ItemHelpers.input_to_new_input_list(input)
        ids = arguments["conversation_id"], arguments["previous_response_id"]
        self.request = request_for(asked, *ids)
        self.has_begun = False
        # Only Runner.run is a coroutine. The task of a streamed run has yet to be made.
        is_blocking = frames[0].f_code.co_name == "run_sync"
        self._runner = asyncio.current_task() if is_blocking else frames[0].f_generator

    def watch(self) -> Callable[[], bool]:
        """Tells if the run has stopped, which the SDK reports to no hook unless it succeeded."""
        # Weak, since this is kept until another run begins.
        reference: Callable[[], Any] = weakref.ref(self._runner or asyncio.current_task())

        def has_stopped() -> bool:
            if isinstance(runner := reference(), asyncio.Task):
                return runner.done() or bool(runner.cancelling())
            return not (runner and runner.cr_frame)

        return has_stopped


def request_for(
    input: list[Any], conversation_id: str | None = None, previous_response_id: str | None = None
) -> str:
    return fingerprint(input, conversation_id, previous_response_id)


latest_launch = ContextVar[Launch | None]("hived_memory_launch", default=None)


def note_launch(kind: type[Agent[Any]], prepare: Callable[[Launch], None]) -> None:
    """If the Runner is starting a run with this kind of agent, prepare that and keep it."""
    frames = list(_runner_frames())
    latest = latest_launch.get()
    is_new = frames and not (latest and frames[0] in latest.frames)
    if is_new and isinstance(frames[0].f_locals["starting_agent"], kind):
        prepare(launch := Launch(frames))
        latest_launch.set(launch)


def _runner_frames() -> Iterator[FrameType]:
    """Found by name, since a tracing library may have wrapped the Runner's methods."""
    frame = inspect.currentframe()
    while frame:
        is_named = frame.f_code.co_qualname in _ENTRY_POINTS
        if is_named and frame.f_globals["__name__"] == Runner.__module__:
            yield frame
        frame = frame.f_back
