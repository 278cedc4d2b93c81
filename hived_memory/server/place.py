"""A server's place among the processes that serve one address."""

from collections.abc import Iterable

lazy from prometheus_client import Metric

from hived_memory.server.config import Config
from hived_memory.server.shares.pace import BOARD_BYTES


class Place:
    """Alone. `workers.py` has the other two: the first of several, and one of the rest."""

    shares_ports = False
    is_first = True
    """The first chooses the ports, and alone serves the Unix socket and the metrics page."""

    def __init__(self) -> None:
        self.ports: dict[str, int] = {}
        self.board = memoryview(bytearray(BOARD_BYTES))

    def reload_others(self, config: Config) -> None:
        pass

    def metrics_of_others(self) -> Iterable[Metric]:
        return ()
