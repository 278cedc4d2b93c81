"""The doctor, and above all that its steps lead to a working set-up when they are followed."""

import os
import shlex
import socket
from contextlib import ExitStack, chdir
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from click.testing import CliRunner

from hived_memory import Event, Issuer, Run, RunMemory, mapping, rpcs
from hived_memory.cli import main
from hived_memory.clients.probe import PROBE_TENANTS
from hived_memory.clients.runtime import run_blocking
from hived_memory.keeper.doctor import checks
from hived_memory.keeper.doctor.checks import diagnose
from hived_memory.keeper.issuer import signer_of
from hived_memory.keeper.operation import Operation
from hived_memory.server import confinement
from hived_memory.server.config import Config
from hived_memory.server.guard import Guard
from hived_memory.server.stub import Stub
from hived_memory.testing import Hive
from hived_memory.tokens import DEVELOPMENT_PUBLIC_KEY, SigningKey

ANY_PORT = "127.0.0.1:0"
FAKE = {"provider": "fake", "dimensions": 64}
ITERATIVE = {"dsn": "postgres://unused?hnsw.iterative_scan=strict_order"}
STOCK = {
    "server": {"grpc": {"tcp": ANY_PORT}, "http": {"addr": ANY_PORT}},
    "auth": {"paseto": {"public_key_hex": DEVELOPMENT_PUBLIC_KEY}},
    "backends": [
        {"name": "pg-main", "driver": "postgres"},
        {"name": "blob-s3", "driver": "s3"},
    ],
    "namespaces": [
        {"block": "kv", "name": "scratchpad", "backend": "pg-main"},
        {"block": "episodic", "name": "events", "backend": "pg-main"},
        {"block": "semantic", "name": "notes", "backend": "pg-main", "embedder": FAKE},
        {"block": "artifact", "name": "blobs", "backend": "blob-s3"},
        {"block": "lease", "name": "locks", "backend": "pg-main"},
        {"block": "graph", "name": "knowledge", "backend": "pg-main"},
    ],
}
STOCK_NAMES = "kv=scratchpad,episodic=events,semantic=notes,artifact=blobs,lease=locks"


def statuses(report):
    return {finding.check: finding.status for finding in report.findings}


def problems(report):
    return {finding.check for finding in report.findings if finding.status == "problem"}


