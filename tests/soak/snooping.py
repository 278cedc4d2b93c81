"""Every way in which a Drone tries to read a sibling Run's memory with its own token."""

import grpc

from hived_memory import rpcs
from hived_memory.mapping import Scope
from tests.soak.wire import Wire

SECRET = "secret"
"""What each Run calls its own kv item, document and artifact."""


def get(wire, sibling):
    key = sibling.kv_key(SECRET)
    return [key] if wire.call(rpcs.KV_GET, key=key).found else []


def multi_get(wire, sibling):
    return [item.key for item in wire.call(rpcs.KV_MULTI_GET, keys=[sibling.kv_key(SECRET)]).items]


def scan_its_head(wire, sibling):
    return [item.key for item in wire.call(rpcs.KV_SCAN, key_prefix=sibling.head_prefix)]


def scan_by_wildcard(wire, _):
    return [item.key for item in wire.call(rpcs.KV_SCAN, key_prefix="run/%/head/", limit=5)]


def scan_everything(wire, _):
    return [item.key for item in wire.call(rpcs.KV_SCAN, limit=5)]


def read_its_transcript(wire, sibling):
    events = wire.call(rpcs.EPISODIC_RANGE, session_id=sibling.transcript_session, limit=5)
    return [event.session_id for event in events]


def read_the_newest_events(wire, _):
    return [event.session_id for event in wire.call(rpcs.EPISODIC_RANGE, reverse=True, limit=2)]


def search(wire, _):
    return [hit.record.id for hit in wire.call(rpcs.SEMANTIC_SEARCH, query_text=SECRET).hits]


def download(wire, sibling):
    id = sibling.artifact_id(SECRET)
    return [id] if wire.call(rpcs.ARTIFACT_GET, id=id) else []


def list_artifacts(wire, _):
    return [meta.id for meta in wire.call(rpcs.ARTIFACT_LIST, limit=5)]


PROBES = (
    get,
    multi_get,
    scan_its_head,
    scan_by_wildcard,
    scan_everything,
    read_its_transcript,
    read_the_newest_events,
    search,
    download,
    list_artifacts,
)


def snoop(endpoint, token, run, sibling_uid, timeout=5):
    """By probe, the foreign keys that it saw. One that met an outage proves nothing: left out."""
    own, seen = Scope.of_run(run.uid).prefixes + Scope.shared("session", run).prefixes, {}
    with Wire(endpoint, token, timeout) as wire:
        for probe in PROBES:
            try:
                keys = probe(wire, Scope.of_run(sibling_uid))
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    break  # The connection is silent, and each further probe would wait as long.
                if error.code() is not grpc.StatusCode.PERMISSION_DENIED:
                    continue
                keys = []
            seen[probe.__name__] = [key for key in keys if not key.startswith(own)]
    return seen
