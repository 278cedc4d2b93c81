import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from hived_memory import AsyncRunMemory, RunMemory
from hived_memory.integrations.langgraph import HivedSaver


def test_all_of_langgraphs_conformance_suite_passes(hive, style):
    @checkpointer_test(name="HivedSaver")
    async def new_saver():
        if style == "sync":
            with RunMemory(hive.grant()) as memory:
                yield HivedSaver(memory)
        else:
            async with AsyncRunMemory(hive.grant()) as memory:
                yield HivedSaver(memory)

    results = asyncio.run(validate(new_saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert all(result.detected for result in results)
    assert sum(result.tests_passed for result in results) == 81
