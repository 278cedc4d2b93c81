"""Points the contract at HIVED_MEMORY_CONTRACT_ENDPOINT, or else at each kind of stub.

The server may be shared, and may pool its tenants. So a test touches only names of its own, assumes
nothing of cursors but their order, and never sends an Expire that could select another's data.
"""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

import grpc
import pytest

from hived_memory import rpcs
from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.tokens import SigningKey
from tests.contract.wire import DEFAULT_NAMESPACES, PROFILES, Wire, connect, stub_settings

ENDPOINT = os.environ.get("HIVED_MEMORY_CONTRACT_ENDPOINT", "").strip()


class Server(NamedTuple):
    channel: grpc.Channel
    key: SigningKey
    namespaces: dict
    info: dict
    """What Admin says of our namespace in each block."""
    confines: bool
    """It is the default stub or a guard, which hold a token to its prefixes."""


def given_namespaces():
    namespaces = dict(DEFAULT_NAMESPACES)
    for entry in os.environ.get("HIVED_MEMORY_CONTRACT_NAMESPACES", "").split(","):
        block, _, name = (part.strip() for part in entry.partition("="))
        if block in namespaces and name:
            namespaces[block] = name
        elif block or name:
            pytest.exit(f"HIVED_MEMORY_CONTRACT_NAMESPACES: write {entry!r} like kv=scratchpad", 4)
    return namespaces


def given_key():
    if not (path := os.environ.get("HIVED_MEMORY_CONTRACT_SIGNING_KEY_FILE", "").strip()):
        pytest.exit("set HIVED_MEMORY_CONTRACT_SIGNING_KEY_FILE to a key that the server trusts", 4)
    return SigningKey.from_file(path)


@pytest.fixture(scope="session", params=["given"] if ENDPOINT else [*PROFILES, "default"])
def server(request):
    with ExitStack() as stack:
        if ENDPOINT:
            endpoint, key, namespaces = ENDPOINT, given_key(), given_namespaces()
        else:
            key, namespaces = SigningKey.generate(), DEFAULT_NAMESPACES
            as_mindd = request.param in PROFILES
            settings = stub_settings(key, request.param if as_mindd else "memory")
            stub = stack.enter_context(Stub(Config.model_validate(settings), as_mindd=as_mindd))
            endpoint = stub.endpoint
        wire = Wire(stack.enter_context(connect(endpoint)), key, namespaces)
        try:
            listed = wire(rpcs.ADMIN_LIST_NAMESPACES).namespaces
        except grpc.RpcError as error:
            pytest.exit(f"cannot ask the server for its namespaces: {error.details()}", 4)
        info = {each.block: each for each in listed if each.name == namespaces.get(each.block)}
        confines = "hived-memory" in wire.refusal(rpcs.KV_GET, key="k", token="junk")
        yield Server(wire.channel, key, namespaces, info, confines)


@pytest.fixture
def wire(server):
    wire = Wire(server.channel, server.key, server.namespaces)
    yield wire
    for rpc, fields in wire.leftovers:
        with suppress(grpc.RpcError):
            wire(rpc, **fields)


@pytest.fixture
def info(request, server):
    """Admin's entry for the block that the test module names as BLOCK."""
    block = request.module.BLOCK
    if block not in server.info:
        name = f"{block}/{server.namespaces[block]}"
        pytest.fail(f"the server has no {name}; set HIVED_MEMORY_CONTRACT_NAMESPACES", False)
    return server.info[block]


@pytest.fixture
def driver(info):
    return info.driver