class Newcomer:
    """Has a mindD, and does what the doctor prints; only ports are changed, to free ones."""

    def __init__(self, running, environment):
        self._running, self._environment = running, environment
        self._mindd = self._guard = None
        self._public_keys = {}

    def export(self, **settings):
        for name, value in settings.items():
            self._environment.setenv(f"HIVED_MEMORY_{name.upper()}", value)

    def start(self, *, http=False, **sections):
        self.config, self._http = deepcopy(STOCK | sections), http
        self.restart_mindd()

    def restart_mindd(self):
        if self._guard:  # Restarted too, rather than wait for its next probe.
            self._guard.stop()
        if self._mindd:
            self._mindd.stop()
        stub = Stub(Config.model_validate(self.config), as_mindd=True)
        self._mindd = self._running.enter_context(stub)
        self.config["server"] = {
            "grpc": {"tcp": stub.endpoint},
            "http": {"addr": stub.http_endpoint.removeprefix("http://")},
        }
        if self._guard:
            self._guard.start()
        else:
            self.export(endpoint=stub.http_endpoint if self._http else stub.endpoint)

    def follow_the_doctor(self):
        report = diagnose()
        with patch("hived_memory.cli.doctor.diagnose", return_value=report):  # One visit will do.
            printed = CliRunner().invoke(main, ["doctor"])
        assert printed.exit_code == 1
        for step in report.steps:
            for command in step.commands:
                assert f"\n{command}\n" in printed.stdout
                self._run(shlex.split(command))
            if step.yaml:
                assert f"\n{step.yaml}" in printed.stdout
                self._paste(step)
            if step.id == "restart":
                self.restart_mindd()
        return report

    def _run(self, words):
        match words:
            case ["hived-memory", "keygen", "--out", file]:
                printed = CliRunner().invoke(main, words[1:]).stdout
                self._public_keys[file] = yaml.safe_load(printed)["public_key_hex"]
            case ["hived-memory", "guard", "--config", file]:
                self.start_guard(yaml.safe_load(Path(file).read_text()))
            case ["export", assignment]:
                name, value = assignment.replace("$PWD", str(Path.cwd())).split("=")
                if name == "HIVED_MEMORY_ENDPOINT":
                    assert value == self._guard_address
                    value = self._guard.endpoint
                self._environment.setenv(name, value)
            case ["psql", _, "-c", statement] if "hnsw.iterative_scan = strict_order" in statement:
                for backend in self.config["backends"]:
                    backend["options"] = ITERATIVE
            case ["unset", name]:
                self._environment.delenv(name, raising=False)
            case ["tail", "-c", count, file]:
                self._public_keys[file] = Path(file).read_text()[-int(count) :].strip()
            case _:
                pytest.fail(f"unknown command {words}")

    def start_guard(self, config):
        self._guard_address = config["server"]["grpc"]["tcp"]
        config["server"]["grpc"]["tcp"] = ANY_PORT
        if self._http:  # The gateway cannot tell the gRPC port, so the doctor gives the usual one.
            config["upstream"]["endpoint"] = self._mindd.endpoint
        assert config["upstream"]["endpoint"] == self._mindd.endpoint
        self._guard = self._running.enter_context(Guard(Config.model_validate(config)))
        return self._guard

    def _paste(self, step):
        text = step.yaml
        for file, key in self._public_keys.items():
            text = text.replace(f"<public_key_hex of {file}>", key)
        if step.file == "guard":
            Path("guard.yaml").write_text(text)
            return
        for section, pasted in yaml.safe_load(text).items():
            if isinstance(pasted, list):
                entries = [*self.config[section], *pasted]
                pasted = list(
                    {(each.get("block"), each["name"]): each for each in entries}.values()
                )
            self.config[section] = pasted

    def can_run_a_drone(self):
        with RunMemory(Issuer().grant(Run("acme", "researcher", "first"))) as memory:
            memory.resume()
            memory.commit({"works": True}, [Event("said")])
            memory.flush()
            memory.kv.update("plan", lambda _: b"x")
            memory.artifacts.put("report", b"x")
            memory.knowledge.add("bees dance")
            return memory.resume().state == {"works": True}


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HIVED_MEMORY_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    with chdir(tmp_path), ExitStack() as running:
        yield Newcomer(running, monkeypatch)


def trusting(key):
    return {"paseto": {"public_key_hexes": [key.public_hex]}}


def examine(hive, **options):
    key = hive.environment["HIVED_MEMORY_SIGNING_KEY"]
    isolation = hive.issuer.isolation
    return diagnose(endpoint=hive.endpoint, signing_key=key, isolation=isolation, **options)


@pytest.mark.parametrize(
    ("key", "isolation", "http"),
    [
        ("own", "run", False),
        (None, "run", True),
        ("development", "colony", False),
        ("own", "colony", True),
    ],
)
def test_one_round_of_fixes_makes_the_stock_config_work(newcomer, key, isolation, http):
    newcomer.start(http=http)
    secret = {"own": SigningKey.generate().secret_hex, "development": checks._DEVELOPMENT_SEED}
    newcomer.export(isolation=isolation, **({"signing_key": secret[key]} if key else {}))

    before = newcomer.follow_the_doctor()
    assert problems(before) >= {"development key", "key trusted" if key == "own" else "signing key"}
    assert ("Runs apart" in problems(before)) == (isolation == "run")

    after = diagnose()
    assert after.ok
    assert after.steps == ()
    if isolation == "run":
        assert set(statuses(after).values()) == {"ok"}
    assert newcomer.can_run_a_drone()


def test_every_problem_shows_at_once_when_the_key_is_trusted(newcomer):
    key = SigningKey.generate()
    newcomer.start(
        auth={"paseto": {"public_key_hexes": [key.public_hex, DEVELOPMENT_PUBLIC_KEY]}},
        backends=[{"name": "ram", "driver": "memory"}],
        namespaces=[{"block": "kv", "name": "007", "backend": "ram"}],
    )
    newcomer.export(signing_key=key.secret_hex, namespaces="007")
    assert problems(newcomer.follow_the_doctor()) == {
        "development key",
        "namespaces",
        "tenants apart",
        "Runs apart",
        "durable",
    }
    assert set(statuses(diagnose()).values()) == {"ok"}
    assert newcomer.can_run_a_drone()


