"""The server through the official client."""

import base64
import json
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from mcp import Client
from mcp.server import MCPServer

from hived_memory import Issuer, Operator, Run, RunMemory, local
from hived_memory.cli import main
from hived_memory.integrations.mcp import memory_server
from hived_memory.integrations.mcp.grants import TokenFile, beside_run
from tests.support import prose

pytestmark = pytest.mark.anyio


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, **arguments):
        result = await self.client.call_tool(f"memory_{tool}", arguments)
        assert not result.is_error, result.content
        assert len(result.content[0].text) <= 16_000
        result.model_dump_json()  # As stdio does.
        return json.loads(result.content[0].text)

    async def refusal(self, tool, /, **arguments):
        result = await self.client.call_tool(f"memory_{tool}", arguments)
        assert result.is_error
        return result.content[0].text

    async def scopes(self):
        listed = (await self.client.list_tools()).tools
        schemas = {tool.name[7:]: tool.input_schema["properties"]["scope"] for tool in listed}
        return {name: each.get("enum") or [each["const"]] for name, each in schemas.items()}


@asynccontextmanager
async def serving(grant):
    async with Client(memory_server(grant if callable(grant) else lambda: grant)) as client:
        yield Tools(client)


@asynccontextmanager
async def command(**environment):
    """The server that the command would run. The example has it on real pipes."""
    with patch.object(MCPServer, "run", autospec=True) as run:
        assert CliRunner().invoke(main, ["mcp"], env=environment).exit_code == 0
    async with Client(*run.call_args.args) as client:
        yield Tools(client)


async def test_a_file_is_served_beside_every_attempt_and_none_is_started(tmp_path):
    file = tmp_path / "agent.db"
    with RunMemory(local(file, run="nightly")) as first:
        first.resume()
        run = Run("local", "agent", "nightly")
        async with serving(beside_run(f"sqlite:///{file}", run, {}, None, "write")) as tools:
            await tools("put", key="plan", value="one")
            first.commit({"still": "mine"})
            with RunMemory(local(file, run="nightly")) as second:
                assert second.run.attempt == 2
                second.resume()
                second.kv.put("from", "the Drone")
                assert (await tools("get", key="from"))["value"] == "the Drone"
                await tools("put", key="plan", value="two")
                assert second.kv.get("plan").value == "two"
                second.commit({})
    assert Operator(Issuer(endpoint=f"sqlite:///{file}")).state("local", "nightly").step == 2


async def test_every_array_in_a_schema_says_what_it_holds(hive):
    async with serving(hive.grant()) as tools:
        listed = (await tools.client.list_tools()).tools
    arguments = [*tool.input_schema["properties"].values() for tool in listed]
    forms = [*each.get("anyOf", [each]) for each in arguments]
    assert {"items" in form for form in forms if form["type"] == "array"} == {True}


async def test_odd_values_read_back_as_they_were_written(hive):
    grant = hive.grant()
    with RunMemory(grant) as memory:
        memory.kv.put("half a pair", "\ud83d")
    async with serving(grant) as tools:
        await tools("put", key="schema", value={"$ref": "#"})
        items = (await tools("list"))["items"]
        assert [item["value"] for item in items] == ["\ud83d", {"$ref": "#"}]
        wrapped = base64.encodebytes(bytes(100)).decode()
        written = await tools("artifact_write", name="a", content=wrapped, encoding="base64")
        assert written == {"size": 100}


async def test_the_command_takes_a_token_from_the_environment(hive):
    grant = hive.grant()
    async with command(
        HIVED_MEMORY_ENDPOINT=grant.endpoint, HIVED_MEMORY_TOKEN=grant.token
    ) as tools:
        with RunMemory(grant) as memory:
            memory.resume()
            await tools("put", key="plan", value={"steps": 3})
            memory.commit(memory.kv.get("plan").value)


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        ([], {}, "set HIVED_MEMORY_TOKEN"),
        ([], {"HIVED_MEMORY_TOKEN": "v4.public.x"}, "needs an endpoint"),
        (["--endpoint", "unix:/none"], {"HIVED_MEMORY_TOKEN": "junk"}, "not a whole PASETO"),
        (["--token-file", "missing"], {}, "cannot read the token file"),
        (["--endpoint", "unix:/none", "--run", "r"], {}, "a server needs a token"),
        (["--read-only"], {"HIVED_MEMORY_TOKEN": "v4.public.x"}, "go with --run"),
        (["--endpoint", "sqlite:///a.db", "--run", "r", "--shared", "agent"], {}, "=read or"),
    ],
)
def test_bad_settings_are_refused_on_standard_error(arguments, environment, words):
    result = CliRunner().invoke(main, ["mcp", *arguments], env=environment)
    assert result.exit_code and not result.stdout
    assert words in result.stderr


