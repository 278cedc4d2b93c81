import pytest

from tests.server.harness import Lab


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(params=["stub", "guard"])
def start(request, lab):
    """Starts either of the two servers that confine a Run."""
    return getattr(lab, request.param)
