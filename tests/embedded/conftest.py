import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

from tests.support import opener

_PRELUDE = """
import os, sys
from hived_memory import Document, Event, RunMemory, local
from hived_memory.errors import *
path = sys.argv[1]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.db"


@pytest.fixture
def open_memory(style):
    with opener(style) as open_handle:
        yield open_handle


@pytest.fixture
def child(path):
    """Starts a program that knows the file as `path`. Whatever still runs in the end is killed."""
    with ExitStack() as stack:

        def start(program, *arguments):
            command = [sys.executable, "-uc", _PRELUDE + textwrap.dedent(program), path, *arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start
