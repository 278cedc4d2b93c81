"""What was recorded in format 1 still replays: its ids, its keys and its payloads."""

import asyncio
import json
from pathlib import Path

import pytest
from agents import Runner

from hived_memory import ConfigError, Event, RunMemory, local
from hived_memory.integrations.openai_agents import HivedSession, durable
from tests.integrations.openai_agents import billing as openai_billing
from tests.integrations.pydantic_ai import billing as pydantic_billing

GOLDEN = Path(__file__).parent.parent / "golden" / "agent-runs-1.json"


async def run_both(memory, note):
    session = HivedSession("chat", memory)
    first = await pydantic_billing.biller(memory, note).run("Pay")
    second = await Runner.run(durable(openai_billing.agents(note), memory), "Pay", session=session)
    return first.output, second.final_output, len(await session.get_items())


def test_format_1_replays(tmp_path):
    with RunMemory(local(tmp_path / "agent.db", run="golden")) as memory:
        for name, events in json.loads(GOLDEN.read_text()).items():
            (journal := memory.journal(name)).resume()
            for kind, id, payload in events:
                if kind == "hived.call":
                    journal.call(id, lambda result: result, payload)
                else:
                    journal.transcript.append(Event(kind, payload, id=id))
        live = []
        result = asyncio.run(run_both(memory, lambda *what: live.append(what)))
    assert (result, live) == (("paid 17, paid 23", "paid 17, paid 23", 8), [])


def test_a_newer_format_is_refused(tmp_path):
    with RunMemory(local(tmp_path / "agent.db", run="newer")) as memory:
        for name in ("agent-runs", "openai-session/chat"):
            memory.journal(name).resume()
            memory.journal(name).commit({"format": 2}, [Event("session.compacted")])
        for use in (run_both(memory, print), HivedSession("chat", memory).get_items()):
            with pytest.raises(ConfigError, match="newer hived-memory"):
                asyncio.run(use)
