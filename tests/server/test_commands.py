"""`hived-memory stub` and `hived-memory guard` as processes, with real signals."""

import json
import os
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml
from click.testing import CliRunner

from hived_memory import rpcs
from hived_memory.cli import main
from hived_memory.tokens import SigningKey
from tests.server.harness import (
    ANY_PORT,
    GUARD_KEY,
    KEEPER_KEY,
    WITH_GATEWAY,
    eventually,
    is_healthy,
    mindd_settings,
    refusal,
    run_claims,
    settings,
    succeeds,
)

NEW_KEY = SigningKey(b"n" * 32)


@pytest.fixture(autouse=True)
def data_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    return tmp_path / "share" / "hived-memory"


class Command(subprocess.Popen):
    def __init__(self, lab, *arguments, cwd=None, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HIVED_MEMORY_")}
        super().__init__(
            [sys.executable, "-c", "from hived_memory.cli import main; main()", *arguments],
            cwd=cwd,
            env=inherited | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        lab.enter_context(self)
        lab.callback(self.kill)
        self.said = []
        self.addresses = self.logged("serving")
        self.endpoint = self.addresses["grpc"]

    def logged(self, message):
        for line in self.stderr:
            if not line.startswith("{"):
                self.said.append(line)
            elif (record := json.loads(line))["msg"].startswith(message):
                return record
        raise AssertionError(self.said)

    def exported(self):
        word, setting = shlex.split(self.stdout.readline())
        assert word == "export"
        return tuple(setting.split("=", 1))


def test_a_killed_stub_comes_back_with_its_data_and_its_key(lab, tmp_path):
    data = tmp_path / "new" / "stub.db"
    first = Command(lab, "stub", "--data", data, "--listen", ANY_PORT)
    settings = [first.exported(), first.exported()]
    assert settings[0] == ("HIVED_MEMORY_ENDPOINT", first.endpoint)
    key = SigningKey.parse(dict(settings)["HIVED_MEMORY_SIGNING_KEY"])
    lab.caller(first, run_claims("a"), key=key).put("run/a/x")
    first.kill(), first.wait()

    second = Command(lab, "stub", "--data", data, "--listen", first.endpoint)
    assert [second.exported(), second.exported()] == settings
    assert lab.caller(second, run_claims("a"), key=key).get("run/a/x").found
    assert stat.S_IMODE(Path(f"{data}.key").stat().st_mode) == 0o600
    second.send_signal(signal.SIGINT)
    assert second.wait(20) == 0


def test_stubs_without_options_keep_their_own_data_and_keys(lab, tmp_path, data_home):
    def start(project):
        (tmp_path / project).mkdir(exist_ok=True)
        stub = Command(lab, "stub", cwd=tmp_path / project)
        stub.key = dict([stub.exported(), stub.exported()])["HIVED_MEMORY_SIGNING_KEY"]
        stub.run = lab.caller(stub, run_claims("a"), key=SigningKey.parse(stub.key))
        return stub

    one, other = start("one"), start("other")
    assert one.endpoint != other.endpoint and one.key != other.key
    one.run.put("run/a/one"), other.run.put("run/a/other")
    for stub, file in ((one, "stub.db"), (other, "stub.2.db")):
        stub.kill(), stub.wait()
        assert f"Data is kept in {data_home / file}.\n" in [*stub.said, *stub.stderr]

    again = start("other")
    assert again.key == other.key
    assert [again.run.get(f"run/a/{key}").found for key in ("one", "other")] == [False, True]


def test_a_key_from_the_environment_is_trusted_remembered_and_not_printed(lab, tmp_path):
    socket = Path(lab.enter_context(tempfile.TemporaryDirectory()), "a b.sock")
    arguments = "stub", "--data", tmp_path / "stub.db", "--listen", f"unix:{socket}"
    first = Command(lab, *arguments, HIVED_MEMORY_SIGNING_KEY=KEEPER_KEY.secret_hex)
    assert first.exported() == ("HIVED_MEMORY_ENDPOINT", f"unix:{socket}")
    lab.run(first).put("run/a/x")
    first.terminate()
    assert first.communicate(timeout=20)[0] == ""

    assert lab.run(Command(lab, *arguments)).get("run/a/x").found


def test_both_reload_on_sighup_and_the_guard_drains_on_sigterm(lab, tmp_path):
    mindd_file, guard_file = tmp_path / "mindd.yaml", tmp_path / "guard.yaml"
    mindd_file.write_text(yaml.safe_dump(mindd_settings(NEW_KEY)))
    mindd = Command(lab, "stub", "--as-mindd", "--in-memory", "--config", mindd_file)
    direct = lab.direct(mindd)
    assert refusal(direct.put, "run/a/x").startswith("UNAUTHENTICATED")
    mindd_file.write_text(yaml.safe_dump(mindd_settings(GUARD_KEY)))
    mindd.send_signal(signal.SIGHUP)
    mindd.logged("reloaded")
    assert succeeds(direct.put, "run/a/x")

    def write_config(*keys, **sections):
        sections = settings(*keys, upstream=lab.upstream(mindd.endpoint), **sections)
        guard_file.write_text(yaml.safe_dump(sections))

    write_config(KEEPER_KEY)
    guard = Command(lab, "guard", "--config", guard_file, "--workers", "2")
    old, new = lab.run(guard), lab.caller(guard, run_claims("a"), key=NEW_KEY)
    old.append("run/a/log")
    assert guard.logged("rpc")["run"] == "a"

    write_config(NEW_KEY, policy={"default": "never"})
    guard.send_signal(signal.SIGHUP)
    assert "policy.default" in guard.logged("reload refused")["error"]
    assert [succeeds(caller.put, "run/a/x") for caller in (old, new)] == [True, False]

    write_config(
        NEW_KEY, policy={"rules": [{"name": "no", "effect": "deny", "match": {"block": ["kv"]}}]}
    )
    guard.send_signal(signal.SIGHUP)
    guard.logged("reloaded")
    for connection in old, *(lab.run(guard) for _ in range(12)):  # Some reach each worker.
        assert refusal(connection.put, "run/a/x").startswith("UNAUTHENTICATED")
    assert refusal(new.put, "run/a/x").endswith("denied by no")

    tail = new.start(rpcs.EPISODIC_TAIL, include_historical=True)
    next(tail)
    guard.terminate()
    assert refusal(next, tail) == "UNAVAILABLE: the server is shutting down"
    assert guard.wait(20) == 0


def test_workers_act_as_one_are_replaced_and_die_with_the_first(lab, tmp_path):
    metrics = {"exporter": "prometheus", "prometheus": {"addr": ANY_PORT}}
    sections = settings(
        server=WITH_GATEWAY | {"workers": 2},
        upstream=lab.upstream(lab.mindd().endpoint),
        observability={"metrics": metrics},
    )
    (tmp_path / "guard.yaml").write_text(yaml.safe_dump(sections))
    guard = Command(lab, "guard", "--config", tmp_path / "guard.yaml")

    def others():
        lists = Path(f"/proc/{guard.pid}/task").glob("*/children")
        return [int(pid) for each in lists for pid in each.read_text().split()]

    def puts_counted():
        page = httpx.get(guard.addresses["metrics"], trust_env=False, verify=False).text
        (line,) = (line for line in page.splitlines() if "_count{" in line and "KV/Put" in line)
        return float(line.split()[-1])

    def put_on_many_connections():
        for caller in [lab.run(guard) for _ in range(24)]:
            caller.put("run/a/x")
            eventually(lambda caller=caller: is_healthy(caller))

    put_on_many_connections()
    assert puts_counted() == 24
    (second,) = others()
    os.kill(second, signal.SIGKILL)
    guard.logged("a worker ended")
    assert puts_counted() == 24
    (third,) = eventually(others)
    put_on_many_connections()
    assert puts_counted() == 48

    guard.kill()
    assert guard.communicate(timeout=20)  # The pipes close only when every worker has gone.
    assert third != second
    assert not succeeds(lab.run(guard).get, "run/a/x")


def test_a_port_in_use_is_a_one_line_error(lab):
    taken = lab.stub().endpoint
    command = [sys.executable, "-c", "from hived_memory.cli import main; main()"]
    arguments = "stub", "--in-memory", "--listen", taken
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert f"{taken} (server.grpc.tcp): it is already in use" in line


@pytest.mark.parametrize(
    ("arguments", "key", "message"),
    [
        (["stub", "--as-mindd"], None, "--as-mindd needs --config"),
        (["stub", "--data", "a.db", "--in-memory"], None, "leave one out"),
        (["stub", "--listen", "7777"], None, "must be host:port or unix:PATH"),
        (["stub"], GUARD_KEY.secret_hex[:-1], "HIVED_MEMORY_SIGNING_KEY: the signing key is not"),
        (["guard", "--config", "gone.yaml"], None, "cannot read gone.yaml"),
    ],
    ids=["as-mindd", "data", "listen", "key", "config"],
)
def test_bad_arguments_name_the_way_out(arguments, key, message):
    variables = {"HIVED_MEMORY_SIGNING_KEY": key, "HIVED_MEMORY_SIGNING_KEY_FILE": None}
    result = CliRunner().invoke(main, arguments, env=variables)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
