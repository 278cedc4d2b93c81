import threading
from datetime import UTC, datetime, timedelta

import pytest
from grpc import StatusCode

from hived_memory import (
    ConfigError,
    DataLossError,
    Event,
    InvalidInputError,
    IsolationError,
    Issuer,
    NotFoundError,
    Operator,
    PermissionDeniedError,
    Run,
    RunClosedError,
    RunMemory,
    mapping,
    rpcs,
)
from hived_memory.clients.runtime import run_blocking
from hived_memory.grant import read_claims
from hived_memory.keeper.access import Clients
from hived_memory.keeper.difference import changes
from hived_memory.keeper.issuer import signer_of
from hived_memory.keeper.retention import Hold
from hived_memory.server.call import StatusError
from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.testing import Hive
from hived_memory.tokens import SigningKey

SET_UPS = {
    "guard": {"profile": "s3", "guard": True},
    "bare mindD": {"profile": "postgres"},
    "stub over HTTP": {"http": True},
}
on_mindd = pytest.mark.parametrize("server", ["guard", "bare mindD"], indirect=True)
SHARED = {"shared": {"session": "write"}}


@pytest.fixture(scope="module", params=SET_UPS)
def server(request):
    with Hive(**SET_UPS[request.param]) as hive:
        yield hive


@pytest.fixture
def colony(request):
    return request.node.originalname


@pytest.fixture
def operator(server):
    return Operator(server.issuer)


def work(hive, colony, uid, *, steps=2, share=False):
    """A Run that has used every block."""
    run = Run(colony, "researcher", uid, session="chat")
    with RunMemory(hive.grant(run, **SHARED)) as memory:
        memory.resume()
        for step in range(1, steps + 1):
            memory.commit({"step": step}, [Event("said", step, role="user")])
        memory.flush()
        memory.kv.put("plan", b"12345")
        memory.artifacts.put("report", b"1234567")
        memory.knowledge.add("bees dance")
        memory.log("tools").append(Event("called"))
        if share:
            team = memory.shared("session")
            team.kv.put("plan", b"ours")
            team.artifacts.put("report", b"ours")
            team.knowledge.add("bees dance")
            team.log("tools").append(Event("called"))
    return run


def talk(hive, colony, uid):
    """A Run with three events, which is all that retention looks at."""
    with RunMemory(hive.grant(Run(colony, "researcher", uid))) as memory:
        memory.resume()
        memory.commit({"step": 2}, [Event("said", 1), Event("said", 2)])
        memory.flush()
        memory.log("tools").append(Event("called"))
    return memory.run


def holdings(blocks):
    return (
        len(blocks.kv.list()),
        len(blocks.artifacts.list()),
        len(blocks.knowledge.search("bees dance")),
        [entry.type for entry in blocks.log("tools").read()],
    )


def another_client(hive, colony, prefix):
    namespaces = signer_of(hive.issuer).settings.namespaces_of(colony)
    ops = ("episodic.append", "episodic.range", "kv.put", "kv.scan")
    claims = mapping.operator_claims(colony, namespaces=namespaces, ops=ops, prefixes=[prefix])
    return Clients(hive.endpoint, lambda: signer_of(hive.issuer).operator_token(claims), namespaces)


def sessions(client):
    async def read():
        return [each.session_id async for each in client.episodic.range("", include_deleted=True)]

    return run_blocking(read())


def now(hive):
    return datetime.fromtimestamp(hive.clock(), UTC)


def abandon(hive, run):
    """Commit an event, and die before it is shipped."""
    fault = hive.faults.die(1, op="episodic.append")
    with RunMemory(hive.grant(run)) as memory:
        memory.resume()
        memory.commit("last", [Event("last words")])
        assert fault.struck.wait(60)


