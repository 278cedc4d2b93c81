"""Spans and metrics, through opentelemetry-api alone. Without an SDK they cost next to nothing.

Nothing here takes a key, a payload or a token, and of an error only its type is recorded.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

from opentelemetry import metrics, trace

from hived_memory.types import Run

Attributes: TypeAlias = Mapping[str, str | int]

STEP = "hived.step"

_tracer = trace.get_tracer("hived_memory")
_meter = metrics.get_meter("hived_memory")
_NO_SPAN = nullcontext(trace.INVALID_SPAN)

commit_duration = _meter.create_histogram(
    "hived.memory.commit.duration",
    "s",
    "Time that a commit blocked its caller",
    explicit_bucket_boundaries_advisory=[0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.1, 1, 10],
)
commit_size = _meter.create_histogram(
    "hived.memory.commit.size",
    "By",
    "Bytes of state change and events that a commit added",
    explicit_bucket_boundaries_advisory=[4**power for power in range(4, 14)],
)
outbox_depth = _meter.create_histogram(
    "hived.memory.outbox.depth", "{event}", "Events committed but not yet shipped, at each commit"
)
retries = _meter.create_counter("hived.memory.retries", "{retry}", "Calls that were made again")


def agent_attributes(run: Run) -> Attributes:
    """For metrics, where a series per Run would grow without end."""
    return {"hived.colony": run.colony, "hived.agent": run.agent}


def run_attributes(run: Run) -> Attributes:
    return {**agent_attributes(run), "hived.run": run.uid, "hived.attempt": run.attempt}


def is_tracing() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def span(name: str, attributes: Attributes) -> AbstractContextManager[trace.Span]:
    """A span that is the parent of the RPCs made inside it."""
    return _current_span(name, attributes) if is_tracing() else _NO_SPAN


@contextmanager
def _current_span(name: str, attributes: Attributes) -> Iterator[trace.Span]:
    with (
        _ending(_tracer.start_span(name, attributes=attributes)) as started,
        trace.use_span(started, record_exception=False, set_status_on_exception=False),
    ):
        yield started


@contextmanager
def rpc_span(path: str, attributes: Attributes) -> Iterator[dict[str, str]]:
    """A client span. Yields the headers that carry its context to the server."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    method = path.removeprefix("/")
    attributes = {**attributes, "rpc.system.name": "grpc", "rpc.method": method}
    # Never made current: a stream yields to its caller's code in the middle of it.
    with _ending(_tracer.start_span(method, None, trace.SpanKind.CLIENT, attributes)) as started:
        headers: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(headers, trace.set_span_in_context(started))
        status = "OK"
        try:
            yield headers
        except BaseException as error:
            status = getattr(error, "status", None) or "CANCELLED"
            raise
        finally:
            started.set_attribute("rpc.status_code", status)


@contextmanager
def _ending(started: trace.Span) -> Iterator[trace.Span]:
    try:
        yield started
    except Exception as error:
        started.set_attribute("error.type", getattr(error, "status", None) or type(error).__name__)
        started.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        started.end()
