"""`durable`: a copy of an agent, and of each agent that it can hand off to, that records."""

import copy
from functools import cache
from typing import Any, TypeVar

from agents import Agent, Handoff, Model, RunContextWrapper, Tool

from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.openai_agents.runs import Run, current_run, record_replies
from hived_memory.integrations.openai_agents.tools import recorded
from hived_memory.integrations.recording import Recorder

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])


def durable(agent: AnyAgent, memory: RunMemory | AsyncRunMemory) -> AnyAgent:
    """A copy of the agent whose runs go on after a kill, from the recorded replies and results."""
    if not isinstance(agent, Agent):
        raise InvalidInputError(f"expected an Agent, not {type(agent).__name__}")
    return _Copier(Recorder(memory)).copy(agent)


class _Durable(Agent[Any]):
    """Mixed into the class of each copy."""

    recorder: Recorder

    @property
    def model(self) -> str | Model | None:
        model: str | Model | None = vars(self)["model"]
        if (run := current_run.get()) and run.agent is self:
            run.was_asked_for_model = True
            return run.stand_in() or model
        return model

    @model.setter
    def model(self, model: str | Model | None) -> None:
        vars(self)["model"] = model

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The Runner calls this before each request, and unlike a hook, in that request's task."""
        current_run.set(run := await Run.of(self.recorder, self.name, run_context))
        run.agent = self
        tools = [recorded(tool) for tool in await super().get_all_tools(run_context)]
        run.needing_approval = {tool.name for tool in tools if getattr(tool, "needs_approval", 0)}
        return tools

    def clone(self, **kwargs: Any) -> Agent[Any]:
        return _Copier(self.recorder).copy(super().clone(**kwargs))


@cache
def _durable_class(kind: type[Agent[Any]]) -> type[Agent[Any]]:
    return kind if issubclass(kind, _Durable) else type(kind.__name__, (_Durable, kind), {})


class _Copier:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._copies: dict[int, tuple[Agent[Any], Any]] = {}
        """With its original, which keeps the id taken."""

    def copy(self, agent: AnyAgent) -> AnyAgent:
        if id(agent) not in self._copies:
            kind: Any = type(agent)
            made: Any = object.__new__(_durable_class(kind))
            vars(made).update(vars(agent), recorder=self._recorder)
            self._copies[id(agent)] = agent, made
            record_replies(made)
            made.tools = [recorded(tool) for tool in agent.tools]
            made.handoffs = [self._handoff(each) for each in agent.handoffs]
        known: AnyAgent = self._copies[id(agent)][1]
        return known

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(target, Agent):
            return self.copy(target)

        async def hand_off(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            agent: Agent[Any] = await target.on_invoke_handoff(context, arguments)
            return self.copy(agent)

        made = copy.copy(target)
        made.on_invoke_handoff = hand_off
        return made
