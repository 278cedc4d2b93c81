import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support import opener

# Container images often turn bytecode off, and then each child process compiles the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Or it parses each module that is imported and draws its constants too, so a test's examples would
# depend on which tests ran before it. It has no setting for this.
providers.is_local_module_file = lambda path: False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking all that the agent frameworks import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("HIVED_") and not name.startswith("HIVED_MEMORY_CONTRACT_"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["sync", "async"])
def style(request):
    return request.param


@pytest.fixture
def open_memory(hive, style):
    """Opens blocking handles in one test, and asyncio ones in its twin."""
    with opener(style) as open_handle:
        yield open_handle