@pytest.mark.parametrize("lacks", ["the guard's key", "namespaces", "tenant isolation"])
def test_a_guard_that_is_not_content_with_mindd(newcomer, lacks):
    keeper, own = SigningKey.generate(), SigningKey.generate()
    Path("guard.key").write_text(f"{own.secret_hex}\n")
    names = "hived" if lacks == "namespaces" else STOCK_NAMES
    newcomer.start(**({} if lacks == "the guard's key" else {"auth": trusting(own)}))
    upstream = {
        "endpoint": os.environ["HIVED_MEMORY_ENDPOINT"],
        "signing_key_file": "guard.key",
        "probe_namespace": "hived" if lacks == "namespaces" else "scratchpad",
    }
    front = {"server": {"grpc": {"tcp": ANY_PORT}}, "auth": trusting(keeper), "upstream": upstream}
    guard = newcomer.start_guard(front)
    newcomer.export(endpoint=guard.endpoint, signing_key=keeper.secret_hex, namespaces=names)

    found = problems(newcomer.follow_the_doctor())
    assert found == {"tenants apart" if lacks == "tenant isolation" else "guard"}
    assert set(statuses(diagnose()).values()) == {"ok"}


def test_the_development_key_signs_one_read_and_nothing_else():
    calls = []

    def record(handler):
        def recorded(call, request):
            try:
                return handler(call, request)
            finally:
                if getattr(call, "capability", None) and call.capability.tenant:
                    calls.append((call.rpc.op, set(call.capability.ops)))

        return recorded

    with Stub(Config.model_validate(STOCK), as_mindd=True, intercept=record) as stub:
        diagnose(endpoint=stub.endpoint, signing_key=checks._DEVELOPMENT_SEED)
    assert calls == [("kv.get", {"kv.get"})]


@pytest.mark.parametrize("http", [False, True])
def test_the_guard_closes_every_way(http):
    with Hive("s3", guard=True, http=http) as hive:
        report = examine(hive)
    closed = next(each for each in report.findings if each.check == "Runs apart")
    assert (closed.status, closed.detail) == ("ok", "all 25 ways to a sibling Run are closed")
    assert statuses(report)["durable"] == ("unchecked" if http else "ok")


def test_every_way_is_open_on_bare_mindd():
    with Hive("s3") as hive:
        report = examine(hive)
    opened = next(each for each in report.findings if each.check == "Runs apart")
    assert (report.ok, opened.status, opened.detail.count(",")) == (True, "warning", 24)


def test_one_open_side_channel_is_found(monkeypatch):
    monkeypatch.setitem(confinement._RULES, rpcs.EPISODIC_TAIL, lambda to, *call: to(*call))
    with Hive() as hive:
        (finding,) = [
            f for f in examine(hive, blocks=["episodic"]).findings if f.status == "problem"
        ]
    assert "reached its sibling by episodic Tail;" in finding.detail


@pytest.mark.parametrize("guard", [False, True])
def test_it_erases_what_it_writes(guard):
    with Hive("postgres", guard=guard) as hive:
        written = []
        chain = hive._server._chain

        def record(call, request):
            reply = chain(call, request)
            if call.rpc.op in ("artifact.put", "semantic.upsert"):
                written.append(call.capability.claims["key_prefixes"])
            return reply

        hive._server._chain = record

        def onlooker():
            prefixes = {mapping.ALL_RUNS, *(prefix for each in written for prefix in each)}
            return Operation(signer_of(hive.issuer), PROBE_TENANTS[0], prefixes)

        async def leftovers(left):
            marks = [{mapping.SCOPE_STAMP: each[0][:-1]} for each in written]
            search = {"text": "bait", "vector": (), "mode": 0, "top_k": 9}
            return [
                *[each async for each in left.episodic.range("", include_deleted=True)],
                *[each async for each in left.artifact.list("")],
                *[
                    hit
                    for mark in marks
                    for hit in await left.semantic.search(**search, filter=mark)
                ],
                *await left.lease.list(),
                *[each for each in await left.kv.scan("", values=False) if each.key not in before],
            ]

        with onlooker() as left:
            # The Issuer and the guard have probed too, and their keys expire by themselves.
            before = {each.key for each in run_blocking(left.kv.scan("", values=False))}
        assert examine(hive).ok
        assert written
        with onlooker() as left:
            assert run_blocking(leftovers(left)) == []


