"""Tools whose results are recorded. Outside a durable run, each wrapper only passes its call on."""

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    OutputGuardrail,
    RunConfig,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolOriginType,
)
from agents.run import CallModelData, ModelInputData
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext

from hived_memory.integrations.fingerprint import fingerprint
from hived_memory.integrations.openai_agents import results
from hived_memory.integrations.openai_agents.replies import USAGE
from hived_memory.integrations.openai_agents.runs import (
    Run,
    current_run,
    record_replies,
    refuse,
    reopening_on_error,
    run_of,
)

_REOPENS = "hived_memory_reopens"


def recorded(tool: Tool) -> Tool:
    """A copy of the tool that records its results. A hosted tool's are in the model's reply."""
    if changes := _changes_to_record(tool):
        vars(tool := copy.copy(tool)).update(changes)
    return tool


def reopening(guardrail: OutputGuardrail[Any]) -> OutputGuardrail[Any]:
    """A copy of the guardrail whose failure leaves the run unfinished."""
    if hasattr(guardrail, _REOPENS):
        return guardrail

    @wraps(check := guardrail.guardrail_function)
    async def checked(context: RunContextWrapper[Any], agent: Any, output: Any) -> Any:
        with reopening_on_error(context):
            return await _result_of(partial(check, context, agent, output))

    made = copy.copy(guardrail)
    vars(made).update({"guardrail_function": checked, _REOPENS: True})
    return made


def _changes_to_record(tool: Tool) -> dict[str, object]:
    if any(isinstance(each, _Wrapper) for each in vars(tool).values()):
        return {}
    match tool:
        case FunctionTool():
            origin = get_function_tool_origin(tool)
            is_agent = origin and origin.type == ToolOriginType.AGENT_AS_TOOL
            kind = _AgentInvoker if is_agent else _Invoker
            invoker = kind(tool.on_invoke_tool, getattr(tool, "__wrapped__", None))
            return {"on_invoke_tool": invoker, "needs_approval": _strict_approval(tool)}
        case CustomTool():
            return {"on_invoke_tool": _Invoker(tool.on_invoke_tool, tool.on_invoke_tool)}
        case ShellTool() | LocalShellTool() if tool.executor:
            return {"executor": _Executor(tool.executor)}
        case ApplyPatchTool():
            return {"editor": _Editor(tool.editor)}
        case ComputerTool():
            refuse(
                "a durable agent cannot have a ComputerTool, whose actions a replay would repeat; "
                "give it to another agent, and run that one inside a function tool"
            )
    return {}


class _Wrapper:
    def __init__(self, wrapped: Any, function: Callable[..., Any] | None = None) -> None:
        self._wrapped = wrapped
        self._function = function

    async def _call(self, context: Any, name: str, call_id: str, action: Callable[[], Any]) -> Any:
        if not (run := context and run_of(context)):
            return await _result_of(action)
        outputs: list[Any] = []

        async def act() -> dict[str, Any]:
            outputs.append(await _result_of(action))
            return results.as_data(outputs[0])

        data = await run.recording.call(run.tool_key(name, call_id), act)
        await run.pause_if_undecided()
        return outputs[0] if outputs else self._output_from(data, context)

    def _output_from(self, data: dict[str, Any], context: Any) -> Any:
        output_type = getattr(getattr(context, "agent", None), "output_type", None)
        return results.output_from(data, self._function, output_type)


class _Invoker(_Wrapper):
    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        invoke = partial(self._wrapped, context, arguments)
        return await self._call(context, context.tool_name, context.tool_call_id, invoke)


class _Executor(_Wrapper):
    async def __call__(self, request: Any) -> Any:
        execute = partial(self._wrapped, request)
        return await self._call(request.ctx_wrapper, "shell", request.data.call_id, execute)


class _Editor(_Wrapper):
    async def create_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._edit(self._wrapped.create_file, operation)

    async def update_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._edit(self._wrapped.update_file, operation)

    async def delete_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._edit(self._wrapped.delete_file, operation)

    async def _edit(self, edit: Callable[..., Any], operation: ApplyPatchOperation) -> Any:
        """One call can hold several operations."""
        name = f"{operation.type}-{fingerprint(operation.path, operation.diff)}"
        call_id = operation.call_id or ""
        return await self._call(operation.ctx_wrapper, name, call_id, partial(edit, operation))


class _Interrupted(Exception):
    """An agent that is used as a tool waits for an approval, and so has no result yet."""


class _AgentInvoker(_Wrapper):
    """Also records the agent's own replies and results, for a kill in the middle of its run."""

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        if not (run := run_of(context)):
            return await self._wrapped(context, arguments)
        key = run.tool_key(context.tool_name, context.tool_call_id)
        inner = Run(run.recording.inside(key), context.usage, is_tool=True)
        outputs: list[Any] = []

        async def act() -> dict[str, Any]:
            outer_config = context.run_config
            context.run_config = _config_for(inner, outer_config)
            token = current_run.set(inner)
            try:
                outputs.append(await self._wrapped(context, arguments))
            finally:
                current_run.reset(token)
                context.run_config = outer_config
            if inner.refusal:
                raise inner.refusal
            if outputs[0] is None:
                raise _Interrupted
            usage = USAGE.dump_python(inner.spent, mode="json", warnings=False)
            return results.as_data(outputs[0]) | {"usage": usage}

        try:
            # One that waited for an approval must run, if only to replay, or it goes on waiting.
            must_run = run.is_before_first_reply and run.recording.has(key)
            data = await (act() if must_run else run.recording.call(key, act))
        except _Interrupted:
            run.spent.add(inner.spent)
            await run.pause_if_undecided(context.tool_call_id)
            return None
        await run.pause_if_undecided()
        run.spent.add(usage := USAGE.validate_python(data["usage"]))
        if outputs:
            return outputs[0]
        context.usage.add(usage)
        return self._output_from(data, context)


def _config_for(inner: Run, outer_config: RunConfig | None) -> RunConfig:
    """The tool hides its agent, but runs it with this config, whose filter is shown the agent."""
    config = copy.copy(outer_config) if outer_config else RunConfig()
    own_filter = config.call_model_input_filter

    async def adopt(data: CallModelData[Any]) -> ModelInputData:
        if data.agent.mcp_servers and data.agent is not inner.agent:
            refuse(
                f"the MCP tools of {data.agent.name!r:.80} would run again after a kill; "
                "write durable(agent, memory).as_tool(...)"
            )
        record_replies(data.agent)
        for tool in data.agent.tools:
            vars(tool).update(_changes_to_record(tool))
        filtered: ModelInputData = (
            await _result_of(partial(own_filter, data)) if own_filter else data.model_data
        )
        return filtered

    config.call_model_input_filter = adopt
    config.model, inner.config = inner.stand_in(), config
    return config


def _strict_approval(tool: FunctionTool) -> object:
    """The SDK asks for approval whenever validation changes the arguments that a policy judges.

    It sees that only through its own invoker, which a wrapper hides.
    """
    policy, prepare = tool.needs_approval, getattr(tool.on_invoke_tool, "prepare_arguments", None)
    if not (callable(policy) and prepare):
        return policy

    async def needs_approval(
        context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        prepared = prepare(json.dumps(arguments), tool.name)
        if prepared and not prepared.unchanged:
            return True
        return bool(await _result_of(partial(policy, context, arguments, call_id)))

    return needs_approval


async def _result_of(action: Callable[[], Any]) -> Any:
    result = action()
    return await result if inspect.isawaitable(result) else result
