"""The capability that makes each run of an agent a recording."""

import copy
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic_ai import AgentRunResult, RunContext, UnexpectedModelBehavior, UserPromptNode
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    CombinedCapability,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    replay_scope,
)
from pydantic_ai.messages import SystemPromptPart
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT

from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.errors import HivedMemoryError
from hived_memory.integrations.fingerprint import fingerprint
from hived_memory.integrations.pydantic_ai.units import (
    Backend,
    Units,
    UnserializableError,
    current_units,
)
from hived_memory.integrations.recording import Recorder, Recording

_SAID = ("part_kind", "content", "tool_name", "tool_call_id", "args")


class HivedDurability(BaseDurabilityCapability[AgentDepsT]):
    """Records an agent's model replies and tool results, so that a killed run goes on from them."""

    engine_spec: ClassVar = DurabilityEngineSpec(
        engine_name="hived-memory",
        durable_unit_noun="call",
        durable_container_noun="run",
        codec=JSON_CODEC,
        serialization_failure=UnserializableError,
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    )

    def __init__(
        self,
        memory: RunMemory | AsyncRunMemory,
        *,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._hived_recorder = Recorder(memory)

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name)

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        name = self.name or agent.name or "agent"
        named = copy.copy(self)
        named.name = name
        bound = BaseDurabilityCapability.for_agent(named, agent)
        return CombinedCapability([_Recorded(self._hived_recorder, name), bound])


@dataclass
class _Recorded(AbstractCapability[Any]):
    """Begins and ends the recording.

    Pydantic AI makes an engine the innermost capability. This one is outermost, so that what the
    other capabilities do is inside the recording too.
    """

    recorder: Recorder
    agent_name: str

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=(AbstractCapability,))

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        stopped = threading.Event()
        try:
            request = _request_of(ctx)
            recording = await self.recorder.begin(
                self.agent_name, request, ctx.deps, stopped.is_set
            )
            return await self._run(recording, handler)
        finally:
            stopped.set()

    async def _run(self, recording: Recording, handler: WrapRunHandler) -> AgentRunResult[Any]:
        token = current_units.set(Units(recording))
        try:
            with replay_scope():
                result = await handler()
        except Exception as error:
            # Going on from replies that were themselves the failure would only fail again.
            is_finished = isinstance(error, UnexpectedModelBehavior)
            with suppress(HivedMemoryError):  # The next run ends it, and this error says more.
                await recording.end(is_finished=is_finished)
            raise
        finally:
            current_units.reset(token)
        await recording.end(is_finished=True)
        return result

    async def before_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any]
    ) -> AgentNode[Any]:
        """Deferred results are part of the request too, and show only here."""
        units = current_units.get()
        if units and isinstance(node, UserPromptNode) and (given := node.deferred_tool_results):
            units.prefix = f"{fingerprint(given.approvals, given.calls)}/"
        return node


def _request_of(ctx: RunContext[Any]) -> str:
    """Without the times and ids in the history, which a replay of earlier runs makes anew."""
    history = [
        [getattr(part, field, None) for field in _SAID]
        for message in ctx.messages
        for part in message.parts
        if not isinstance(part, SystemPromptPart)
    ]
    return fingerprint(ctx.prompt, history, ctx.user_id)
