"""An OpenAI agent that fails after it has paid, and whose next attempt does not pay again."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from agents import Agent, Model, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from hived_memory import AsyncRunMemory, local
from hived_memory.integrations.openai_agents import HivedSession, durable


@function_tool
def pay(invoice: int) -> str:
    """Pay an invoice."""
    print(f"paying {invoice}")
    return f"paid {invoice}"


async def attempt(file: Path, model: Model) -> None:
    async with AsyncRunMemory(local(file, run="invoices")) as memory:
        agent = durable(Agent("biller", model=model, tools=[pay]), memory)
        session = HivedSession("accounts", memory)
        result = await Runner.run(agent, "Pay invoices 17 and 23.", session=session)
        print(result.final_output, f"The session has {len(await session.get_items())} items.")


if __name__ == "__main__":
    set_tracing_disabled(True)
    # These stand in for a real model. The second is asked only for what the first did not give.
    calls = [function_call("pay", {"invoice": each}, call_id=f"pay-{each}") for each in (17, 23)]
    breaking_down = ScriptedModel([calls, ModelStep.raise_error(ConnectionError())])
    finishing = ScriptedModel([[assistant_message("Both are paid.")]])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "agent.db")
        with suppress(ConnectionError):
            asyncio.run(attempt(file, breaking_down))
        asyncio.run(attempt(file, finishing))
