"""Prometheus metrics, under mindD's names so that one dashboard serves both."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import prometheus_client
from prometheus_client import Histogram, Metric

from hived_memory import mapping
from hived_memory.rpcs import Rpc
from hived_memory.server.call import go_name
from hived_memory.server.listeners.http import Exchange

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, path: str, of_others: Callable[[], Iterable[Metric]]) -> None:
        self.path = path
        self._of_others = of_others
        self.registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.registry)
        self._calls = self._histogram(
            "rpc_server_call_duration_seconds", "rpc_method", "rpc_response_status_code"
        )
        self._ops = self._histogram(
            "mindd_op_duration_seconds", "block", "op", "op_class", "namespace", "code"
        )
        self._series = lru_cache(4096)(self._find_series)

    def record(self, rpc: Rpc[Any, Any], namespace: str, status: str, seconds: float) -> None:
        for series in self._series(rpc, namespace, status):
            series.observe(seconds)

    def answer(self, exchange: Exchange) -> None:
        if exchange.method == "GET" and exchange.path == self.path:
            page = prometheus_client.generate_latest(self)
            exchange.reply(200, page, {"content-type": prometheus_client.CONTENT_TYPE_LATEST})
        else:
            exchange.reply(404, b"404 page not found\n", {"content-type": "text/plain"})

    def collect(self) -> list[Metric]:
        return summed([*self.registry.collect(), *self._of_others()])

    def _histogram(self, name: str, *labels: str) -> Histogram:
        return Histogram(name, "Time to answer", labels, registry=self.registry, buckets=_BUCKETS)

    def _find_series(self, rpc: Rpc[Any, Any], namespace: str, status: str) -> list[Histogram]:
        op_class = "query" if rpc.op in mapping.READ_OPS.get(rpc.block, [rpc.op]) else "write"
        return [
            self._calls.labels(rpc.path[1:], status),
            self._ops.labels(rpc.block, rpc.op, op_class, namespace, go_name(status)),
        ]


def summed(parts: Iterable[Metric]) -> list[Metric]:
    """Several processes' metrics as one's. A start time is the earliest."""
    families: dict[str, Metric] = {}
    values = defaultdict(list)
    for part in parts:
        families.setdefault(part.name, Metric(part.name, part.documentation, part.type))
        for sample in part.samples:
            values[part.name, sample.name, tuple(sample.labels.items())].append(sample.value)
    for (family, name, labels), each in values.items():
        is_start = name.endswith(("_created", "_start_time_seconds"))
        families[family].add_sample(name, dict(labels), min(each) if is_start else sum(each))
    return list(families.values())
