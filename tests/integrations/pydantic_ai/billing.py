"""An agent that pays two invoices at once."""

import asyncio

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from hived_memory import RunMemory
from hived_memory.integrations.pydantic_ai import HivedDurability, idempotency_key

CALLS = ["model 0", "pay 17", "pay 23", "model 2"]


def results_in(messages):
    return [part.content for part in messages[-1].parts if isinstance(part, ToolReturnPart)]


def biller(memory, note, **options):
    async def respond(messages, _):
        results = results_in(messages)
        note(f"model {len(results)}")
        calls = [ToolCallPart("pay", {"invoice": invoice}) for invoice in (17, 23)]
        return ModelResponse([TextPart(", ".join(results))] if results else calls)

    async def pay(invoice: int) -> str:
        note(f"pay {invoice}", idempotency_key())
        return f"paid {invoice}"

    capabilities = [HivedDurability(memory)]
    return Agent(FunctionModel(respond), tools=[pay], capabilities=capabilities, **options)


def run(grant, world):
    with RunMemory(grant) as memory:
        return asyncio.run(biller(memory, world.note).run("Pay")).output
