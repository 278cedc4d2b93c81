import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from hived_memory import Event, Operator, Run, RunMemory
from hived_memory.cli import main

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e[bold red]é[/]\nforged line"
OUR_STYLES = re.compile(r"\x1b\[[0-9]{1,2}m")


@pytest.fixture
def colony(request):
    return request.node.originalname


@pytest.fixture
def work(server, colony):
    def work(*states, uid="u1", agent="researcher", words="hello"):
        with RunMemory(server.grant(Run(colony, agent, uid))) as memory:
            memory.resume()
            for state in states:
                memory.commit(state, [Event(words, {words: words}, role=words)])

    return work


@pytest.fixture
def spawn(server, colony):
    def spawn(*arguments, **streams):
        environment = os.environ | server.environment | {"HIVED_MEMORY_COLONY": colony}
        command = [sys.executable, "-m", "hived_memory", "run", *arguments]
        return subprocess.Popen(command, env=environment | {"TERM": "xterm"}, **streams)

    return spawn


def as_json(command, *arguments, **options):
    return json.loads(command("run", *arguments, "--json", **options).stdout)


def test_reading(command, work):
    work({"todo": ["a", "b"]}, {"todo": ["b"], "done": "é"})
    assert [(run["uid"], run["step"]) for run in as_json(command, "list")] == [("u1", 2)]
    assert as_json(command, "list", "--status", "closed") == []
    assert as_json(command, "show", "u1")["usage"]["transcript"]["records"] == 2
    assert as_json(command, "transcript", "u1", "--last", "1")["seq"] == 2
    first, _ = as_json(command, "checkpoints", "u1")
    assert as_json(command, "state", "u1", first["ref"])["state"] == {"todo": ["a", "b"]}
    assert json.loads(command("run", "state", "u1").stdout) == {"todo": ["b"], "done": "é"}
    assert OUR_STYLES.sub("", command("run", "diff", "u1", "1").stdout).splitlines() == [
        '- state["todo"][0]: "a"',
        '+ state["done"]: "é"',
    ]
    assert "no checkpoint at step 9" in command("run", "state", "u1", "9", exit_code=1).stderr


def test_state_that_json_has_no_form_for(command, work):
    work([b"\xff", float("nan"), {1: (2,)}, {3}, 2**20_000, "\ud800"])
    assert as_json(command, "state", "u1")["state"] == [
        {"$bytes": "/w=="},
        {"$float": "nan"},
        {"$map": [[1, [2]]]},
        {"$set": [3]},
        {"$int": hex(2**20_000)},
        "\ud800",
    ]
    assert "\\ud800" in command("run", "state", "u1").stdout


def test_the_deepest_state_can_be_printed_and_compared(command, work):
    def nested(leaf):
        for _ in range(255):
            leaf = {"in": leaf}
        return leaf

    work(nested(1), nested(2))
    assert as_json(command, "state", "u1")["state"] == nested(2)
    assert len(as_json(command, "diff", "u1", "1")[0]["path"]) == 255


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_users_text_is_printed_as_text(command, work, form):
    uid = f"{HOSTILE}{len(form)}"
    work({}, {HOSTILE: HOSTILE}, uid=uid, agent=HOSTILE, words=HOSTILE)
    for arguments, exit_code in (
        (("list",), 0),
        (("show", uid), 0),
        (("transcript", uid), 0),
        (("state", uid), 0),
        (("diff", uid, "1"), 0),
        (("retain", "--keep", "0s", "--dry-run"), 1),
        (("close", uid), 0),
        (("purge", uid), 0),
    ):
        result = command("run", *arguments, *form, input="y\n", exit_code=exit_code)
        printed = OUR_STYLES.sub("", result.output)
        assert all(line.isprintable() for line in printed.split("\n"))
        assert "\nforged" not in printed
        assert "[bold red]" in printed


def test_text_that_the_terminal_cannot_encode_is_escaped(server, colony, work):
    work("\N{HONEYBEE}")
    arguments = ["run", "state", "u1", "--colony", colony]
    result = CliRunner("latin-1").invoke(main, arguments, env=server.environment)
    assert result.stdout == '"\\U0001f41d"\n'


