import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import pytest
from agents import (
    Agent,
    AgentHooks,
    ApplyPatchTool,
    ComputerTool,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    ModelBehaviorError,
    ModelProvider,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    ShellTool,
    ToolOutputImage,
    UserError,
    function_tool,
    handoff,
    output_guardrail,
)
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseApplyPatchToolCall, ResponseFunctionShellToolCall
from pydantic import AfterValidator

from hived_memory import UnavailableError, UsageError
from hived_memory.drone.history import AsyncTranscript
from hived_memory.integrations.openai_agents import HivedSession, durable, idempotency_key
from tests.integrations.attempts import Attempts, commit, done
from tests.integrations.openai_agents.billing import CALLS, agents, call, model, streamed, using

pytestmark = pytest.mark.anyio


@pytest.fixture
def counter():
    """Makes agents whose every live reply is the next number."""
    numbers = count(1)

    def make(memory, session=None):
        agent = durable(Agent("counter", model=model(lambda *_: str(next(numbers)))), memory)

        async def ask(prompt):
            return int((await Runner.run(agent, prompt, session=session)).final_output)

        return ask

    return make


def failing_once(notes, failing):
    def note(what, *_):
        notes.append(what)
        if what == failing and notes.count(what) == 1:
            raise ConnectionError

    return note


async def kinds(session):
    return [item.get("role") or item["type"] for item in await session.get_items()]


async def test_the_transcript_shows_each_reply_and_result(data_file, style):
    async with Attempts(data_file, style)() as memory:
        await Runner.run(durable(agents(lambda *_: None), memory), "Pay")
        calls = await done(memory.journal("agent-runs").transcript.read(types=["hived.call"]))
    results = [each.payload["output"] for each in calls if "/tool/" in each.id]
    assert sorted(results) == ["paid 17", "paid 23", "paid 23"]
    assert sum(each.id.endswith("/model") for each in calls) == 5
    assert calls[-1].payload["output"][0]["content"][0]["text"] == "paid 17, paid 23"


@pytest.mark.parametrize("run", [Runner.run, streamed])
@pytest.mark.parametrize("failing", ["triage 0", "biller 3"])
async def test_a_run_that_raised_goes_on_and_then_replays_whole(attempt, run, failing):
    notes, results = [], []
    async with attempt() as memory:
        agent, session = (
            durable(agents(failing_once(notes, failing)), memory),
            HivedSession("s", memory),
        )
        with pytest.raises(ConnectionError):
            await run(agent, "Pay", session=session)
        results.append(await run(agent, "Pay", session=session))
    async with attempt() as memory:
        session = HivedSession("s", memory)
        results.append(await run(durable(agents(notes.append), memory), "Pay", session=session))
        assert len(await session.get_items()) == 8
    assert sorted(notes) == sorted([*CALLS, failing])
    for result in results:
        assert getattr(result, "text", result.final_output) == "paid 17, paid 23"
        assert result.context_wrapper.usage.requests == 5


@pytest.mark.parametrize("run", [Runner.run, streamed])
@pytest.mark.parametrize(
    ("turns", "owner", "error"),
    [(1, "agent", MaxTurnsExceeded), (9, "agent", ConnectionError), (9, "config", ConnectionError)],
)
async def test_a_run_goes_on_after_too_few_turns_or_a_guardrails_failure(
    attempt, run, turns, owner, error
):
    paid, outages = [], [ConnectionError()] if turns > 1 else []

    @function_tool
    async def pay() -> str:
        paid.append(1)
        return "paid"

    @output_guardrail
    def judge(*_):
        if outages:
            raise outages.pop()
        return GuardrailFunctionOutput(None, False)

    async with attempt() as memory:
        config = RunConfig(output_guardrails=[judge]) if owner == "config" else None
        agent = durable(using(pay).clone(output_guardrails=[] if config else [judge]), memory)
        with pytest.raises(error) as _holds_the_runs_context:
            await run(agent, "Pay", max_turns=turns, run_config=config)
        again = await run(agent, "Pay", run_config=config)
        assert (again.final_output, paid) == ("paid", [1])


async def test_a_cancelled_stream_is_gone_on_with_once_its_tool_has_ended(attempt):
    keys, started = [], asyncio.Event()

    @function_tool
    async def pay() -> str:
        keys.append(idempotency_key())
        if not started.is_set():
            started.set()
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.1)  # It is still cleaning up when the next run begins.
        return "paid"

    async with attempt() as memory:
        agent, session = durable(using(pay), memory), HivedSession("s", memory)
        cancelled = Runner.run_streamed(agent, "Pay", session=session)
        await started.wait()
        cancelled.cancel()
        assert (await Runner.run(agent, "Pay", session=session)).final_output == "paid"
        assert (len(await session.get_items()), keys[0]) == (4, keys[1])