def test_the_memory_driver_is_a_problem_and_the_stub_a_warning():
    with Hive("memory", guard=True) as hive:
        assert problems(examine(hive, blocks=["kv"])) == {"durable"}
    with Hive() as hive:
        report = examine(hive, blocks=["kv"])
        assert (report.ok, statuses(report)["durable"]) == (True, "warning")
        untrusted = diagnose(endpoint=hive.endpoint, signing_key=SigningKey.generate().secret_hex)
    assert [step.id for step in untrusted.steps] == ["trust-here"]


def test_a_policy_that_denies_the_probes_gets_a_rule(newcomer):
    key = SigningKey.generate()
    newcomer.start(auth=trusting(key), tenant_isolation=True, policy={"default": "deny"})
    newcomer.export(signing_key=key.secret_hex, namespaces=STOCK_NAMES, isolation="colony")
    assert [step.id for step in newcomer.follow_the_doctor().steps] == ["policy"]
    newcomer.config["policy"]["default"] = "deny"
    newcomer.restart_mindd()
    assert diagnose().ok


def test_only_the_blocks_in_use_are_required(newcomer):
    key = SigningKey.generate()
    newcomer.start(auth=trusting(key), tenant_isolation=True)
    names = "acme/kv=scratchpad,acme/episodic=events"
    newcomer.export(signing_key=key.secret_hex, namespaces=names, isolation="colony")
    assert problems(diagnose(colony="acme", blocks=["lease"])) == {"namespaces"}
    assert diagnose(colony="acme", blocks=["kv", "episodic"]).ok


@pytest.mark.parametrize(
    ("backend", "options", "cause", "step"),
    [
        (1, {"endpoint": "s3.eu-west-1.amazonaws.com"}, "0x1F", "object-store"),
        (1, {"stub_failure": "missing_bucket"}, "bucket does not exist", "bucket"),
        (0, {"stub_failure": "missing_extension"}, "lacks an extension", "extensions"),
    ],
)
def test_a_fault_in_storage_is_named(newcomer, backend, options, cause, step):
    key, backends = SigningKey.generate(), deepcopy(STOCK["backends"])
    backends[backend]["options"] = options
    newcomer.start(auth=trusting(key), tenant_isolation=True, backends=backends)
    newcomer.export(signing_key=key.secret_hex, namespaces=STOCK_NAMES, isolation="colony")
    (problem,) = [each for each in diagnose().findings if each.status == "problem"]
    assert cause in problem.detail
    assert problem.fix[0] == step


def test_a_search_that_other_runs_can_crowd_out_is_a_warning():
    with Hive("postgres") as hive:
        report = examine(hive, blocks=["semantic"])
    assert (statuses(report)["full search"], report.steps[0].id) == ("warning", "iterative-scan")


@pytest.mark.parametrize("scheme", ["grpc", "http"])
@pytest.mark.parametrize("listens", [False, True])
def test_a_dead_or_silent_endpoint_is_reported(scheme, listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        endpoint = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        printed = CliRunner().invoke(main, ["doctor", "--endpoint", endpoint, "--timeout", "0.1"])
    assert printed.exit_code == 75
    assert "problem    reachable" in printed.stdout


def test_a_guard_whose_mindd_is_down_is_worth_trying_again(newcomer):
    keeper, own = SigningKey.generate(), SigningKey.generate()
    Path("guard.key").write_text(own.secret_hex)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        upstream = {
            "endpoint": f"127.0.0.1:{dead.getsockname()[1]}",
            "signing_key_file": "guard.key",
        }
        config = {"server": STOCK["server"], "auth": trusting(keeper), "upstream": upstream}
        with Guard(Config.model_validate(config)) as guard:
            report = diagnose(endpoint=guard.endpoint, signing_key=keeper.secret_hex)
    assert (report.try_again, [step.id for step in report.steps]) == (True, ["upstream"])


def test_bad_settings_are_a_finding():
    for settings in ({}, {"endpoint": "no-port"}):
        report = diagnose(**settings)
        assert (problems(report), [step.id for step in report.steps]) == (
            {"settings"},
            ["endpoint"],
        )
