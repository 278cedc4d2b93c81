import asyncio
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    TextPart,
    Tool,
    ToolCallPart,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as SchemaModel

from hived_memory import InvalidInputError, StaleAttemptError, UsageError
from hived_memory.integrations.pydantic_ai import HivedDurability, idempotency_key
from tests.integrations.attempts import Attempts, commit, done
from tests.integrations.pydantic_ai.billing import CALLS, biller, results_in

pytestmark = pytest.mark.anyio


@pytest.fixture
def counter():
    """Makes agents whose every live reply is the next number."""
    numbers = count(1)

    async def respond(*_):
        await asyncio.sleep(0)
        return ModelResponse([TextPart(str(next(numbers)))])

    def make(memory):
        agent = Agent(FunctionModel(respond), capabilities=[HivedDurability(memory)])

        async def ask(prompt, **options):
            return int((await agent.run(prompt, **options)).output)

        ask.agent = agent
        return ask

    return make


def calling(*tools, **arguments):
    """Calls each tool at once, and then answers with their results."""

    async def respond(messages, _):
        if results := results_in(messages):
            return ModelResponse([TextPart(repr(results))])
        return ModelResponse([ToolCallPart(tool, arguments) for tool in tools])

    return FunctionModel(respond)


async def test_the_transcript_shows_each_reply_and_result(data_file, style):
    async with Attempts(data_file, style)() as memory:
        await biller(memory, lambda *_: None, name="biller").run("Pay")
        calls = await done(memory.journal("agent-runs").transcript.read(types=["hived.call"]))
    first, *payments, last = calls
    assert first.id.startswith("biller-") and first.id.endswith("/1/model")
    assert [part["args"] for part in first.payload["parts"]] == [{"invoice": 17}, {"invoice": 23}]
    assert sorted(each.payload["result"] for each in payments) == ["paid 17", "paid 23"]
    assert last.payload["parts"][0]["content"] == "paid 17, paid 23"


async def test_runs_replay_until_the_caller_commits(attempt, counter):
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask("a"), await ask("a"), await ask("b")] == [1, 2, 3]
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask(prompt) for prompt in "cbaaa"] == [4, 3, 1, 2, 5]
        await commit(memory)
        assert await ask("a") == 6
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask("b"), await ask("a")] == [7, 6]


async def test_another_history_or_another_user_is_another_request(attempt, counter):
    @dataclass
    class Deps:
        user: str
        token: str = field(repr=False)
        client: object = field(default_factory=object)

    async def chat(ask, opening):
        history = (await ask.agent.run(opening)).all_messages()
        return await ask("yes", message_history=history)

    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask("me", deps=Deps("ann", "old")), await chat(ask, "tea?")] == [1, 3]
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask("me", deps=Deps("bob", "new")), await chat(ask, "jam?")] == [4, 6]
        assert [await ask("me", deps=Deps("ann", "new")), await chat(ask, "tea?")] == [1, 3]


async def test_deps_that_say_what_a_run_is_about_tell_runs_apart(attempt, counter):
    def deps(n):
        return [Path(str(n)), [n], n / 2, {"day": date(2027, 1, n)}, {"sum": Decimal(n)}]

    for number, expected in (1, [1, 2, 3, 4, 5]), (2, [6, 7, 8, 9, 10]), (1, [1, 2, 3, 4, 5]):
        async with attempt() as memory:
            ask = counter(memory)
            assert [await ask("sum up", deps=each) for each in deps(number)] == expected


async def test_runs_at_once_keep_their_own_replies(data_file, style, counter):
    attempt = Attempts(data_file, style)
    async with attempt() as memory:
        a, b, again = await asyncio.gather(*map(counter(memory), "aba"))
        assert {a, b, again} == {1, 2, 3}
    async with attempt() as memory:
        assert await asyncio.gather(*map(counter(memory), "baa")) == [b, a, again]


async def test_a_commit_during_a_run_does_not_lose_it(attempt, counter):
    notes, is_waiting = [], asyncio.Event()

    async def stall(_, output):
        is_waiting.set()
        await asyncio.Future()

    async with attempt() as memory:
        agent = biller(memory, lambda what, *_: notes.append(what))
        agent.output_validator(stall)
        running = asyncio.create_task(agent.run("Pay"))
        await is_waiting.wait()
        await commit(memory)
        await counter(memory)("meanwhile")
        running.cancel()
        await asyncio.wait([running])
    async with attempt() as memory:
        await biller(memory, lambda what, *_: notes.append(what)).run("Pay")
    assert sorted(notes) == sorted(CALLS)


async def test_a_run_that_raised_goes_on_when_it_is_tried_again(data_file, style):
    notes = []

    def note(what, *_):
        notes.append(what)
        if notes.count("model 2") == 1:
            raise ModelHTTPError(500, "scripted")

    async with Attempts(data_file, style)() as memory:
        agent = biller(memory, note)
        with pytest.raises(ModelHTTPError):
            await agent.run("Pay")
        assert (await agent.run("Pay")).output == "paid 17, paid 23"
    assert sorted(notes) == sorted([*CALLS, "model 2"])


