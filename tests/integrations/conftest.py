import pytest

from tests.integrations.attempts import Attempts


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def attempt(tmp_path):
    return Attempts(tmp_path)
