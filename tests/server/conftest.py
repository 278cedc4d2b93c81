import pytest

from hived_memory.server import shares
from hived_memory.server.fence import gate
from hived_memory.server.guard import tenancy, upstream
from tests.server.harness import Lab


@pytest.fixture(autouse=True)
def _quick_rounds(monkeypatch):
    """What a server does in the background comes sooner, so that tests wait less for it."""
    for module in gate, shares:
        monkeypatch.setattr(module, "_SWEEP_SECONDS", 0.05)
    for module in tenancy, upstream:
        monkeypatch.setattr(module, "_RETRY_SECONDS", 0.05)


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(params=["stub", "guard"])
def start(request, lab):
    """Starts either of the two servers that confine a Run."""
    return getattr(lab, request.param)
