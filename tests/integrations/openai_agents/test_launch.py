"""What the Runner is called with decides which run replays, and which is refused."""

import asyncio
from itertools import count

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelProvider,
    RunConfig,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    UserError,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServerStdio

from hived_memory import RunMemory, UsageError, local
from hived_memory.integrations.openai_agents import HivedSession, durable
from tests.integrations.openai_agents.billing import call, model, streamed, using

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("run", [Runner.run, streamed])


class Counting(ModelProvider):
    """Every live reply of its models is the next number."""

    def __init__(self):
        self.numbers = count(1)

    def get_model(self, _=None):
        return model(lambda *_: str(next(self.numbers)))


@both_ways
@pytest.mark.parametrize("option", ["conversation_id", "previous_response_id"])
async def test_runs_of_other_conversations_are_told_apart(attempt, run, option):
    config = RunConfig(model_provider=Counting())
    for ids, expected in (["ann", "bob"], "12"), ([None, "bob", "cy", "ann"], "3241"):
        async with attempt() as memory:
            agent = durable(Agent("a", model="named"), memory)
            results = [await run(agent, "Yes", run_config=config, **{option: id}) for id in ids]
        assert "".join(result.final_output for result in results) == expected


def test_a_blocking_run_is_told_apart_too_and_can_hold_another(tmp_path):
    counting, loop = Counting(), asyncio.new_event_loop()

    @function_tool
    async def ask() -> str:
        inner = durable(Agent("inner", model=counting.get_model()), memory)
        return (await streamed(inner, "Count")).final_output

    asyncio.set_event_loop(loop)
    try:
        for id, expected in ("ann", "1"), ("bob", "2"), ("ann", "1"):
            with RunMemory(local(tmp_path / "agent.db", run="nightly")) as memory:
                agent = durable(using(ask), memory)
                assert Runner.run_sync(agent, "Go", conversation_id=id).final_output == expected
    finally:
        asyncio.set_event_loop(None)
        loop.close()


async def test_runs_that_go_on_from_other_conversations_are_told_apart(attempt):
    numbers = count(1)
    pay = function_tool(lambda: "paid", name_override="pay", needs_approval=True)
    for ids, expected in (["ann", "bob"], "12"), (["bob", "ann"], "21"):
        async with attempt() as memory:
            respond = model(lambda outputs, _: str(next(numbers)) if outputs else [call("pay")])
            agent, answers = durable(Agent("a", model=respond, tools=[pay]), memory), ""
            for id in ids:
                state = (await Runner.run(agent, "Pay", conversation_id=id)).to_state()
                state.reject(state.get_interruptions()[0])
                answers += (await Runner.run(agent, state)).final_output
        assert answers == expected


async def test_runs_that_reuse_a_context_are_told_apart(attempt):
    counting = Counting()
    for prompts, expected in ("ab", "12"), ("ba", "21"):
        async with attempt() as memory:
            agent = durable(Agent("a", model=counting.get_model()), memory)
            context = RunContextWrapper(None)
            results = [await Runner.run(agent, prompt, context=context) for prompt in prompts]
        assert "".join(result.final_output for result in results) == expected


@both_ways
async def test_a_guardrails_agent_replays_with_its_turn(attempt, run):
    counting, verdicts = Counting(), []

    @input_guardrail(run_in_parallel=False)
    async def judge(_, __, input):
        agent = durable(Agent("judge", model=counting.get_model()), memory)
        verdicts.append((await Runner.run(agent, input)).final_output)
        if len(verdicts) == 3:
            raise ConnectionError
        return GuardrailFunctionOutput(None, False)

    async def say(prompt):
        agent = Agent("a", model=counting.get_model(), input_guardrails=[judge])
        result = await run(durable(agent, memory), prompt, session=HivedSession("s", memory))
        return result.final_output

    async with attempt() as memory:
        assert [await say("hi"), await say("so")] == ["2", "4"]
    async with attempt() as memory:
        with pytest.raises(ConnectionError) as kept:  # It keeps the run's context alive.
            await say("hi")
        assert kept and [await say("hi"), await say("so")] == ["2", "4"]
        assert len(await HivedSession("s", memory).get_items()) == 4
    assert verdicts[:3] == ["1", "3", "1"] and verdicts[-1] == "3"


@both_ways
async def test_what_would_pay_again_is_refused_before_a_model_is_asked(attempt, run):
    counting, foreign = Counting(), SQLiteSession("chat")
    async with attempt() as memory:
        agent = durable(Agent("a", model=counting.get_model()), memory)
        with pytest.raises(UsageError, match=r"SQLiteSession.*use HivedSession"):
            await run(agent, "Pay", session=foreign)
        for config in RunConfig(model=counting.get_model()), {"model": "named"}:
            with pytest.raises(UsageError, match="set the model on the Agent"):
                await run(agent, "Pay", run_config=config)
        first = Agent("first", model=model(lambda *_: [call("transfer_to_a")]), handoffs=[agent])
        with pytest.raises(UsageError, match="a durable agent to start with"):
            await run(first, "Pay")
        assert (await run(agent, "Pay")).final_output == "1"
    assert await foreign.get_items() == []


async def test_an_agent_with_mcp_tools_must_be_durable_to_be_a_tool(attempt):
    class Server(MCPServerStdio):
        async def list_tools(self, *_):
            return []

    inner = Agent("inner", model=Counting().get_model(), mcp_servers=[Server({"command": "none"})])
    async with attempt() as memory:
        with pytest.raises(UserError, match=r"durable\(agent, memory\).as_tool"):
            await Runner.run(durable(using(inner.as_tool("t", ""), input="Go"), memory), "Go")
        outer = using(durable(inner, memory).as_tool("t", ""), input="Go")
        assert (await Runner.run(durable(outer, memory), "Go")).final_output == "1"


async def test_an_agent_that_asks_for_approvals_must_be_durable_behind_a_handoff(attempt):
    def triage(target):
        first = model(lambda *_: [call("transfer_to_payer")])
        return durable(Agent("triage", model=first, handoffs=[handoff(target)]), memory)

    pay = function_tool(lambda: "paid", name_override="pay", needs_approval=True)
    payer = Agent("payer", model=model(lambda *_: [call("pay")]), tools=[pay])
    async with attempt() as memory:
        with pytest.raises(UsageError, match=r"handoff\(durable"):
            await Runner.run(triage(payer), "Pay")
        assert (await Runner.run(triage(durable(payer, memory)), "Pay")).interruptions