def test_reading_a_run(server, operator, colony):
    run = work(server, colony, "a/b c_%")
    work(server, colony, "a", steps=1)
    talk(server, f"{colony}-other", "elsewhere")
    with RunMemory(server.grant(Run(colony, "scribe", "no journal"))) as memory:
        memory.kv.put("key", b"value")

    listed = [(each.uid, each.agent, each.step) for each in operator.runs(colony)]
    assert listed == [
        ("a", "researcher", 1),
        (run.uid, "researcher", 2),
        ("no journal", "scribe", 0),
    ]
    shown = operator.show(colony, run.uid)
    assert (shown.run.status, shown.run.events, shown.run.unshipped_events) == ("open", 2, 0)
    assert [each[:2] for each in shown.attempts] == [(1, 0)]
    assert [shown.usage[part] for part in ("kv", "artifacts")] == [(1, 5), (1, 7)]
    assert shown.usage["transcript"].records == 2
    assert [each.payload for each in operator.transcript(colony, run.uid, last=1)] == [2]
    first, second = operator.checkpoints(colony, run.uid)
    assert second.ref == shown.ref
    assert operator.state(colony, run.uid, first.ref).state == {"step": 1}
    (change,) = operator.diff(colony, run.uid, 1)
    assert (change.kind, change.path, change.before, change.after) == ("changed", ("step",), 1, 2)


def test_following_does_not_disturb_the_drone_and_ends_with_the_run(server, operator, colony):
    run, seen = Run(colony, "agent", "live"), []
    follower = threading.Thread(
        target=lambda: seen.extend(operator.follow(colony, run.uid, missing_ok=True))
    )
    follower.start()
    with RunMemory(server.grant(run)) as memory:
        memory.resume()
        for step in range(3):
            memory.commit(step, [Event("said", step)])
            assert operator.show(colony, run.uid).run.step == step + 1
        operator.close(colony, run.uid)
        with pytest.raises(RunClosedError):
            memory.commit("late")
    follower.join(60)
    assert not follower.is_alive()
    assert [entry.payload for entry in seen] == [0, 1, 2]


def test_close_ships_a_dead_runs_outbox_in_its_name(server, operator, colony):
    run = Run(colony, "researcher", "dead")
    abandon(server, run)
    assert operator.info(colony, run.uid).unshipped_events == 1
    closed = operator.close(colony, run.uid)
    assert (closed.status, closed.unshipped_events, closed.unshipped_checkpoints) == (
        "closed",
        0,
        0,
    )
    assert operator.close(colony, run.uid) == closed
    (entry,) = operator.transcript(colony, run.uid)
    assert (entry.type, entry.author) == ("last words", ("researcher", "dead"))


@on_mindd
def test_a_mistyped_uid_creates_nothing(server, operator, colony):
    talk(server, colony, "typo-and-more")
    for method in ("info", "show", "transcript", "checkpoints", "state", "close", "purge"):
        with pytest.raises(NotFoundError, match="'typo'"):
            getattr(operator, method)(colony, "typo")
    with pytest.raises(NotFoundError):
        next(operator.follow(colony, "typo"))
    assert [run.uid for run in operator.runs(colony)] == ["typo-and-more"]


@on_mindd
def test_a_run_can_be_fenced_before_it_writes(server, operator, colony):
    assert operator.close(colony, "early", missing_ok=True).status == "closed"
    assert [run.uid for run in operator.runs(colony)] == ["early"]
    with (
        RunMemory(server.grant(Run(colony, "a", "early"))) as memory,
        pytest.raises(RunClosedError),
    ):
        memory.resume()


def test_purge_erases_one_run_and_nothing_else(server, operator, colony):
    run, sibling = (work(server, colony, uid, share=True) for uid in ("r1", "r10"))
    report = operator.purge(colony, run.uid)
    assert (report.kv_keys, report.knowledge_records, report.artifacts) == (1, 1, 1)
    assert report.journal_records > 0
    assert (report.events_tombstoned, report.events_not_erased) == (3, 3)
    assert operator.purge(colony, run.uid) == type(report)(
        events_not_erased=3, is_fenced=report.is_fenced
    )

    assert operator.show(colony, run.uid).usage["journal"].records == 1
    assert operator.transcript(colony, run.uid) == []
    with RunMemory(server.grant(run, attempt=9, **SHARED)) as memory:
        assert holdings(memory) == (0, 0, 0, ["hived.purged"])
        assert holdings(memory.shared("session")) == (1, 1, 2, ["called", "called"])
        with pytest.raises(RunClosedError):
            memory.resume()
    with RunMemory(server.grant(sibling)) as memory:
        assert holdings(memory) == (1, 1, 1, ["called"])
        assert (memory.resume().step, len(memory.transcript.read())) == (2, 2)