async def test_a_run_that_failed_on_its_replies_starts_afresh(attempt):
    replies = iter([ToolCallPart("nonsense"), ToolCallPart("nonsense"), TextPart("sense")])
    async with attempt() as memory:
        model = FunctionModel(lambda *_: ModelResponse([next(replies)]))
        agent = Agent(model, capabilities=[HivedDurability(memory)])
        with pytest.raises(UnexpectedModelBehavior):
            await agent.run("Go")
        assert (await agent.run("Go")).output == "sense"


async def test_old_runs_are_not_read_again_for_ever(attempt, counter, monkeypatch):
    monkeypatch.setattr("hived_memory.integrations.recording._FORGOTTEN_AT_ONCE", 3)
    for expected in ([1, 2, 3, 4], [5, 6, 7, 8]):
        async with attempt() as memory:
            ask = counter(memory)
            for number in expected:
                assert await ask("next") == number
                await commit(memory)
    async with attempt() as memory:
        assert len((await memory.journal("agent-runs").resume()).events) <= 6


async def test_streams_retries_and_structured_output_replay(attempt):
    class Receipt(BaseModel):
        due: date

    tries, seen, results = [], [], []

    def flaky() -> date:
        tries.append(1)
        if len(tries) == 1:
            raise ModelRetry("again")
        return date(2020, 1, 2)

    async def handler(_, events):
        seen.extend([type(event).__name__ async for event in events])

    for _ in range(2):
        async with attempt() as memory:
            seen.clear()
            durability = HivedDurability(memory, event_stream_handler=handler)
            agent = Agent(
                SchemaModel(), tools=[flaky], output_type=Receipt, capabilities=[durability]
            )
            async with agent.run_stream("Go") as stream:
                results.append((await stream.get_output(), stream.usage, "PartStartEvent" in seen))
    (output, usage, was_live), replayed = results
    assert isinstance(output, Receipt) and was_live and len(tries) == 2
    assert replayed == (output, usage, False)


async def test_deferred_tools_replay_only_under_the_same_decision(attempt):
    payments = []

    def pay() -> str:
        payments.append(1)
        return "paid"

    async def decide(is_approved):
        async with attempt() as memory:
            agent = Agent(
                calling("pay"),
                tools=[Tool(pay, requires_approval=True)],
                output_type=[str, DeferredToolRequests],
                capabilities=[HivedDurability(memory)],
            )
            asked = await agent.run("Pay")
            results = DeferredToolResults(
                approvals={asked.output.approvals[0].tool_call_id: is_approved}
            )
            history = asked.all_messages()
            return (await agent.run(message_history=history, deferred_tool_results=results)).output

    assert "denied" in await decide(False)
    assert [await decide(True), await decide(True)] == ["['paid']"] * 2
    assert payments == [1]


async def test_a_fallbacks_reply_replays_though_the_first_model_is_back(data_file, style):
    def down(*_):
        raise ModelHTTPError(503, "first")

    def saying(text):
        return FunctionModel(lambda *_: ModelResponse([TextPart(text)]))

    attempt = Attempts(data_file, style)
    for first in (FunctionModel(down), saying("first")):
        async with attempt() as memory:
            second = saying("second")
            durability = HivedDurability(memory, models={"second": second})
            agent = Agent(first, capabilities=[ModelFallback(second), durability])
            assert (await agent.run("Go")).output == "second"


async def test_an_agent_inside_a_tool_belongs_to_that_call(attempt, counter):
    answers = []

    async def run(memory, last_fails):
        async def delegate() -> int:
            answers.append(await counter(memory)("same question"))
            if last_fails and len(answers) == 2:
                raise RuntimeError
            return answers[-1]

        tools = [Tool(delegate, sequential=True)]
        model = calling("delegate", "delegate")
        return await Agent(model, tools=tools, capabilities=[HivedDurability(memory)]).run("Go")

    async with attempt() as memory:
        with pytest.raises(RuntimeError):
            await run(memory, last_fails=True)
    async with attempt() as memory:
        assert (await run(memory, last_fails=False)).output == "[1, 2]"


async def test_many_tools_wait_for_each_other_on_a_blocking_handle(data_file):
    barrier = asyncio.Barrier(40)

    async def meet() -> str:
        await barrier.wait()
        return await asyncio.to_thread(idempotency_key)

    async with Attempts(data_file, "sync")() as memory:
        agent = Agent(calling(*["meet"] * 40), tools=[meet], capabilities=[HivedDurability(memory)])
        assert len(set((await agent.run("Go")).output.split())) == 40
    with pytest.raises(UsageError, match="inside a tool"):
        idempotency_key()


async def test_a_tool_whose_result_cannot_be_kept_does_not_run_again(attempt):
    runs = []

    def lock() -> object:
        runs.append(1)
        return asyncio.Lock()

    for _ in range(2):
        async with attempt() as memory:
            agent = Agent(calling("lock"), tools=[lock], capabilities=[HivedDurability(memory)])
            with pytest.raises(InvalidInputError, match=r"has run, but .* cannot serialize"):
                await agent.run("Go")
    assert runs == [1]


async def test_a_replaced_attempt_runs_no_tool(attempt, counter):
    notes = []
    async with attempt() as old, attempt() as new:
        await counter(old)("a")
        await counter(new)("b")
        with pytest.raises(StaleAttemptError):
            await biller(old, notes.append).run("Pay")
    assert notes == ["model 0"]
