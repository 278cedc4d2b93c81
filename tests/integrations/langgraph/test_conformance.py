import asyncio
import uuid

from langgraph.checkpoint.conformance import checkpointer_test, validate

from hived_memory import AsyncRunMemory, RunMemory, local
from hived_memory.integrations.langgraph import HivedSaver


def test_all_of_langgraphs_conformance_suite_passes(tmp_path, style):
    @checkpointer_test(name="HivedSaver")
    async def new_saver():
        grant = local(tmp_path / "agent.db", run=str(uuid.uuid4()))
        if style == "sync":
            with RunMemory(grant) as memory:
                yield HivedSaver(memory)
        else:
            async with AsyncRunMemory(grant) as memory:
                yield HivedSaver(memory)

    results = asyncio.run(validate(new_saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert all(result.detected for result in results)
    assert sum(result.tests_passed for result in results) == 81