@on_mindd
def test_retention_stops_at_an_open_run(server, operator, colony):
    for uid in ("old", "busy", "behind"):
        talk(server, colony, uid)
    since = now(server)
    talk(server, colony, "young")
    for uid in ("old", "behind", "young"):
        operator.close(colony, uid)

    planned = operator.retain(colony, since=since, dry_run=True)
    assert len(operator.transcript(colony, "old")) == 2
    assert operator.retain(colony, since=since) == planned
    assert (planned.erased, planned.held_back, planned.holds) == (3, 6, (Hold("open", "busy"),))
    assert operator.transcript(colony, "old") == []
    assert len(operator.transcript(colony, "busy")) == 2
    assert operator.state(colony, "old").state == {"step": 2}

    operator.purge(colony, "busy")
    report = operator.retain(colony, since=since)
    assert (report.erased, report.holds) == (6, ())
    assert operator.purge(colony, "busy").events_not_erased == 0
    assert len(operator.transcript(colony, "young")) == 2
    assert operator.retain(colony, since=since).erased == 0


@on_mindd
def test_retention_keeps_shared_logs_unless_asked(server, operator, colony):
    run = work(server, colony, "sender", share=True)
    with RunMemory(
        server.grant(Run(colony, "agent", "reader", session="chat"), **SHARED)
    ) as reader:
        reader.resume()
        with RunMemory(server.grant(run, **SHARED)) as sender:
            sender.shared("session").mailbox.send("reader", "unread")
        operator.close(colony, run.uid)
        team = reader.shared("session")

        report = operator.retain(colony, since=now(server))
        assert (report.erased, [hold.kind for hold in report.holds]) == (3, ["shared", "shared"])
        assert len(team.log("tools").read()) == 1

        report = operator.retain(colony, since=now(server), shared=True)
        assert (report.erased, report.holds) == (1, (Hold("open", "reader"),))
        assert (team.log("tools").read(), len(team.mailbox.read())) == ([], 1)


@on_mindd
def test_retention_keeps_what_other_clients_stored(server, operator, colony):
    with another_client(server, colony, "crm/") as client:
        run_blocking(client.episodic.append("crm/chat", "note", b"x", {}, dedup_key=""))
        operator.close(colony, talk(server, colony, "done").uid)
        report = operator.retain(colony, since=now(server))
        assert (report.erased, report.holds) == (0, (Hold("foreign", ""),))
        assert "crm/chat" in sessions(client)

        assert operator.retain(colony, since=now(server), foreign=True).holds == ()
        assert "crm/chat" not in sessions(client)
    operator.close(colony, talk(server, colony, "next").uid)
    assert operator.retain(colony, since=now(server)).erased == 3


def test_retention_waits_for_an_outbox_and_for_a_run_with_only_logs(hive):
    operator, run = Operator(hive.issuer), talk(hive, "test", "dead")
    abandon(hive, run)
    hive.faults.die(1, op="episodic.append")
    with pytest.raises(PermissionDeniedError):
        operator.close("test", run.uid)
    with RunMemory(hive.grant(Run("test", "scribe", "logger"))) as memory:
        memory.log("notes").append(Event("noted"))

    report = operator.retain("test", since=now(hive))
    assert (report.erased, report.holds) == (0, (Hold("unshipped", "dead"), Hold("open", "logger")))
    for uid in ("dead", "logger"):
        operator.close("test", uid)
    assert operator.retain("test", since=now(hive)).erased == 5
    with pytest.raises(InvalidInputError, match="time zone"):
        operator.retain("test", since=datetime.now())


@pytest.mark.parametrize("block", ["artifact", "semantic", "episodic"])
def test_a_run_without_a_journal_can_be_purged(hive, block):
    run = hive.run()
    with RunMemory(hive.grant(run, blocks=[block])) as memory:
        if block == "artifact":
            memory.artifacts.put("report", b"x")
        elif block == "semantic":
            memory.knowledge.add("bees")
        else:
            memory.log("notes").append(Event("noted"))
    report = Operator(hive.issuer).purge(run.colony, run.uid)
    assert report.artifacts + report.knowledge_records + report.events_tombstoned == 1