async def test_a_token_file_is_read_again_when_it_changes(hive, tmp_path):
    run, file = hive.run(), tmp_path / "token"
    file.write_text(hive.grant(run).token + "\r\n", encoding="utf-16")
    async with serving(TokenFile(file, hive.endpoint)) as tools:
        file.write_text("")
        await tools("put", key="n", value=1)
        hive.clock.advance(3600)
        assert "fresh token" in await tools.refusal("get", key="n")
        file.write_text(hive.grant(run).token)
        assert (await tools("get", key="n"))["value"] == 1
        file.write_text(json.dumps(hive.bootstrap(run, attempt=2)))
        assert await tools("put", key="n", value=2) == {"version": 2}


async def test_only_the_tools_and_scopes_of_the_grant_are_offered(hive):
    run = hive.run(session="s")
    shared = {"session": "write", "colony/hand book": "read"}
    async with serving(hive.grant(run, blocks=["kv", "episodic"], shared=shared)) as tools:
        scopes = await tools.scopes()
        assert scopes["get"] == ["run", "colony/hand book", "session"]
        assert scopes["put"] == ["run", "session"]
        assert scopes["mail_send"] == ["session"]
        assert not {"search", "artifact_read"} & scopes.keys()
        refusal = await tools.refusal("put", key="k", value=1, scope="colony/hand book")
        assert "'run' or 'session'" in refusal
        assert "ttl_seconds" in await tools.refusal("put", key="k", value=1, ttl=60)
        assert await tools("get", key="k") == {"found": False}
    async with serving(hive.grant(run, blocks=["kv"], access="read")) as tools:
        assert await tools.scopes() == {"get": ["run"], "list": ["run"]}


async def test_runs_share_values_texts_logs_and_mail_with_their_authors(hive):
    scout, forager = (hive.run(agent=agent, session="s") for agent in ("scout", "forager"))
    by_scout, where = {"agent": "scout", "run": scout.uid}, {"scope": "session"}
    async with serving(hive.grant(scout, shared={"session": "write"})) as tools:
        await tools("put", key="private", value=1)
        await tools("put", key="plan", value='["text, not a list"]', **where)
        await tools("remember", text="Clover is in bloom", id="a", metadata={"km": 2}, **where)
        for _ in range(2):
            await tools("log_append", log="finds", payload={"what": "clover"}, id="1", **where)
            await tools("mail_send", to=forager.uid, payload="go east", id="1")
    async with serving(hive.grant(forager, shared={"session": "write"})) as tools:
        assert await tools("get", key="private") == {"found": False}
        plan = await tools("get", key="plan", **where)
        assert (plan["value"], plan["author"]) == ('["text, not a list"]', by_scout)
        assert "Read it again" in await tools.refusal(
            "put", key="plan", value=2, if_version=0, **where
        )
        [hit] = (await tools("search", query="clover", where={"km": {"<": 3}}, **where))["hits"]
        assert (hit["id"], hit["author"]) == ("a", by_scout)
        [entry] = (await tools("log_read", log="finds", **where))["entries"]
        assert (entry["payload"], entry["author"]) == ({"what": "clover"}, by_scout)
        [mail] = (await tools("mail_read", **where))["messages"]
        assert (mail["payload"], mail["author"]) == ("go east", by_scout)
        assert (await tools("mail_read", after=mail["seq"], **where))["messages"] == []
        assert await tools("forget", id="a", **where) == {"deleted": True}
        assert await tools("delete", key="plan", **where) == {"deleted": True}


async def test_long_results_come_in_pages_that_add_up(hive):
    grant, text = hive.grant(), prose(1, 20_000) + '"東\n' * 5_000
    with RunMemory(grant) as memory:
        memory.kv.put("long", text)
        memory.artifacts.put("bytes", bytes(range(256)))
    async with serving(grant) as tools:
        read = ""
        while len(read) < len(text):
            read += (await tools("get", key="long", offset=len(read)))["value_part"]
        assert read == text
        assert (await tools("list"))["items"][0]["length"] == len(text)

        await tools("artifact_write", name="text", content=text)
        read, piece = "", {"next_offset": 0}
        while "next_offset" in piece:
            piece = await tools("artifact_read", name="text", offset=piece["next_offset"])
            read += piece["text"]
        assert read == text
        binary = await tools("artifact_read", name="bytes")
        assert base64.b64decode(binary["base64"]) == bytes(range(256))
        assert "memory_artifact_list" in await tools.refusal("artifact_read", name="none")
        listed = await tools("artifact_list", after="bytes")
        assert [each["name"] for each in listed["artifacts"]] == ["text"]

        for number in range(3):
            await tools("log_append", log="long", payload=text, type=str(number))
        latest, first = (
            await tools("log_read", log="long"),
            await tools("log_read", log="long", after=0),
        )
        assert [entry["type"] for entry in latest["entries"] + first["entries"]] == ["2", "0"]
        assert latest["has_earlier"] and first["has_more"]
