"""These tests run in every setting below, or against HIVED_MEMORY_CONTRACT_ENDPOINT."""

import os
import secrets
from dataclasses import replace

import pytest

from hived_memory import Issuer, Run
from hived_memory.testing import Hive
from tests.embedded.file_hive import FileHive

GIVEN = os.environ.get("HIVED_MEMORY_CONTRACT_ENDPOINT")

# Each transport once for each kind of handle, and each kind of server behind one of them.
SETTINGS = {
    "grpc-guard-postgres": ("sync", {"profile": "postgres", "guard": True}),
    "grpc-async-stub": ("async", {}),
    "http-memory": ("sync", {"profile": "memory", "http": True}),
    "http-async-s3": ("async", {"profile": "s3", "http": True}),
    "file": ("sync", None),
    "file-async": ("async", None),
}
if GIVEN:
    SETTINGS = {"sync": ("sync", {}), "async": ("async", {})}


class GivenServer:
    """As much of a Hive as somebody else's server can be. Each test has a Colony of its own."""

    def __init__(self):
        self._colony = f"contract-{secrets.token_hex(6)}"
        self.issuer = Issuer(
            endpoint=GIVEN,
            signing_key_file=os.environ.get("HIVED_MEMORY_CONTRACT_SIGNING_KEY_FILE"),
            namespaces=os.environ.get("HIVED_MEMORY_CONTRACT_NAMESPACES") or None,
            isolation="colony",
        )

    def run(self, *, colony="", agent="agent", session=None):
        return Run(self._colony + colony, agent, secrets.token_hex(16), session=session)

    def grant(self, run=None, *, attempt=None, **scopes):
        run = run or self.run()
        return self.issuer.grant(replace(run, attempt=attempt or run.attempt), **scopes)

    @property
    def clock(self):
        pytest.skip("needs the test kit's clock")

    @property
    def faults(self):
        pytest.skip("needs the test kit's faults")


@pytest.fixture(params=SETTINGS)
def setting(request):
    return SETTINGS[request.param]


@pytest.fixture
def style(setting):
    return setting[0]


@pytest.fixture
def hive(setting, tmp_path):
    if GIVEN:
        yield GivenServer()
    elif setting[1] is None:
        with FileHive(tmp_path / "agent.db") as running:
            yield running
    else:
        with Hive(**setting[1]) as running:
            yield running


@pytest.fixture
def memory(hive, open_memory):
    return open_memory(hive.grant())


@pytest.fixture
def team(hive, open_memory):
    """Opens another Run of one session, and returns its view of that session."""

    def join(agent="agent", access="write"):
        run = hive.run(agent=agent, session="chat-7")
        return open_memory(hive.grant(run, shared={"session": access})).shared("session"), run

    return join