def test_a_long_log_is_tombstoned_in_batches_and_tokens_are_renewed(hive):
    run = hive.run()
    with RunMemory(hive.grant(run)) as memory:
        memory.resume()
        memory.log("long").append(*[Event("byte", b"x")] * 1001)

    def tokens_run_out(what, count):
        if what == "events tombstoned":
            hive.clock.advance(timedelta(minutes=3))

    operator = Operator(hive.issuer, progress=tokens_run_out)
    assert operator.purge(run.colony, run.uid).events_tombstoned == 1001
    assert operator.purge(run.colony, run.uid).events_tombstoned == 0


def test_a_purge_that_dies_at_any_write_can_be_repeated(hive):
    operator = Operator(hive.issuer)
    for write in range(1, 6):
        run = work(hive, "test", f"run-{write}", steps=1)
        hive.faults.die(write, after=True)
        with pytest.raises(PermissionDeniedError):
            operator.purge("test", run.uid)
        assert operator.purge("test", run.uid).events_not_erased == 2
        with RunMemory(hive.grant(run)) as memory:
            assert holdings(memory) == (0, 0, 0, ["hived.purged"])


def test_retention_keeps_the_shared_events_and_mail_of_runs_without_a_head(hive):
    operator, reader = Operator(hive.issuer), "the reader/é"
    with RunMemory(hive.grant(Run("test", "a", "writer", session="chat"), **SHARED)) as memory:
        memory.shared("session").log("notes").append(Event("noted"))
        memory.shared("session").mailbox.send(reader, "unread")

    def retain():
        report = operator.retain("test", since=now(hive), shared=True)
        return report.erased, report.holds

    assert retain() == (0, (Hold("open", "writer"),))
    operator.close("test", "writer", missing_ok=True)
    assert retain() == (1, (Hold("open", reader),))
    with RunMemory(hive.grant(Run("test", "a", reader, session="chat"), **SHARED)) as memory:
        assert len(memory.shared("session").mailbox.read()) == 1
    operator.close("test", reader, missing_ok=True)
    assert retain() == (1, ())


def spoil_head(hive, run, spoil, *, as_rival=False):
    with another_client(hive, run.colony, mapping.ALL_RUNS) as client:
        prefix = mapping.Scope.of_run(run.uid).head_prefix
        (head,) = run_blocking(client.kv.scan(prefix, values=True))
        for key in [prefix + "f" * 16] * 2 if as_rival else [head.key]:
            run_blocking(client.kv.put(key, spoil(head.value), {}))


@pytest.mark.parametrize("as_rival", [False, True], ids=["corrupt", "two heads"])
def test_a_damaged_head_holds_retention_until_it_is_purged(hive, as_rival):
    operator, run = Operator(hive.issuer), work(hive, "test", "broken one")
    spoil_head(hive, run, lambda head: head if as_rival else b"junk", as_rival=as_rival)
    assert [(each.uid, each.status) for each in operator.runs("test")] == [(run.uid, "damaged")]
    assert operator.show("test", run.uid).run.status == "damaged"
    report = operator.retain("test", since=now(hive))
    assert (report.erased, report.holds) == (0, (Hold("damaged", run.uid),))
    with pytest.raises(DataLossError, match="can be purged"):
        operator.close("test", run.uid)

    assert operator.purge("test", run.uid).kv_keys == 1
    assert operator.info("test", run.uid).status == "purged"
    assert operator.retain("test", since=now(hive)).holds == ()
    with RunMemory(hive.grant(run, attempt=2)) as memory, pytest.raises(RunClosedError):
        memory.resume()


@pytest.mark.parametrize("as_rival", [False, True], ids=["alone", "two heads"])
def test_a_head_in_a_newer_format_holds_up_only_its_own_run(hive, as_rival):
    operator = Operator(hive.issuer)
    operator.close("test", talk(hive, "test", "done").uid)
    run = talk(hive, "test", "newer")
    spoil_head(hive, run, lambda head: b"HVJ\x03" + head[4:], as_rival=as_rival)
    with pytest.raises(ConfigError, match="upgrade"):
        operator.purge("test", run.uid)

    status = "damaged" if as_rival else "unreadable"
    listed = {each.uid: each.status for each in operator.runs("test")}
    assert listed == {"done": "closed", "newer": status}
    report = operator.retain("test", since=now(hive))
    assert (report.erased, report.holds) == (3, (Hold(status, "newer"),))


