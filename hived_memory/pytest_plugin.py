"""The `hive` fixture. pytest loads this in every project, so it imports nothing until used."""

from collections.abc import Iterator

import pytest

lazy from hived_memory.testing import Hive


@pytest.fixture
def hive(request: pytest.FixtureRequest) -> Iterator[Hive]:
    """A running `hived_memory.testing.Hive`. Parametrize it indirectly to choose its profile."""
    with Hive(getattr(request, "param", "stub")) as running:
        yield running
