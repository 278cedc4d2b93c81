"""The access log, metrics, spans, and what a fault gives away."""

import io
import json
import threading

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from hived_memory import rpcs
from hived_memory.server.stub.kv import Kv
from tests.server.harness import ANY_PORT, config, eventually, refusal, succeeds

HOSTILE = 'a"\n\x1b[2J\u202e\x9b'


def records(server, log, message):
    server.stop()
    lines = map(json.loads, log.getvalue().splitlines())
    return [line for line in lines if line["msg"] == message]


def test_each_call_is_one_line_that_names_colony_agent_and_run(lab, start):
    log = io.StringIO()
    server = start(log=log)
    a = lab.run(server, agent=HOSTILE)
    a.put("run/a/private-key", b"private-value")
    a(rpcs.KV_SCAN)
    refusal(a.get, "run/b/x")
    refusal(lab.with_token(server, "private-token").get, "run/a/x")

    lines = records(server, log, "rpc")
    assert [(line["method"], line["code"], line.get("run")) for line in lines] == [
        (rpcs.KV_PUT.path, "OK", "a"),
        (rpcs.KV_SCAN.path, "OK", "a"),
        (rpcs.KV_GET.path, "PermissionDenied", "a"),
        (rpcs.KV_GET.path, "Unauthenticated", None),
    ]
    assert (lines[0]["colony"], lines[0]["agent"]) == ("acme", HOSTILE)
    assert lines[0]["latency"] > 0
    assert "private" not in log.getvalue()
    assert "v4.public" not in log.getvalue()


@pytest.mark.parametrize("format", ["json", "text"])
def test_users_text_stays_text(lab, format):
    log = io.StringIO()
    stub = lab.stub(log=log, observability={"logging": {"format": format}})
    lab.run(stub, agent=HOSTILE).put("run/a/x")
    stub.stop()
    (line,) = log.getvalue().splitlines()
    assert line.isascii()
    assert line.isprintable()


def test_a_reload_changes_the_level_and_names_what_it_cannot_change(lab):
    log = io.StringIO()
    stub = lab.stub(log=log)
    a = lab.run(stub)
    a.put("run/a/x")
    stub.reload(config(observability={"logging": {"level": "WARN"}}, tenant_isolation=True))
    a.get("run/a/x")
    assert [line["method"] for line in records(stub, log, "rpc")] == [rpcs.KV_PUT.path]
    (warning,) = records(stub, log, "these changes need a restart")
    assert warning["sections"] == ["tenant_isolation"]


def test_a_waiting_reader_that_hangs_up_is_no_fault_of_the_server(lab):
    log = io.StringIO()
    reader = lab.run(lab.stub(log=log))
    reader.metadata.append((rpcs.WAIT_HEADER, "60"))
    held = reader.start(rpcs.EPISODIC_RANGE, session_id="run/a/log/tools")
    next(held)
    held.cancel()
    line = json.loads(eventually(log.getvalue))
    assert (line["level"], line["code"]) == ("INFO", "Canceled")


def test_a_log_that_nobody_reads_holds_up_no_call(lab):
    is_stuck, is_read = threading.Event(), threading.Event()

    class Stuck(io.StringIO):
        def write(self, text):
            is_stuck.set()
            is_read.wait()

    a = lab.run(lab.stub(log=Stuck()))
    lab.callback(is_read.set)
    eventually(lambda: succeeds(a.put, "run/a/x") and is_stuck.is_set())
    assert a.get("run/a/x").found


def test_a_fault_is_an_internal_error_that_quotes_no_payload(lab, monkeypatch):
    def fault(self, space, request):
        raise ValueError(request.value)

    monkeypatch.setattr(Kv, "put", fault)
    log = io.StringIO()
    stub = lab.stub(log=log)
    assert refusal(lab.run(stub).put, "run/a/x", b"payload") == "INTERNAL: internal error"
    (line,) = records(stub, log, "fault")
    assert line["type"] == "ValueError"
    assert "payload" not in log.getvalue()


def test_metrics_count_calls_under_mindds_names(lab, start):
    prometheus = {"exporter": "prometheus", "prometheus": {"addr": ANY_PORT, "path": "/stats"}}
    server = start(observability={"metrics": prometheus})
    a = lab.run(server)
    a.put("run/a/x"), a.put("run/a/x"), refusal(a.get, "run/a/x", namespace="made-up")

    with httpx.Client(trust_env=False, verify=False) as client:
        page = client.get(server.metrics_url).text
        assert client.get(f"{server.metrics_url}/more").status_code == 404
    counts = {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name.endswith("_duration_seconds_count")
    }
    assert counts == {
        ("mindd.kv.v1.KV/Put", "OK"): 2,
        ("mindd.kv.v1.KV/Get", "PERMISSION_DENIED"): 1,
        ("kv", "OK", "hived", "kv.put", "write"): 2,
        ("kv", "PermissionDenied", "", "kv.get", "query"): 1,
    }


def test_a_call_that_carries_a_trace_joins_it(lab, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    a = lab.run(lab.stub())
    a.get("run/a/x")
    a.metadata.append(("traceparent", f"00-{1:032x}-{2:016x}-01"))
    a.put("run/a/x")
    (span,) = (each for each in exporter.get_finished_spans() if each.kind is trace.SpanKind.SERVER)
    assert (span.name, span.context.trace_id, span.parent.span_id) == ("mindd.kv.v1.KV/Put", 1, 2)