@pytest.mark.parametrize("failing", [1, 2, 3, 4])
async def test_a_run_goes_on_after_its_session_could_not_write(attempt, failing, monkeypatch):
    notes, writes, append = [], count(1), AsyncTranscript.append

    async def flaky(transcript, event):
        if event.type == "session.added" and next(writes) == failing:
            raise UnavailableError("no answer")
        await append(transcript, event)

    monkeypatch.setattr(AsyncTranscript, "append", flaky)
    async with attempt() as memory:
        agent = durable(agents(lambda what, *_: notes.append(what)), memory)
        session = HivedSession("s", memory)
        with pytest.raises(UnavailableError) as kept:  # It keeps the run's context alive.
            await Runner.run(agent, "Pay", session=session)
        await Runner.run(agent, "Pay", session=session)
        assert kept and len(await session.get_items()) == 8
    assert sorted(notes) == sorted(CALLS)


async def test_runs_replay_until_the_caller_commits(attempt, counter):
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask("a"), await ask("a"), await ask("b")] == [1, 2, 3]
    async with attempt() as memory:
        ask = counter(memory)
        assert [await ask(prompt) for prompt in "cbaaa"] == [4, 3, 1, 2, 5]
        await commit(memory)
        assert await ask("b") == 6


async def test_runs_at_once_keep_their_own_replies(attempt):
    notes = []
    async with attempt() as memory:
        agent = durable(agents(lambda what, *_: notes.append(what)), memory)

        async def after(delay):
            await asyncio.sleep(delay)
            return (await Runner.run(agent, "Pay")).final_output

        assert set(await asyncio.gather(*map(after, (0, 0.01, 0.02)))) == {"paid 17, paid 23"}
    assert sorted(notes) == sorted(CALLS * 3)


async def test_a_chat_repeats_its_turns_from_the_first_or_only_the_last(attempt, counter):
    async def chat(*prompts, commits=False):
        async with attempt() as memory:
            session = HivedSession("s", memory)
            answers = [await counter(memory, session)(prompt) for prompt in prompts]
            if commits:
                await commit(memory)
            return answers, len(await session.get_items()) // 2

    assert await chat("hi", "yes", "yes", "no") == ([1, 2, 3, 4], 4)
    assert await chat("hi", "yes", "yes", "no", "so") == ([1, 2, 3, 4, 5], 5)
    assert await chat("so") == ([5], 5)
    assert await chat("yes", "hi", commits=True) == ([6, 7], 7)
    assert await chat("hi") == ([8], 8)


async def test_another_agent_does_not_replay_a_turn(attempt):
    for name in "ab":
        async with attempt() as memory:
            agent = durable(Agent(name, model=ScriptedModel([[assistant_message(name)]])), memory)
            result = await Runner.run(agent, "Who?", session=HivedSession("s", memory))
            assert result.final_output == name


def payer(notes):
    """Pays once, and fails at its first try to answer."""

    @function_tool
    def pay(context: RunContextWrapper) -> str:
        notes.append("pay")
        context.context["paid"] += 1
        return "paid"

    def respond(outputs, _):
        if outputs:
            failing_once(notes, "answer")("answer")
        return outputs[0] if outputs else [call("pay")]

    return Agent("payer", model=model(respond), tools=[pay])


async def test_a_retry_goes_on_although_a_tool_changed_the_context(attempt):
    notes, context = [], {"paid": 0}
    async with attempt() as memory:
        agent = durable(payer(notes), memory)
        with pytest.raises(ConnectionError):
            await Runner.run(agent, "Pay", context=context)
        await Runner.run(agent, "Pay", context=context)
    assert context == {"paid": 1}


async def test_an_agent_used_as_a_tool_adds_no_item_twice_to_its_session(attempt):
    notes = []
    for outcome in pytest.raises(UserError), nullcontext():
        async with attempt() as memory:
            session = HivedSession("inner", memory)
            tool = payer(notes).as_tool("payer", "", session=session, failure_error_function=None)
            respond = model(lambda outputs, _: "ok" if outputs else [call("payer", input="Pay")])
            agent = durable(Agent("a", model=respond, tools=[tool]), memory)
            with outcome:
                await Runner.run(agent, "Go", context={"paid": 0})
            stored = await kinds(session)
    assert stored == ["user", "function_call", "function_call_output", "assistant"]
    assert notes.count("pay") == 1


async def test_an_answer_that_does_not_fit_the_output_type_is_asked_for_again(attempt):
    answers = iter(['{"respo', '{"response": 7}'])
    agent = Agent("a", model=model(lambda *_: next(answers)), output_type=int)
    for outcome in pytest.raises(ModelBehaviorError), nullcontext(), nullcontext():
        async with attempt() as memory:
            with outcome:
                assert (await Runner.run(durable(agent, memory), "Go")).final_output == 7


async def test_another_input_sees_the_turn_that_was_cut_short(attempt):
    async with attempt() as memory:
        agent = durable(agents(failing_once([], "biller 3")), memory)
        with pytest.raises(ConnectionError):
            await Runner.run(agent, "Pay", session=HivedSession("s", memory))
    async with attempt() as memory:
        session, scripted = HivedSession("s", memory), model(lambda *_: "Yes")
        await Runner.run(durable(Agent("a", model=scripted), memory), "Paid?", session=session)
        assert scripted.last_call.input == (await session.get_items())[:-1]
        assert (await kinds(session)).count("user") == 2


