import pytest
from click.testing import CliRunner

from hived_memory.cli import main
from hived_memory.testing import Hive


@pytest.fixture(scope="module")
def server():
    with Hive() as hive:
        yield hive


@pytest.fixture
def command(server, request):
    """Runs `hived-memory` against the module's server, in a Colony of the test's own."""
    environment = server.environment | {"HIVED_MEMORY_COLONY": request.node.originalname}

    def invoke(*arguments, input=None, exit_code=0):
        result = CliRunner().invoke(
            main, arguments, input=input, env=environment, color=True, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result

    return invoke
