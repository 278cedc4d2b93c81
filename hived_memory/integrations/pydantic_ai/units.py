"""Pydantic AI's durable units, such as a model request or a tool call, as calls of a recording.

Units can run side by side, so each is keyed by what it is, and never by when it starts.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CapabilityOperationId,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    record_durable_unit,
)

from hived_memory.errors import InvalidInputError
from hived_memory.integrations.fingerprint import fingerprint, labels_in
from hived_memory.integrations.recording import Body, Recording

_UNSERIALIZABLE = "hived.unserializable"
_NO_CONFIG = RoleBasedOperationConfig[dict[str, Any]](model={}, event={}, capability={}, tool={})


class UnserializableError(Exception):
    """Pydantic AI's codec refused a unit's result."""


class Units:
    """The units of one run."""

    def __init__(self, recording: Recording) -> None:
        self.prefix = ""
        self._recording = recording
        self._counts = Counter[str]()

    async def run(self, name: str, body: Body, *, is_model: bool) -> object:
        self._counts[name] += 1
        number = self._counts[name]
        key = f"{self.prefix}{name}" + (f"#{number}" if number > 1 else "")
        is_replay = self._recording.has(key)
        try:
            result = await self._recording.call(key, partial(_outcome_of, body))
        except Exception:
            # A fallback's reply takes this key, or a replay would ask the first model again.
            if is_model and self._counts[name] == number:
                self._counts[name] -= 1
            raise
        finally:
            record_durable_unit(executed=not is_replay)
        if isinstance(result, dict) and _UNSERIALIZABLE in result:
            raise InvalidInputError(
                f"{name!r:.80} has run, but Pydantic AI cannot serialize its result "
                f"({result[_UNSERIALIZABLE]}). It will not run again before the next commit(); "
                "have it return data or a pydantic model"
            )
        return result


async def _outcome_of(body: Body) -> object:
    """A unit whose result cannot be kept has run all the same."""
    try:
        return await body()
    except UnserializableError as error:
        return {_UNSERIALIZABLE: str(error)[:200]}


current_units = ContextVar[Units | None]("hived_memory_units", default=None)


class Backend(JournalCallableOperationBackend[dict[str, Any]]):
    def __init__(self, agent_name: str) -> None:
        super().__init__(agent_name=agent_name, config=_NO_CONFIG)
        self._name_prefix = f"{agent_name}__"

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: dict[str, Any],
    ) -> object:
        if not (units := current_units.get()):  # A workspace can be used after its run.
            return await body()
        name = _name_of(operation_id, name.removeprefix(self._name_prefix), cache_key)
        return await units.run(name, body, is_model=isinstance(operation_id, ModelRequestId))


def _name_of(operation: DurableOperationId, name: str, inputs: tuple[Any, ...]) -> str:
    """Units that can run side by side get different names. A count tells the rest apart."""
    context = next((each for each in inputs if isinstance(each, RunContext)), None)
    step, tool_call = (context.run_step, context.tool_call_id) if context else (None, None)
    match operation:
        case ModelRequestId():
            name = "model"
        case ToolsetCallToolId():
            name = f"tool/{inputs[0]}"
        case CapabilityOperationId():
            name = f"{name}/{fingerprint([labels_in(each) for each in inputs[:2]])}"
        case EventStreamHandlerId():
            name = f"event/{type(inputs[0]).__name__}"
            tool_call = getattr(inputs[0], "tool_call_id", None)
    return "/".join(str(part) for part in (step, name, tool_call) if part is not None)
