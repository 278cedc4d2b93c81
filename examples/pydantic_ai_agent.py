"""A Pydantic AI agent that fails after it has paid, and whose next attempt does not pay again."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from hived_memory import AsyncRunMemory, local
from hived_memory.integrations.pydantic_ai import HivedDurability


def pay(invoice: int) -> str:
    """Pay an invoice."""
    print(f"paying {invoice}")
    return f"paid {invoice}"


def scripted_model(*, breaks_down: bool) -> FunctionModel:
    """Stands in for a real model, such as "openai:gpt-5"."""

    def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("pay", {"invoice": each}) for each in (17, 23)])
        if breaks_down:
            raise ConnectionError
        return ModelResponse([TextPart("Both are paid.")])

    return FunctionModel(respond)


async def attempt(file: Path, model: FunctionModel) -> str:
    async with AsyncRunMemory(local(file, run="invoices")) as memory:
        agent = Agent(model, name="biller", tools=[pay], capabilities=[HivedDurability(memory)])
        return (await agent.run("Pay invoices 17 and 23.")).output


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "agent.db")
        with suppress(ConnectionError):
            asyncio.run(attempt(file, scripted_model(breaks_down=True)))
        print(asyncio.run(attempt(file, scripted_model(breaks_down=False))))
