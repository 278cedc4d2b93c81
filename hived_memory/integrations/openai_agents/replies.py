"""A model's reply as data, and a model that gives it again."""

from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import count
from typing import Any

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    ItemHelpers,
    Model,
    ModelBehaviorError,
    ModelResponse,
    Usage,
)
from agents.items import TResponseStreamEvent
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)
from pydantic import TypeAdapter

USAGE = TypeAdapter(Usage)
_PLAIN_FIELDS = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")


def as_data(reply: ModelResponse) -> dict[str, Any]:
    return {
        "output": [
            item.model_dump(by_alias=True, exclude_unset=True, warnings=False) | {"type": item.type}
            for item in reply.output
        ],
        "usage": USAGE.dump_python(reply.usage, mode="json", warnings=False),
        **{name: value for name in _PLAIN_FIELDS if (value := getattr(reply, name)) is not None},
    }


def is_invalid_answer(agent: Agent[Any], reply: ModelResponse) -> bool:
    """Whether the run will fail on this reply's structured output, as would each replay of it."""
    schema = agent.output_type
    if schema is None or schema is str or reply.end_turn is False or reply.checkpoint_reason:
        return False
    if {item.type for item in reply.output} - {"reasoning"} != {"message"}:
        return False
    if not isinstance(schema, AgentOutputSchemaBase):
        schema = AgentOutputSchema(schema, strict_json_schema=False)
    answer = next(item for item in reversed(reply.output) if item.type == "message")
    try:
        schema.validate_json(ItemHelpers.extract_text(answer) or "")
    except ModelBehaviorError:
        return True
    return False


def _response_from(data: dict[str, Any]) -> Response:
    """Built without validation, as OpenAI's client builds what a provider sends."""
    return Response.model_construct(
        id=data.get("response_id"), output=data["output"], usage=data["usage"], status="completed"
    )


class Replay(Model):
    """Stands in for the agent's model while the next reply is one that was recorded."""

    def __init__(self, take_reply: Callable[[], Awaitable[dict[str, Any]]]) -> None:
        self._take_reply = take_reply

    async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
        data = await self._take_reply()
        fields = {name: data.get(name) for name in _PLAIN_FIELDS}
        reply = ModelResponse(output=[], usage=USAGE.validate_python(data["usage"]), **fields)
        reply.output = _response_from(data).output
        return reply

    async def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[TResponseStreamEvent]:
        data = await self._take_reply()
        response, numbers = _response_from(data), count()
        for index, item in enumerate(response.output):
            if item.type == "message":
                for content_index, content in enumerate(item.content):
                    if content.type == "output_text":
                        yield ResponseTextDeltaEvent(
                            type="response.output_text.delta",
                            delta=content.text,
                            item_id=item.id,
                            output_index=index,
                            content_index=content_index,
                            logprobs=[],
                            sequence_number=next(numbers),
                        )
            yield ResponseOutputItemDoneEvent.model_construct(
                type="response.output_item.done",
                item=item,
                output_index=index,
                sequence_number=next(numbers),
            )
        completed = ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=next(numbers)
        )
        yield self.with_turn_decision(
            completed,
            end_turn=data.get("end_turn"),
            checkpoint_reason=data.get("checkpoint_reason"),
        )
