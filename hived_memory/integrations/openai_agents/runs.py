"""One run of the SDK's Runner, and the hooks that record its replies.

A live request is the SDK's own, with its provider, settings and retries: the reply is recorded by
a hook, before any tool starts. Only a recorded reply comes from a stand-in for the model.
"""

from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    AgentHookContext,
    AgentHooks,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    TResponseInputItem,
    Usage,
)

from hived_memory.errors import DataLossError, UsageError
from hived_memory.integrations.fingerprint import fingerprint
from hived_memory.integrations.openai_agents import replies
from hived_memory.integrations.openai_agents.turns import Turn, turn_of
from hived_memory.integrations.openai_agents.watch import Watch
from hived_memory.integrations.recording import Recorder, Recording


class Run:
    def __init__(self, recording: Recording, usage: Usage, turn: Turn | None = None) -> None:
        self.recording = recording
        self.usage = usage
        """All the contexts of one run share this object, so it identifies the run."""
        self.turn = turn
        """None for an agent that is used as a tool."""
        self.agent: Agent[Any] | None = None
        """The durable agent whose request is next."""
        self.was_asked_for_model = False
        """The SDK does not ask the agent if its RunConfig names a model."""
        self.spent = Usage()
        """What this run alone has used. A replay of it as a tool adds that to its caller's."""
        self.config: RunConfig | None = None
        """An agent that is used as a tool has its model swapped through this."""
        self.needing_approval: set[str] = set()
        self.live_model: str | Model | None = None
        self._approved: list[str] = []
        self._undecided: set[str] = set()
        """The last reply's calls that may have to wait for an approval."""
        self._replies = 0
        self._was_replayed = False

    @classmethod
    async def of(cls, recorder: Recorder, agent: str, context: RunContextWrapper[Any]) -> "Run":
        """The run whose next request is being prepared, which begins with its first."""
        if (inner := run_of(context)) and not inner.turn:
            return inner
        if (run := _runs.get(context)) and run.turn and run.turn.watch:
            if run._replies:
                run.turn.watch.note_later_request()
                run.recording.note_deps()
            return run
        turn, usage = turn_of(context), context.usage
        turn.watch = watch = Watch(context)
        if turn.turns:
            choose = partial(turn.choose, context.turn_input)
            recording = await recorder.begin(agent, "", None, watch.has_stopped, choose)
        else:
            # A RunState's usage tells how far it had got. Its input starts with a session's
            # history, which is longer in each attempt.
            asked = context.turn_input[-1:] if usage.requests else context.turn_input
            request = fingerprint(asked, usage.requests, usage.total_tokens)
            recording = await recorder.begin(agent, request, context.context, watch.has_stopped)
            turn.id = recording.uuid
        turn.recording = recording
        run = cls(recording, usage, turn)
        if context.turn_input or not usage.requests:  # Else a RunState is only being loaded.
            _runs[context] = run
        return run

    @property
    def is_before_first_reply(self) -> bool:
        """A tool that runs now was approved in a saved RunState, which this run goes on from."""
        return not self._replies

    def steer(self, config: RunConfig) -> None:
        self.config, self.live_model = config, config.model
        config.model = self.stand_in() or self.live_model

    def stand_in(self) -> Model | None:
        """A model that gives the next reply, if that was recorded."""
        return replies.Replay(self._take_reply) if self.recording.has(self._reply_key) else None

    def tool_key(self, name: str, call_id: str) -> str:
        self._undecided.discard(call_id)
        if self.is_before_first_reply:
            self._approved.append(call_id)
        return f"{self._replies}/tool/{name}/{call_id}"

    async def record(self, agent: Agent[Any], reply: ModelResponse) -> None:
        if not reply.usage.requests:  # A run that goes on from this one is known by its count.
            reply.usage.requests = 1
            self.usage.requests += 1
        if not (self._was_replayed or replies.is_invalid_answer(agent, reply)):
            await self._record_live(reply)
        self.spent.add(reply.usage)
        self._was_replayed = False
        self._replies += 1
        if self.config:
            self.config.model = self.stand_in() or self.live_model
        calls = (item for item in reply.output if item.type == "function_call")
        self._undecided = {call.call_id for call in calls if call.name in self.needing_approval}
        await self.pause_if_undecided()

    async def pause_if_undecided(self, *call_ids: str) -> None:
        """The run may be about to stop for an approval. No hook says so, so note it beforehand."""
        self._undecided.update(call_ids)
        if self._undecided:
            await self.recording.recorder.pause(self.recording)

    async def end(self) -> None:
        if self.turn:
            self.turn.has_ended = True
            await self.recording.recorder.end(self.recording, is_finished=True)

    @property
    def _reply_key(self) -> str:
        after = f"/{fingerprint(sorted(self._approved))}" if self._approved else ""
        return f"{self._replies + 1}/model{after}"

    async def _record_live(self, reply: ModelResponse) -> None:
        async def data() -> dict[str, Any]:
            return replies.as_data(reply)

        await self.recording.call(self._reply_key, data)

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
            await run.end()

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        if (run := run_of(context)) and run.turn:
            if not run.was_asked_for_model:
                raise UsageError(
                    "RunConfig(model=...) would make a durable agent ask again for replies that "
                    "are recorded; set the model on the Agent instead"
                )
            run.turn.restore_history(context.turn_input, input_items)
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)


def record_replies(agent: Agent[Any]) -> None:
    if not isinstance(agent.hooks, RecordingHooks):
        agent.hooks = RecordingHooks(agent.hooks)
