"""The chain's outer end: recovery from faults, the access log, metrics and spans."""

import time
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from grpc import StatusCode
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hived_memory import telemetry
from hived_memory.server.call import Call, Capability, Handler, StatusError
from hived_memory.server.checks import namespace_of
from hived_memory.server.log import ERROR, INFO, WARN, Log
from hived_memory.server.policy import go_name

if TYPE_CHECKING:
    from hived_memory.server.metrics import Metrics

_SERVER_FAULTS = (StatusCode.INTERNAL, StatusCode.UNAVAILABLE, StatusCode.UNKNOWN)


class Observer:
    def __init__(self, log: Log, metrics: "Metrics | None") -> None:
        self._log = log
        self._metrics = metrics
        self._tracer = trace.get_tracer("hived_memory.server")

    def layer(self, handler: Handler) -> Handler:
        def observe(call: Call, request: Any) -> Any:
            if call.rpc.streams:
                return observe_stream(call, request)
            started, code = time.perf_counter_ns(), StatusCode.OK
            try:
                return handler(call, request)
            except Exception as error:
                refusal = self._recover(call, error)
                code = refusal.code
                raise refusal from None
            finally:
                self.record(call, request, code, time.perf_counter_ns() - started)

        def observe_stream(call: Call, request: Any) -> Iterator[Any]:
            started, code = time.perf_counter_ns(), StatusCode.CANCELLED
            try:
                yield from handler(call, request)
                code = StatusCode.OK
            except Exception as error:
                refusal = self._recover(call, error)
                code = refusal.code
                raise refusal from None
            finally:
                self.record(call, request, code, time.perf_counter_ns() - started)

        return observe

    def _recover(self, call: Call, error: Exception) -> StatusError:
        if isinstance(error, StatusError):
            return error
        # The exception's own text may quote a payload, so only its type and place are kept.
        where = "".join(traceback.format_tb(error.__traceback__))
        self._log.write(ERROR, "fault", method=call.rpc.path, type=type(error).__name__, at=where)
        return StatusError(StatusCode.INTERNAL, "internal error")

    def refused(self, call: Call, error: StatusError) -> None:
        """For a call that never reached the chain."""
        self.record(call, None, error.code, latency_ns=0)

    def record(self, call: Call, request: Any, code: StatusCode, latency_ns: int) -> None:
        rpc, level = call.rpc, WARN if code in _SERVER_FAULTS else INFO
        capability = getattr(call, "capability", None)
        if level >= self._log.level:
            who = _caller(capability) if capability else {}
            outcome = {"method": rpc.path, "code": go_name(code)}
            self._log.write(level, "rpc", **outcome, **who, latency=latency_ns)
        if self._metrics:
            # Only a namespace that exists may become a label, or callers could mint series.
            exists = code is StatusCode.OK and not rpc.streams
            namespace = namespace_of(rpc, request) if exists else ""
            self._metrics.record(rpc, namespace, code, latency_ns / 1e9)
        if "traceparent" in call.headers and telemetry.is_tracing():
            span = self._tracer.start_span(
                rpc.path[1:],
                TraceContextTextMapPropagator().extract(call.headers),
                trace.SpanKind.SERVER,
                {"rpc.system.name": "grpc", "rpc.status_code": code.name},
                start_time=time.time_ns() - latency_ns,
            )
            if code in _SERVER_FAULTS:
                span.set_status(trace.StatusCode.ERROR)
            span.end()


def _caller(capability: Capability) -> dict[str, Any]:
    run = str(capability.claims.get("run", ""))
    who = {"colony": capability.tenant, "agent": capability.agent, "run": run}
    return {**who, "operator": True} if capability.reach.is_operator else who
