from contextlib import ExitStack
from itertools import count

import pytest

from hived_memory import RunMemory
from hived_memory.integrations.langgraph import HivedSaver


@pytest.fixture
def run(hive):
    return hive.run()


@pytest.fixture
def next_memory(hive, run):
    """Each call opens a handle for the Run's next attempt."""
    attempts = count(1)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            RunMemory(hive.grant(run, attempt=next(attempts)), **options)
        )


@pytest.fixture
def next_saver(next_memory):
    return lambda **options: HivedSaver(next_memory(), **options)
