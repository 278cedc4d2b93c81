"""Spans and metrics. A provider is set once per process, so they are gathered in a child."""

import json
import logging
import subprocess
import sys
import traceback

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hived_memory import Document, Event, Grant, HivedMemoryError, Run, RunMemory
from hived_memory.testing import Hive

SECRET = "the-launch-code"


def gather():
    spans, points = InMemorySpanExporter(), InMemoryMetricReader()
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(spans))
    metrics.set_meter_provider(MeterProvider([points]))
    with Hive() as hive, RunMemory(hive.grant(Run("acme", "agent", "uid"))) as memory:
        memory.resume()
        hive.faults.lose_reply(1)
        memory.commit({"code": SECRET}, [Event("e", SECRET)])
        with pytest.raises(HivedMemoryError):
            memory.artifacts.get(SECRET)
        memory.flush()
        with RunMemory(hive.grant(Run("acme", "other", "other")), retry_for=0) as unlucky:
            unlucky.resume()
            fault = hive.faults.lose_reply(1, op="episodic.append")
            unlucky.transcript.append(Event("e"))
            fault.struck.wait()
        measured = points.get_metrics_data()
        notes = memory.journal("notes")
        for _ in range(2):
            notes.resume()
            notes.call("ask", str, SECRET)
    exported = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
    print(json.dumps([exported, json.loads(measured.to_json())]))


@pytest.fixture(scope="module")
def gathered():
    return subprocess.check_output(
        [sys.executable, "-m", "tests.package.test_telemetry"], text=True
    )


def children(spans, parent):
    return [span for span in spans if span["parent_id"] == parent["context"]["span_id"]]


def test_spans_name_the_run_and_reach_the_server(gathered):
    spans = json.loads(gathered)[0]
    named = {span["name"]: span for span in reversed(spans)}
    run = {"hived.colony": "acme", "hived.agent": "agent", "hived.run": "uid", "hived.attempt": 1}
    assert named["hived_memory.grant"]["attributes"] == run
    assert named["hived_memory.resume"]["attributes"] == run | {"hived.step": 0}
    assert named["hived_memory.commit"]["attributes"] == run | {"hived.step": 1}

    lost, look = children(spans, named["hived_memory.commit"])
    assert (look["name"], look["kind"]) == ("mindd.kv.v1.KV/Get", "SpanKind.CLIENT")
    assert look["attributes"].pop("server.port") > 0
    assert look["attributes"] == run | {
        "hived.step": 0,
        "rpc.system.name": "grpc",
        "rpc.method": "mindd.kv.v1.KV/Get",
        "rpc.status_code": "OK",
        "server.address": "127.0.0.1",
    }
    assert (lost["status"]["status_code"], lost["attributes"]["error.type"]) == (
        "ERROR",
        "UNAVAILABLE",
    )
    assert [span["kind"] for span in children(spans, look)] == ["SpanKind.SERVER"]


def test_a_call_is_a_span_that_says_if_it_was_replayed(gathered):
    calls = [span for span in json.loads(gathered)[0] if span["name"] == "hived_memory.call"]
    assert [span["attributes"]["hived.call.replayed"] for span in calls] == [False, True]


def test_metrics(gathered):
    (scope,) = json.loads(gathered)[1]["resource_metrics"][0]["scope_metrics"]
    points = {each["name"]: each["data"]["data_points"][0] for each in scope["metrics"]}
    assert points["hived.memory.retries"]["value"] == 1
    assert points["hived.memory.outbox.failures"]["value"] == 1
    assert points["hived.memory.commit.duration"]["count"] == 1
    assert points["hived.memory.commit.size"]["sum"] > 2 * len(SECRET)
    depth = points["hived.memory.outbox.depth"]
    assert (depth["max"], depth["attributes"]) == (
        1,
        {"hived.colony": "acme", "hived.agent": "agent"},
    )


def test_telemetry_holds_no_payload_or_token(gathered):
    assert SECRET not in gathered
    assert "v4.public" not in gathered


@pytest.mark.parametrize("http", [False, True])
def test_nor_do_reprs_logs_and_tracebacks(caplog, http):
    caplog.set_level(logging.DEBUG)
    with Hive(http=http) as hive, RunMemory(grant := hive.grant()) as memory:
        memory.resume()
        memory.commit(SECRET, [event := Event("e", SECRET)])
        memory.kv.put("k", SECRET.encode())
        memory.knowledge.add_many([document := Document(SECRET)])
        shown = [
            *(grant, hive.issuer, memory, event, document, memory.resume(), memory.kv.get("k")),
            *(memory.transcript.read(), memory.checkpoints.load(), memory.knowledge.search(SECRET)),
        ]
        for failing in (
            lambda: memory.commit({"k": [SECRET, object()]}),
            lambda: memory.refresh(grant.token[:-99]),
            lambda: RunMemory(Grant(grant.token, grant.token)),
            lambda: RunMemory.from_bootstrap(json.dumps(hive.bootstrap())[:-1]),
            lambda: hive.clock.advance(3600) or memory.commit(SECRET),
        ):
            with pytest.raises(HivedMemoryError) as failure:
                failing()
            shown += traceback.format_exception(failure.value)
        text = repr(shown) + caplog.text
    for secret in (SECRET, grant.token[10:60], hive.environment["HIVED_MEMORY_SIGNING_KEY"][:16]):
        assert secret not in text


if __name__ == "__main__":
    gather()
