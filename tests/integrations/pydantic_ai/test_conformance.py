"""Pydantic AI's own suite for durable engines, with no cell excused."""

import uuid

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from hived_memory import AsyncRunMemory, local
from hived_memory.integrations.pydantic_ai import HivedDurability
from hived_memory.integrations.recording import Recorder


class Engine:
    """The suite keeps one agent, so each attempt puts a new handle under its capability."""

    name = "hived-memory"

    def __init__(self, file):
        self.file = file

    def durability(self):
        self.uid = uuid.uuid4().hex
        self.memory = AsyncRunMemory(local(self.file, run=self.uid))
        return HivedDurability(self.memory)

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self.attempt()

    async def recover(self, run, *, after=None):
        if after is not None:
            self.uid = uuid.uuid4().hex
            async with AsyncRunMemory(local(self.file, run=self.uid)) as copy:
                journal = copy.journal("agent-runs")
                await journal.resume()
                for call in self.calls[:after]:
                    await journal.call(call.id, lambda result: result, call.payload)
        self.memory = AsyncRunMemory(local(self.file, run=self.uid))
        for capability in self.agent.root_capability.capabilities:
            if hasattr(capability, "recorder"):
                capability.recorder = Recorder(self.memory)
        return await self.attempt()

    async def attempt(self):
        async with self.memory as memory:
            try:
                output = (await self.agent.run(self.prompt)).output
            except Exception as error:
                output = error
            self.calls = await memory.journal("agent-runs").transcript.read(types=["hived.call"])
        return EngineRun(self.uid, output, [call.id for call in self.calls])


class TestHivedDurability(DurableEngineSuite):
    @pytest.fixture
    def engine(self, data_file):
        return Engine(data_file)
