"""Idle readers make no calls, and hear of news whichever way it came."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hived_memory import Event, Issuer, Operator, Run, RunMemory, UsageError, local, rpcs
from hived_memory.clients import polling
from hived_memory.journal import following
from tests.server.harness import KEEPER_KEY, WITH_GATEWAY, Spy, eventually, refusal

RUN = Run("acme", "researcher", "a")


def issuer_at(endpoint):
    return Issuer(endpoint=endpoint, signing_key=KEEPER_KEY.secret_hex)


@pytest.fixture
def aside():
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def holds(monkeypatch):
    """Each hold that has begun. One lasts longer than a test waits."""
    begun, hold = [], polling.Poll._hold

    async def counted(self, *terms):
        begun.append(terms)
        return await hold(self, *terms)

    monkeypatch.setattr(polling.Poll, "_hold", counted)
    return begun


@pytest.mark.parametrize("driver", ["memory", "postgres"])
def test_news_through_another_guard_is_heard_with_one_tail_and_no_polling(
    lab, aside, holds, driver
):
    tails, ranges = Spy(rpcs.EPISODIC_TAIL), Spy(rpcs.EPISODIC_RANGE)
    mindd = lab.mindd(driver=driver, intercept=lambda handler: tails(ranges(handler)))
    here, there = lab.guard(mindd, server=WITH_GATEWAY), issuer_at(lab.guard(mindd).endpoint)
    writer = lab.enter_context(RunMemory(there.grant(RUN)))
    writer.resume()
    endpoint = here.http_endpoint if driver == "memory" else here.endpoint
    reader = lab.enter_context(RunMemory(issuer_at(endpoint).grant(RUN)))
    mail = aside(reader.mailbox.read, wait=600)
    logged = aside(next, reader.log("tools").follow())
    transcript = reader.transcript.follow()
    committed = aside(next, transcript)

    eventually(lambda: len(holds) == 3 and len(ranges.calls) == 6)
    time.sleep(0.3)
    assert (len(holds), len(ranges.calls), len(tails.calls)) == (3, 6, 1)

    operator = Operator(there)
    operator.send("acme", "a", "hello")
    writer.log("tools").append(Event("called"))
    writer.commit({}, [Event("said")])
    assert mail.result(15)[0].payload == "hello"
    assert (logged.result(15).type, committed.result(15).type) == ("called", "said")

    rest = aside(list, transcript)
    eventually(lambda: len(holds) > 3)
    operator.close("acme", "a")
    assert rest.result(15) == []


def test_a_follower_hears_of_the_close_of_a_run_that_never_began(lab, aside, holds, monkeypatch):
    monkeypatch.setattr(following, "_HEADLESS_LOOK", 0.1)
    issuer = issuer_at(lab.stub().endpoint)
    memory = lab.enter_context(RunMemory(issuer.grant(RUN)))
    memory.kv.put("only", "this")
    followers = [aside(list, each.transcript.follow()) for each in (memory, memory.journal("j"))]
    eventually(lambda: holds)
    Operator(issuer).close("acme", "a")
    assert [each.result(10) for each in followers] == [[], []]


def test_a_reader_of_a_file_hears_of_news_and_stops_with_its_handle(tmp_path, aside, holds):
    with RunMemory(local(tmp_path / "agent.db", run="a")) as memory:
        entries = memory.log("tools").follow()
        first = aside(next, entries)
        eventually(lambda: holds)
        memory.log("tools").append(Event("called"))
        assert first.result(15).type == "called"
        second = aside(next, entries)
        eventually(lambda: len(holds) == 2)
    assert isinstance(second.exception(15), UsageError)


@pytest.mark.parametrize("http", [False, True], ids=["grpc", "http"])
def test_closing_a_handle_ends_its_wait(lab, aside, http):
    spy = Spy(rpcs.EPISODIC_RANGE)
    stub = lab.stub(server=WITH_GATEWAY, intercept=spy)
    with RunMemory(issuer_at(stub.http_endpoint if http else stub.endpoint).grant(RUN)) as memory:
        mail = aside(memory.mailbox.read, wait=600)
        eventually(lambda: any(rpcs.WAIT_HEADER in call.headers for call in spy.calls))
        time.sleep(0.1)
    assert isinstance(mail.exception(15), UsageError)
    eventually(lambda: len(spy.ended) == len(spy.calls))


def test_a_reader_polls_where_mindd_allows_no_tail(lab, aside):
    rule = {"name": "no", "effect": "deny", "match": {"op": ["tail"]}}
    spy = Spy(rpcs.EPISODIC_TAIL)
    issuer = issuer_at(lab.guard(lab.mindd(policy={"rules": [rule]}, intercept=spy)).endpoint)
    log = lab.enter_context(RunMemory(issuer.grant(RUN))).log("tools")
    entry = aside(next, log.follow())
    eventually(lambda: spy.calls)
    log.append(Event("called"))
    assert entry.result(15).type == "called"


def test_a_wait_reaches_no_further_than_its_token(lab):
    a = lab.run(lab.stub())
    token = a.metadata

    def wait(session, seconds="0", watch="0 hived run/a/x"):
        a.metadata = [*token, (rpcs.WAIT_HEADER, seconds), (rpcs.WATCH_HEADER, watch)]
        return [event.cursor for event in a(rpcs.EPISODIC_RANGE, session_id=session)]

    assert wait("run/a/log") == [0, 0]
    assert wait("run/b/log") == []
    for watch in "0 hived run/b/x", "0 other run/a/x":
        assert refusal(wait, "run/a/log", watch=watch).startswith("PERMISSION_DENIED")
    for terms in {"seconds": "nan"}, {"seconds": "301"}, {"watch": "0 hived run/a/%00"}:
        assert refusal(wait, "run/a/log", **terms).startswith("INVALID_ARGUMENT")


def test_the_wait_header_frees_no_other_call_from_its_limits(lab):
    a = lab.run(lab.stub())
    event = a.append("run/a/log")
    a.metadata.append((rpcs.WAIT_HEADER, "300"))
    # It would read the whole Colony, unpaced, and keep its turn however long its reader stalled.
    assert refusal(a, rpcs.EPISODIC_RANGE) == "INVALID_ARGUMENT: hived-wait needs a session_id"
    assert a.append("run/a/log", supersedes=[event.id]).cursor == 2
