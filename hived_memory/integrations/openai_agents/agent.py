"""`durable`: a copy of an agent, and of each agent that it can hand off to, that records."""

import copy
from functools import cache
from typing import Any

from agents import Agent, Handoff, RunContextWrapper, Tool

from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.openai_agents.launch import Launch, note_launch
from hived_memory.integrations.openai_agents.replies import Replay
from hived_memory.integrations.openai_agents.runs import (
    Run,
    current_run,
    find_run,
    record_replies,
    refuse,
    waiting_launch,
)
from hived_memory.integrations.openai_agents.session import HivedSession
from hived_memory.integrations.openai_agents.tools import recorded, reopening
from hived_memory.integrations.recording import Recorder

# The Runner reads one of these before it does anything else, and before it starts a task.
_READ_AT_LAUNCH = frozenset({"tools", "output_type"})


def durable[AnyAgent: Agent[Any]](agent: AnyAgent, memory: RunMemory | AsyncRunMemory) -> AnyAgent:
    """A copy of the agent whose runs go on after a kill, from the recorded replies and results."""
    if not isinstance(agent, Agent):
        raise InvalidInputError(f"expected an Agent, not {type(agent).__name__}")
    return _Copier(Recorder(memory)).copy(agent)


class _Durable(Agent[Any]):
    """Mixed into the class of each copy."""

    recorder: Recorder

    def __getattribute__(self, name: str) -> Any:
        if name in _READ_AT_LAUNCH:
            note_launch(_Durable, _prepare)
        if name == "model" and (run := current_run.get()) and run.agent is self:
            return run.stand_in() or super().__getattribute__(name)
        return super().__getattribute__(name)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The Runner calls this before each request, and unlike a hook, in that request's task."""
        if launch := waiting_launch(run_context):
            await Run.begin(launch, run_context)
        if run := find_run(run_context):
            run.note_request(self)
        elif run_context.turn_input:  # Without input, a RunState is being loaded.
            refuse(
                f"the run that reached {self.name!r:.80} is not recorded; "
                "give the Runner a durable agent to start with"
            )
        tools = [recorded(tool) for tool in await super().get_all_tools(run_context)]
        if run:
            run.needing_approval = _needing_approval(tools)
        return tools

    def clone(self, **kwargs: Any) -> Agent[Any]:
        return _Copier(self.recorder).copy(super().clone(**kwargs))


def _prepare(launch: Launch) -> None:
    if not isinstance(launch.model, Replay | None):
        refuse(
            "RunConfig(model=...) would make a durable agent ask again for replies that are "
            "recorded; set the model on the Agent instead"
        )
    if not isinstance(launch.session, HivedSession | None):
        refuse(
            f"with a {type(launch.session).__name__}, a durable agent could not tell a repeated "
            "run from a new one, and would pay again after a kill; use HivedSession instead"
        )
    # In place, since the Runner already has the config. Outside a durable run they act as before.
    launch.output_guardrails[:] = map(reopening, launch.output_guardrails)


def _needing_approval(tools: list[Any]) -> set[str]:
    return {tool.name for tool in tools if getattr(tool, "needs_approval", False)}


@cache
def _durable_class(kind: type[Agent[Any]]) -> type[Agent[Any]]:
    return kind if issubclass(kind, _Durable) else type(kind.__name__, (_Durable, kind), {})


class _Copier:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._copies: dict[int, tuple[Agent[Any], Any]] = {}
        """With its original, which keeps the id taken."""

    def copy[AnyAgent: Agent[Any]](self, agent: AnyAgent) -> AnyAgent:
        if id(agent) not in self._copies:
            kind: Any = type(agent)
            made: Any = object.__new__(_durable_class(kind))
            vars(made).update(vars(agent), recorder=self._recorder)
            self._copies[id(agent)] = agent, made
            record_replies(made)
            made.tools = [recorded(tool) for tool in agent.tools]
            made.output_guardrails = [reopening(each) for each in agent.output_guardrails]
            made.handoffs = [self._handoff(each) for each in agent.handoffs]
        known: AnyAgent = self._copies[id(agent)][1]
        return known

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(target, Agent):
            return self.copy(target)

        async def hand_off(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            agent: Agent[Any] = await target.on_invoke_handoff(context, arguments)
            if not isinstance(agent, _Durable) and _needing_approval(agent.tools):
                refuse(
                    f"a saved RunState would go on with the original of {agent.name!r:.80}, whose "
                    "approved tools are not recorded; write handoff(durable(agent, memory))"
                )
            return self.copy(agent)

        made = copy.copy(target)
        made.on_invoke_handoff = hand_off
        return made
