"""Spans and metrics, through opentelemetry-api alone.

Nobody can have set up a provider without importing the API, so until somebody has, neither do we.
Nothing here takes a key, a payload or a token, and of an error only its type is recorded.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Protocol

lazy from opentelemetry import trace
lazy from opentelemetry.metrics import get_meter
lazy from opentelemetry.trace import (
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    get_tracer,
    set_span_in_context,
)
lazy from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hived_memory.types import Run

type Attributes = Mapping[str, str | int]

STEP = "hived.step"
REPLAYED = "hived.call.replayed"
_SCOPE = "hived_memory"


class Attributed(Protocol):
    def set_attribute(self, key: str, value: int) -> None: ...


class _NoSpan:
    def set_attribute(self, key: str, value: int) -> None:
        pass


_NO_SPAN = nullcontext(_NoSpan())


def agent_attributes(run: Run) -> Attributes:
    """For metrics, where a series per Run would grow without end."""
    return {"hived.colony": run.colony, "hived.agent": run.agent}


def run_attributes(run: Run) -> Attributes:
    return {**agent_attributes(run), "hived.run": run.uid, "hived.attempt": run.attempt}


def is_tracing() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    provider = getattr(trace, "get_tracer_provider", None)  # Absent while it is being imported.
    return provider is not None and type(provider()).__name__ != "ProxyTracerProvider"


def span(name: str, attributes: Attributes) -> AbstractContextManager[Attributed]:
    """A span that is the parent of the RPCs made inside it."""
    return _current_span(name, attributes) if is_tracing() else _NO_SPAN


@contextmanager
def _current_span(name: str, attributes: Attributes) -> Iterator[Span]:
    with (
        _started(name, attributes, is_rpc=False) as started,
        trace.use_span(started, record_exception=False, set_status_on_exception=False),
    ):
        yield started


@contextmanager
def rpc_span(path: str, attributes: Attributes) -> Iterator[dict[str, str]]:
    """A client span. Yields the headers that carry its context to the server."""
    method = path.removeprefix("/")
    attributes = {**attributes, "rpc.system.name": "grpc", "rpc.method": method}
    # Never made current: a stream yields to its caller's code in the middle of it.
    with _started(method, attributes, is_rpc=True) as started:
        headers: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(headers, set_span_in_context(started))
        status = "OK"
        try:
            yield headers
        except BaseException as error:
            status = getattr(error, "status", None) or "CANCELLED"
            raise
        finally:
            started.set_attribute("rpc.status_code", status)


@contextmanager
def _started(name: str, attributes: Attributes, *, is_rpc: bool) -> Iterator[Span]:
    kind = SpanKind.CLIENT if is_rpc else SpanKind.INTERNAL
    started = _tracer().start_span(name, None, kind, attributes)
    try:
        yield started
    except Exception as error:
        started.set_attribute("error.type", getattr(error, "status", None) or type(error).__name__)
        started.set_status(StatusCode.ERROR)
        raise
    finally:
        started.end()


@cache
def _tracer() -> Tracer:
    return get_tracer(_SCOPE)


def record_commit(attributes: Attributes, *, seconds: float, size: int, unshipped: int) -> None:
    if "opentelemetry.metrics" in sys.modules:
        instruments = _instruments()
        instruments.commit_duration.record(seconds, attributes)
        instruments.commit_size.record(size, attributes)
        instruments.outbox_depth.record(unshipped, attributes)


def count_retry(status: str | None) -> None:
    if "opentelemetry.metrics" in sys.modules:
        _instruments().retries.add(1, {"error.type": status or "UNKNOWN"})


def count_shipping_failure(error: Exception) -> None:
    if "opentelemetry.metrics" in sys.modules:
        kind = getattr(error, "status", None) or type(error).__name__
        _instruments().shipping_failures.add(1, {"error.type": kind})


class _Instruments:
    def __init__(self) -> None:
        meter = get_meter(_SCOPE)
        self.commit_duration = meter.create_histogram(
            "hived.memory.commit.duration",
            "s",
            "Time that a commit blocked its caller",
            explicit_bucket_boundaries_advisory=[0.0005, 0.001, 0.002, 0.005, 0.01, 0.1, 1, 10],
        )
        self.commit_size = meter.create_histogram(
            "hived.memory.commit.size",
            "By",
            "Bytes of state change and events that a commit added",
            explicit_bucket_boundaries_advisory=[4**power for power in range(4, 14)],
        )
        self.outbox_depth = meter.create_histogram(
            "hived.memory.outbox.depth", "{event}", "Events not yet shipped, at each commit"
        )
        self.retries = meter.create_counter("hived.memory.retries", "{retry}", "Calls made again")
        self.shipping_failures = meter.create_counter(
            "hived.memory.outbox.failures", "{failure}", "Tries to ship the outbox that failed"
        )


_instruments = cache(_Instruments)