class OwnStub:
    """A stub with only some blocks, that records each call's claims and can refuse an op."""

    def __init__(self, blocks=mapping.BLOCKS, refused=None):
        key, self.claims = SigningKey.generate(), []
        embedder = {"embedder": {"provider": "fake", "dimensions": 8}}
        config = {
            "server": {"grpc": {"tcp": "127.0.0.1:0"}},
            "auth": {"paseto": {"public_key_hexes": [key.public_hex]}},
            "backends": [{"name": "all", "driver": "memory"}],
            "namespaces": [
                {"block": block, "name": "hived", "backend": "all"}
                | (embedder if block == "semantic" else {})
                for block in blocks
            ],
        }

        def layer(handler):
            def record(call, request):
                self.claims.append(read_claims(call.headers[rpcs.TOKEN_HEADER]))
                if call.rpc.op == refused:
                    raise StatusError(StatusCode.PERMISSION_DENIED, "policy: denied by audit")
                return handler(call, request)

            return record

        self._stub, self._key = Stub(Config.model_validate(config), intercept=layer), key

    def __enter__(self):
        self._stub.start()
        self.issuer = Issuer(endpoint=self._stub.endpoint, signing_key=self._key.secret_hex)
        self.grant = self.issuer.grant
        return self

    def __exit__(self, *_):
        self._stub.__exit__()


def test_purge_copes_with_missing_namespaces():
    with OwnStub(["kv", "episodic"]) as stub:
        with RunMemory(stub.grant(Run("test", "agent", "small"))) as memory:
            memory.resume()
            memory.commit(1, [Event("said")])
        operator = Operator(stub.issuer)
        assert operator.show("test", "small").usage["artifacts"] == (0, 0)
        report = operator.purge("test", "small")
        assert (report.absent_blocks, report.events_tombstoned) == (("semantic", "artifact"), 1)
        with pytest.raises(NotFoundError):
            operator.purge("test", "typo")


def test_purge_erases_the_rest_when_policy_refuses_one_block():
    with OwnStub(refused="semantic.expire") as stub:
        run = work(stub, "test", "audited")
        with pytest.raises(PermissionDeniedError, match=r"except in semantic .*denied by audit"):
            Operator(stub.issuer).purge("test", run.uid)
        with RunMemory(stub.grant(run)) as memory:
            assert holdings(memory) == (0, 0, 1, ["hived.purged"])


def test_reading_uses_short_tokens_that_cannot_write_or_leave_the_run():
    with OwnStub() as stub:
        work(stub, "test", "r")
        stub.claims.clear()
        operator = Operator(stub.issuer)
        for read in (operator.show, operator.transcript, operator.checkpoints, operator.state):
            read("test", "r")
    reads = {op for ops in mapping.READ_OPS.values() for op in ops}
    assert stub.claims
    for claims in stub.claims:
        assert set(claims["ops"]) <= reads
        assert set(claims["key_prefixes"]) <= set(mapping.Scope.of_run("r").prefixes)
        life = datetime.fromisoformat(claims["exp"]) - datetime.fromisoformat(claims["iat"])
        assert life <= timedelta(minutes=5)


def test_a_refused_token_names_the_way_out():
    with Hive("postgres") as hive:
        key = hive.environment["HIVED_MEMORY_SIGNING_KEY"]
        with pytest.raises(IsolationError, match="guard"):
            Operator(Issuer(endpoint=hive.endpoint, signing_key=key, isolation="run")).runs("test")
    with Hive() as hive, pytest.raises(ConfigError, match="doctor"):
        Operator(Issuer(endpoint=hive.endpoint, signing_key=key)).runs("test")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": float("nan")}, {"a": float("nan")}, []),
        ([1, "x", 0.0], [True, "x", -0.0], [("changed", (0,)), ("changed", (2,))]),
        ({"a": 1}, {"a": 1.0}, [("changed", ("a",))]),
        ({1: "x"}, {True: "x"}, [("removed", (1,)), ("added", (True,))]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, [("reordered", ())]),
        ([1, 2, 3], [2, 3, 4], [("removed", (0,)), ("added", (2,))]),
        ({"m": [{"t": "a"}]}, {"m": [{"t": "b"}]}, [("changed", ("m", 0, "t"))]),
        ([0, 1] * 200, [5] + [0, 1] * 200, [("added", (0,))]),
        ([1], (1,), [("changed", ())]),
    ],
)
def test_the_difference_between_states(before, after, expected):
    assert [(change.kind, change.path) for change in changes(before, after)] == expected
