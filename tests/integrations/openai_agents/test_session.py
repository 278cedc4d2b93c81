import asyncio

import pytest
from agents import Agent, Runner, Session, SessionSettings, SQLiteSession

from hived_memory.integrations.openai_agents import HivedSession
from tests.integrations.attempts import Attempts, done
from tests.integrations.openai_agents.billing import model

pytestmark = pytest.mark.anyio
SHARING = {"session": "s", "shared": {"session": "write"}}


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


async def test_it_answers_as_the_sqlite_session_does(data_file, style):
    async def use(session):
        seen = [await session.pop_item(), await session.add_items([])]
        await session.add_items(said("a", "\ud83d", "c"))
        (await session.get_items())[0]["content"] = "changed by a reader"
        seen += [await session.get_items(limit) for limit in (None, 0, 1, 9, -1)]
        seen += [await session.pop_item(), await session.get_items()]
        await session.clear_session()
        agent = Agent("a", model=model(lambda _, items: f"{len(items)} seen"))
        for _ in range(3):
            await Runner.run(agent, "go on", session=session)
        return [*seen, await session.get_items(), await session.get_items(9)]

    attempt, settings = Attempts(data_file, style), SessionSettings(limit=3)
    expected = await use(SQLiteSession("chat", session_settings=settings))
    async with attempt() as memory:
        assert isinstance(
            session := HivedSession("chat", memory, session_settings=settings), Session
        )
        assert await use(session) == expected
    async with attempt() as memory:
        assert await HivedSession("chat", memory).get_items() == expected[-1]
        assert await HivedSession("other", memory).get_items() == []


async def test_runs_that_share_a_session_lose_nothing(data_file):
    attempt = Attempts(data_file)
    async with attempt("one", **SHARING) as one, attempt("two", **SHARING) as two:
        sessions = [HivedSession("chat", memory.shared("session")) for memory in (one, two)]
        for text in "abcd":
            await sessions[text in "bd"].add_items(said(text))
        assert [await each.get_items() for each in sessions] == [said(*"abcd")] * 2
        await sessions[0].clear_session()
        await asyncio.gather(*(sessions[text in "xz"].add_items(said(text)) for text in "wxyz"))
        assert sorted(item["content"] for item in await sessions[1].get_items()) == [*"wxyz"]


async def test_reading_disturbs_no_writer(data_file):
    attempt = Attempts(data_file)
    async with attempt() as writer, attempt(access="read") as reader:
        for text in "ab":
            await HivedSession("chat", writer).add_items(said(text))
            assert (await HivedSession("chat", reader).get_items())[-1:] == said(text)
        assert await done(reader.journal_names()) == ["openai-session/chat"]


@pytest.mark.parametrize(("next_input", "length"), [("hi", 2), ("other", 3)])
async def test_an_input_that_got_no_answer_is_not_added_twice(attempt, next_input, length):
    async with attempt() as memory:
        with pytest.raises(ZeroDivisionError):
            agent = Agent("a", model=model(lambda *_: 1 / 0))
            await Runner.run(agent, "hi", session=HivedSession("chat", memory))
    async with attempt() as memory:
        session = HivedSession("chat", memory)
        agent = Agent("a", model=model(lambda _, items: f"{len(items)} seen"))
        assert (await Runner.run(agent, next_input, session=session)).final_output == "1 seen"
        assert len(await session.get_items()) == length
