"""The chain's outer end: recovery from faults, the access log, metrics and spans."""

import time
import traceback
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hived_memory import telemetry
from hived_memory.server.call import NOBODY, Call, Handler, StatusError, go_name
from hived_memory.server.log import ERROR, INFO, WARN, Log
lazy from hived_memory.server.metrics import Metrics

_SERVER_FAULTS = ("INTERNAL", "UNAVAILABLE", "UNKNOWN")


class Observer:
    def __init__(self, log: Log, metrics: Metrics | None) -> None:
        self._log = log
        self._metrics = metrics
        self._tracer = trace.get_tracer("hived_memory.server")

    def layer(self, handler: Handler) -> Handler:
        def observe(call: Call, request: Any) -> Any:
            if call.rpc.streams:
                return observe_stream(call, request)
            started, status = time.perf_counter_ns(), "OK"
            try:
                return handler(call, request)
            except Exception as error:
                refusal = self._recover(call, error)
                status = refusal.status
                raise refusal from None
            finally:
                self._record(call, status, time.perf_counter_ns() - started)

        def observe_stream(call: Call, request: Any) -> Iterator[Any]:
            started, status = time.perf_counter_ns(), "CANCELLED"
            try:
                yield from handler(call, request)
                status = "OK"
            except Exception as error:
                refusal = self._recover(call, error)
                status = refusal.status
                raise refusal from None
            finally:
                self._record(call, status, time.perf_counter_ns() - started)

        return observe

    def _recover(self, call: Call, error: Exception) -> StatusError:
        if isinstance(error, StatusError):
            return error
        # The exception's own text may quote a payload, so only its type and place are kept.
        where = "".join(traceback.format_tb(error.__traceback__))
        self._log.write(ERROR, "fault", method=call.rpc.path, type=type(error).__name__, at=where)
        return StatusError("INTERNAL", "internal error")

    def _record(self, call: Call, status: str, latency_ns: int) -> None:
        rpc, level = call.rpc, WARN if status in _SERVER_FAULTS else INFO
        if level >= self._log.level:
            fields: dict[str, Any] = {"method": rpc.path, "code": go_name(status)}
            if (caller := call.capability) is not NOBODY:
                run = str(caller.claims.get("run", ""))
                fields |= {"colony": caller.tenant, "agent": caller.agent, "run": run}
            if caller.reach.is_operator:
                fields["operator"] = True
            self._log.write(level, "rpc", **fields, latency=latency_ns)
        if self._metrics:
            # Only a namespace that exists may become a label, or callers could mint series.
            exists = status == "OK" and not (rpc.streams or rpc.uploads)
            self._metrics.record(rpc, call.namespace if exists else "", status, latency_ns / 1e9)
        if "traceparent" in call.headers and telemetry.is_tracing():
            span = self._tracer.start_span(
                rpc.path[1:],
                TraceContextTextMapPropagator().extract(call.headers),
                trace.SpanKind.SERVER,
                {"rpc.system.name": "grpc", "rpc.status_code": status},
                start_time=time.time_ns() - latency_ns,
            )
            if status in _SERVER_FAULTS:
                span.set_status(trace.StatusCode.ERROR)
            span.end()
