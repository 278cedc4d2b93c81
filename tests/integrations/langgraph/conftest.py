from contextlib import ExitStack
from itertools import count

import pytest

from hived_memory import RunMemory, local
from hived_memory.integrations.langgraph import HivedSaver


@pytest.fixture
def run(hive):
    return hive.run()


@pytest.fixture
def next_memory(request, tmp_path):
    """Each call opens a handle for the Run's next attempt: on the test's `hive`, or in a file."""
    attempts = count(1)

    def next_grant():
        if "hive" not in request.fixturenames:
            return local(tmp_path / "agent.db", run="r")
        hive, run = map(request.getfixturevalue, ("hive", "run"))
        return hive.grant(run, attempt=next(attempts))

    if "hive" in request.fixturenames:
        request.getfixturevalue("hive")  # So that it stops only after the handles have closed.
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(RunMemory(next_grant(), **options))


@pytest.fixture
def next_saver(next_memory):
    return lambda **options: HivedSaver(next_memory(), **options)
