"""An agent that hands off to one that pays two invoices at once, one through an agent as a tool."""

import asyncio
import json
import uuid

from agents import Agent, Runner, function_tool, set_trace_processors, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from hived_memory import AsyncRunMemory
from hived_memory.integrations.openai_agents import HivedSession, durable, idempotency_key

set_trace_processors([])
set_tracing_disabled(True)

CALLS = [
    *("triage 0", "biller 1", "biller 3", "clerk 0", "clerk 1"),
    *("pay 17", "pay 23", "clerk's answer"),
]


def call(name, **arguments):
    """With an id that no second reply would have, as a real model's."""
    return function_call(name, json.dumps(arguments), call_id=uuid.uuid4().hex)


def model(respond):
    """`respond` takes the tool results since the last question, and the whole input."""

    def step(request):
        asked = [n for n, item in enumerate(request.input) if item.get("role") == "user"]
        last = max(asked, default=0)
        outputs = [item["output"] for item in request.input[last:] if "output" in item]
        reply = respond(outputs, request.input)
        return [assistant_message(reply)] if isinstance(reply, str) else reply

    return ScriptedModel([ModelStep.respond(step)] * 12)


def using(tool, **arguments):
    """An agent that calls the tool, and answers with its result."""
    respond = model(lambda outputs, _: outputs[0] if outputs else [call(tool.name, **arguments)])
    return Agent(f"user of {tool.name}", model=respond, tools=[tool])


async def streamed(agent, input, **options):
    result = Runner.run_streamed(agent, input, **options)
    events = [event async for event in result.stream_events()]
    result.text = "".join(
        event.data.delta
        for event in events
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    )
    return result


def agents(note):
    @function_tool
    async def pay(invoice: int) -> str:
        note(f"pay {invoice}", idempotency_key())
        return f"paid {invoice}"

    def agent(name, first, outputs_before=0, **options):
        def respond(outputs, items):
            assert sum(item.get("role") == "user" for item in items) == 1, items
            note(f"{name} {len(outputs)}")
            return (
                first() if len(outputs) == outputs_before else ", ".join(outputs[outputs_before:])
            )

        return Agent(name, model=model(respond), **options)

    async def answer(result):
        note("clerk's answer")
        return result.final_output

    clerk = agent("clerk", lambda: [call("pay", invoice=23)], tools=[pay])
    biller = agent(
        "biller",
        lambda: [call("pay", invoice=17), call("clerk", input="Pay 23")],
        outputs_before=1,
        tools=[pay, clerk.as_tool("clerk", "Pays", custom_output_extractor=answer)],
    )
    return agent("triage", lambda: [call("transfer_to_biller")], handoffs=[biller])


def run(grant, world):
    async def attempt():
        async with AsyncRunMemory(grant) as memory:
            session = HivedSession("chat", memory)
            result = await Runner.run(durable(agents(world.note), memory), "Pay", session=session)
            items = await session.get_items()
            return result.final_output, [item.get("role") or item["type"] for item in items]

    return asyncio.run(attempt())