@pytest.mark.parametrize("run", [Runner.run, streamed])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_an_approved_tool_runs_once(attempt, run, is_nested):
    payments = []

    @function_tool(needs_approval=True)
    def pay() -> str:
        payments.append(1)
        return "paid"

    for is_saved in (False, True):
        async with attempt() as memory:
            agent = using(using(pay).as_tool("clerk", ""), input="Pay") if is_nested else using(pay)
            agent, session = durable(agent, memory), HivedSession("s", memory)
            state = (await run(agent, "Pay", session=session)).to_state()
            if is_saved:
                state = await RunState.from_json(agent, state.to_json())
            state.approve(state.get_interruptions()[0])
            assert (await run(agent, state, session=session)).final_output == "paid"
            assert await kinds(session) == [
                "user",
                "function_call",
                "function_call_output",
                "assistant",
            ]
    assert payments == [1]
    async with attempt() as memory:
        agent = durable(using(pay), memory)
        waiting = [(await run(agent, "Pay again")).interruptions[0].call_id for _ in range(2)]
        await commit(memory)
    async with attempt() as memory:
        result = await run(durable(using(pay), memory), "Pay again")
    assert len({*waiting, result.interruptions[0].call_id}) == 3


async def test_a_policy_never_judges_arguments_that_validation_changes(attempt):
    async def is_large(_, arguments, __):
        return arguments["amount"] > 10

    @function_tool(needs_approval=is_large)
    def pay(amount: Annotated[int, AfterValidator(lambda amount: amount * 100)]) -> str:
        return "paid"

    agent = Agent("a", model=model(lambda *_: [call("pay", amount=1)]), tools=[pay])
    assert (await Runner.run(agent, "Pay")).interruptions
    async with attempt() as memory:
        assert (await Runner.run(durable(agent, memory), "Pay")).interruptions


@dataclass
class Receipt:
    total: tuple[int, str]


async def test_results_of_any_kind_replay_as_the_model_saw_them(attempt):
    def typed() -> Receipt:
        return Receipt((9, "EUR"))

    def untyped():
        return Receipt((9, "EUR"))

    def unstorable():
        return asyncio.Lock()

    def image():
        return ToolOutputImage(image_url="data:image/png;base64,aGk=")

    def failing():
        raise ValueError(next(numbers))

    numbers, seen = count(), []
    tools = [function_tool(each) for each in (typed, untyped, unstorable, image, failing)]
    for _ in range(2):
        async with attempt() as memory:
            respond = model(lambda outputs, _: "ok" if outputs else [call(t.name) for t in tools])
            result = await Runner.run(durable(Agent("a", model=respond, tools=tools), memory), "Go")
            seen.append(result.to_input_list())
            assert result.new_items[len(tools)].output == Receipt((9, "EUR"))
    assert seen[0] == seen[1]


async def test_shell_commands_and_patches_run_once(attempt):
    effects = []

    class Editor:
        def delete_file(self, operation):
            effects.append(operation.path)

        create_file = update_file = delete_file

    common = {"status": "completed", "id": "item"}
    calls = [
        ResponseFunctionShellToolCall(
            type="shell_call", call_id="a", action={"commands": ["make"]}, **common
        ),
        ResponseApplyPatchToolCall(
            type="apply_patch_call",
            call_id="b",
            operation={"type": "delete_file", "path": "old"},
            **common | {"id": "other"},
        ),
    ]
    tools = [ShellTool(lambda _: effects.append("make") or "built"), ApplyPatchTool(Editor())]
    for _ in range(2):
        async with attempt() as memory:
            agent = Agent("a", model=ScriptedModel([calls, [assistant_message("ok")]]), tools=tools)
            assert (await Runner.run(durable(agent, memory), "Go")).final_output == "ok"
            with pytest.raises(UsageError, match="ComputerTool"):
                durable(Agent("b", tools=[ComputerTool(lambda **_: None)]), memory)
    assert sorted(effects) == ["make", "old"]


async def test_names_hooks_and_handoff_objects_work_as_without_it(attempt):
    asked, ended = [], []

    class Provider(ModelProvider):
        def get_model(self, name):
            asked.append(name)
            return model(lambda *_: "done" if name == "second" else [call("transfer_to_b")])

    class Hooks(AgentHooks):
        async def on_end(self, context, agent, output):
            ended.append(output)

    second = Agent("b", model="second", hooks=Hooks())
    first = Agent("a", model="first", handoffs=[handoff(second)])
    second.handoffs.append(first)
    for _ in range(2):
        async with attempt() as memory:
            config = RunConfig(model_provider=Provider())
            await Runner.run(durable(first, memory), "Go", run_config=config)
    assert (asked, ended) == (["first", "second"], ["done", "done"])
    assert (type(first), first.hooks) == (Agent, None)
