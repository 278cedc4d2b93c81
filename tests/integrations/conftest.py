from contextlib import closing

import pytest

from hived_memory.embedded import engine
from tests.integrations.attempts import Attempts


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def data_file(tmp_path_factory):
    """Held open, so that each attempt need not open it and fold its log back in."""
    with closing(engine.User()) as holder:
        holder.open(file := tmp_path_factory.mktemp("runs") / "agent.db", create=True)
        yield file


@pytest.fixture
def attempt(data_file):
    return Attempts(data_file)