def test_close_needs_telling_that_a_run_has_not_written(command):
    assert "--missing-ok" in command("run", "close", "early", exit_code=1).stderr
    assert as_json(command, "list") == []
    assert as_json(command, "close", "early", "--missing-ok")["status"] == "closed"


def test_purge_asks_first_and_says_what_is_left(command, work):
    work(1, 2)
    assert "Erase" not in command("run", "purge", "typo", input="y\n", exit_code=1).output
    for answer in ("n\n", ""):
        refused = command("run", "purge", "u1", input=answer, exit_code=1)
        assert "is open, at step 2 with 2 events" in refused.stderr
    assert as_json(command, "state", "u1")["state"] == 2
    assert "2 tombstoned events" in command("run", "purge", "u1", input="y\n").stdout
    again = as_json(command, "purge", "u1", "--yes")
    assert (again["journal_records"], again["events_not_erased"]) == (0, 2)


def test_retain_asks_first_and_fails_when_held(command, work):
    work(1, 2, uid="done")
    work(1, uid="busy")
    command("run", "close", "done")
    assert as_json(command, "retain", "--keep", "1d")["erased"] == 0
    command("run", "retain", "--keep", "30", exit_code=2)
    command("run", "retain", "--keep", "0s", input="n\n", exit_code=1)
    held = command("run", "retain", "--keep", "0s", input="y\n", exit_code=1).stdout
    assert "Erased 2 events" in held
    assert "Run busy is open" in held
    command("run", "close", "busy")
    assert as_json(command, "retain", "--keep", "0s", "--yes")["erased"] == 1


def test_follow_prints_as_events_come_and_ends_with_the_run(server, colony, work, spawn):
    work(1, 2)
    with spawn("transcript", "u1", "-f", "-n", "1", "--json", stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["seq"] == 2
            work(3)
            assert json.loads(follower.stdout.readline())["seq"] == 3
        finally:
            Operator(server.issuer).close(colony, "u1")
        assert (follower.stdout.read(), follower.wait(60)) == (b"", 0)


def test_progress_shows_on_a_terminal_and_a_closed_pipe_is_no_error(work, spawn):
    work(1)
    screen, terminal = pty.openpty()
    with spawn("list", stdout=subprocess.PIPE, stderr=terminal) as lister:
        lister.stdout.close()
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # How a terminal says that it has ended.
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    assert b"1 Runs read" in shown
    assert b"Error" not in shown
    assert lister.returncode == 141


def test_help_loads_no_client_code():
    script = (
        "import sys, hived_memory.cli\n"
        "print({'grpc', 'pydantic', 'pyseto', 'rich', 'yaml', 'msgspec'}.intersection(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_purged_run_says_so(command, work):
    assert "has a journal or a kv key" in command("run", "list").stderr
    work(1)
    command("run", "purge", "u1", "--yes")
    assert "was purged" in command("run", "state", "u1", exit_code=1).stderr
    transcript = command("run", "transcript", "u1")
    assert (transcript.stdout, "was purged" in transcript.stderr) == ("", True)
    assert "No Run in this Colony is open" in command("run", "list", "--status", "open").stderr


@pytest.mark.parametrize("keep", ["", "0", "1h30", "-1d", "1y", "9" * 400 + "d"], ids=range(6))
def test_retain_refuses_a_doubtful_duration(command, keep):
    assert "--keep" in command("run", "retain", "--keep", keep, "--yes", exit_code=2).stderr


def test_revoking(command, work):
    work("first")
    assert "--missing-ok" in command("run", "revoke", "typo", exit_code=1).stderr
    assert "attempts 1 to 2 of Run u1" in command("run", "revoke", "u1", "--attempt", "2").stdout
    assert as_json(command, "show", "u1")["revoked"] == 2
    assert as_json(command, "revoke", "u1")["status"] == "open"
    assert "every attempt" in command("run", "show", "u1").stdout


def test_only_a_thorough_purge_takes_a_uid_without_a_trace(command):
    assert "--thorough" in command("run", "purge", "u1", "--yes", exit_code=1).stderr
    assert "Tombstoned 0 events" in command("run", "purge", "u1", "--thorough", input="y").stdout
