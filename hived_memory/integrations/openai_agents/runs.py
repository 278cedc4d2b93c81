"""One run of the SDK's Runner, and the hooks that record its replies.

A live request is the SDK's own, with its provider, settings and retries: the reply is recorded by
a hook, before any tool starts. Only a recorded reply comes from a stand-in for the model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    AgentHookContext,
    AgentHooks,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Usage,
)

from hived_memory.errors import DataLossError, UsageError
from hived_memory.integrations.fingerprint import fingerprint
from hived_memory.integrations.openai_agents import replies
from hived_memory.integrations.openai_agents.launch import Launch, latest_launch
from hived_memory.integrations.openai_agents.turns import Turn, Turns
from hived_memory.integrations.recording import Recorder, Recording


class Run:
    def __init__(self, recording: Recording, usage: Usage, *, is_tool: bool = False) -> None:
        self.recording = recording
        self.usage = usage
        """All the contexts of one run share this object, so it identifies the run."""
        self.is_tool = is_tool
        """The run of an agent that is used as a tool ends with that call."""
        self.turn = Turn(recording.uuid)
        self.agent: Agent[Any] | None = None
        """The durable agent whose request is next."""
        self.spent = Usage()
        """What this run alone has used. A replay of it as a tool adds that to its caller's."""
        self.config: RunConfig | None = None
        """An agent that is used as a tool has its model swapped through this."""
        self.refusal: UsageError | None = None
        self.needing_approval: set[str] = set()
        self._approved: list[str] = []
        self._undecided: set[str] = set()
        """The last reply's calls that may have to wait for an approval."""
        self._replies = 0
        self._was_replayed = False

    @classmethod
    async def begin(
        cls, launch: Launch, context: RunContextWrapper[Any], turns: Turns | None = None
    ) -> Run:
        """With `turns`, the run is known by its turn in that session."""
        launch.has_begun = True
        recorder: Recorder = launch.agent.recorder
        usage, request = context.usage, launch.request
        if launch.is_resumed:
            # A RunState's usage tells how far it had got, and its input ends with the prompt.
            progress = context.turn_input[-1:], usage.requests, usage.total_tokens
            request = fingerprint(request, progress)
        turn, choose = Turn(request=request, is_at_input=bool(launch.input)), None
        if turns:
            choose = partial(turns.choose, turn)
        recording = await recorder.begin(
            launch.agent.name, request, context.context, launch.watch(), choose
        )
        _runs[context] = run = cls(recording, usage)
        if turns:
            run.turn = turn
        return run

    def note_request(self, agent: Agent[Any]) -> None:
        current_run.set(self)
        self.agent = agent
        if self._replies:
            self.recording.note_deps()

    @property
    def is_before_first_reply(self) -> bool:
        """A tool that runs now was approved in a saved RunState, which this run goes on from."""
        return not self._replies

    def stand_in(self) -> Model | None:
        """A model that gives the next reply, if that was recorded."""
        return replies.Replay(self._take_reply) if self.recording.has(self._reply_key) else None

    def tool_key(self, name: str, call_id: str) -> str:
        self._undecided.discard(call_id)
        if self.is_before_first_reply:
            self._approved.append(call_id)
        return f"{self._replies}/tool/{name}/{call_id}"

    async def record(self, agent: Agent[Any], reply: ModelResponse) -> None:
        async def data() -> dict[str, Any]:
            return replies.as_data(reply)

        if not reply.usage.requests:  # A run that goes on from this one is known by its count.
            reply.usage.requests = 1
            self.usage.requests += 1
        if not (self._was_replayed or replies.is_invalid_answer(agent, reply)):
            await self.recording.call(self._reply_key, data)
        self.spent.add(reply.usage)
        self._was_replayed = False
        self._replies += 1
        if self.config:
            self.config.model = self.stand_in()
        calls = (item for item in reply.output if item.type == "function_call")
        self._undecided = {call.call_id for call in calls if call.name in self.needing_approval}
        await self.pause_if_undecided()

    async def pause_if_undecided(self, *call_ids: str) -> None:
        """The run may be about to stop for an approval. No hook says so, so note it beforehand."""
        self._undecided.update(call_ids)
        if self._undecided:
            await self.recording.pause()

    @property
    def _reply_key(self) -> str:
        after = f"/{fingerprint(sorted(self._approved))}" if self._approved else ""
        return f"{self._replies + 1}/model{after}"

    async def _take_reply(self) -> dict[str, Any]:
        async def missing() -> None:
            raise DataLossError("a recorded reply is gone; was its journal deleted during the run?")

        self._was_replayed = True
        data: dict[str, Any] = await self.recording.call(self._reply_key, missing)
        return data


_runs = WeakKeyDictionary[RunContextWrapper[Any], Run]()
current_run = ContextVar[Run | None]("hived_memory_run", default=None)


def run_of(context: RunContextWrapper[Any]) -> Run | None:
    """`current_run` stays set in the caller's task after its run, so check whose it is."""
    run = current_run.get()
    return run if run and run.usage is context.usage else None


def find_run(context: RunContextWrapper[Any]) -> Run | None:
    """Given the Runner's own context, this works before the run is current."""
    inner = run_of(context)
    return inner if inner and inner.is_tool else _runs.get(context)


def waiting_launch(context: RunContextWrapper[Any]) -> Launch | None:
    """The launch that led here, until its run has begun. A tool's has, with that call."""
    launch, run = latest_launch.get(), run_of(context)
    if launch and run and run.is_tool:
        launch.has_begun = True
    return launch if launch and not launch.has_begun else None


@contextmanager
def reopening_on_error(context: RunContextWrapper[Any] | None) -> Iterator[None]:
    """For work that can fail a run even after the agent's last reply. A retry then goes on."""
    try:
        yield
    except BaseException:
        if context and (run := find_run(context)):
            run.recording.reopen()
        raise


def refuse(problem: str) -> NoReturn:
    """An agent's tool would only tell the model of the error, so it is kept to be raised again."""
    error = UsageError(problem)
    if run := current_run.get():
        run.refusal = error
    raise error


class RecordingHooks(AgentHooks[Any]):
    """Around an agent's own hooks. Outside a durable run they only pass everything on."""

    def __init__(self, hooks: AgentHooks[Any] | None) -> None:
        self._hooks = hooks or AgentHooks()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(RecordingHooks):
                setattr(self, name, getattr(self._hooks, name))

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        if run := run_of(context):
            await run.record(agent, response)
        await self._hooks.on_llm_end(context, agent, response)

    async def on_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        await self._hooks.on_end(context, agent, output)
        if run := run_of(context):
            await run.recording.end(is_finished=True)


def record_replies(agent: Agent[Any]) -> None:
    if not isinstance(agent.hooks, RecordingHooks):
        agent.hooks = RecordingHooks(agent.hooks)
