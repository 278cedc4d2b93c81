import random
import re
import threading
from hashlib import sha256

import pytest

from hived_memory import rpcs
from tests.contract.wire import UUID4, fails, unstamped

BLOCK = "artifact"
BAD_ID = "artifact: id must match ^[a-zA-Z0-9_.-]{1,128}$"
DATA = random.Random(0).randbytes(200_000)


def test_an_artifact_comes_back_as_a_header_and_chunks(wire, driver):
    ref = wire.upload("a", DATA[:7], b"", DATA[7:], content_type="a/b", metadata={"x": "1"})
    digest = sha256(DATA).hexdigest()
    assert (ref.id, ref.size, ref.sha256, ref.content_type) == (
        wire.file("a"),
        len(DATA),
        digest,
        "a/b",
    )
    first, *rest = wire(rpcs.ARTIFACT_GET, id=ref.id)
    meta = first.header.meta
    assert (meta.size, meta.content_type, unstamped(meta.metadata)) == (
        len(DATA),
        "a/b",
        {"x": "1"},
    )
    assert meta.sha256 == ("" if driver == "s3" else digest)
    assert wire.stat("a").meta == meta
    assert b"".join(message.chunk.data for message in rest) == DATA
    assert driver == "sqlite" or max(len(message.chunk.data) for message in rest) <= 64 * 1024


def test_init_alone_stores_an_empty_artifact_over_the_old_one(wire, driver):
    wire.upload("a", b"old", content_type="a/b", metadata={"x": "1"})
    assert wire.upload("a").sha256 == sha256().hexdigest()
    (only,) = wire(rpcs.ARTIFACT_GET, id=wire.file("a"))
    assert (only.header.meta.size, unstamped(only.header.meta.metadata)) == (0, {})
    assert only.header.meta.content_type == ("application/octet-stream" if driver == "s3" else "")


def test_a_range_is_clipped_and_its_header_is_about_the_whole(wire, driver):
    wire.upload("a", DATA)
    assert wire.download("a", offset=5, length=100_000) == DATA[5:100_005]
    assert wire.download("a", offset=199_000) == DATA[199_000:]
    assert wire.download("a", offset=199_000, length=5000) == DATA[199_000:]
    past_the_end = wire.open(rpcs.ARTIFACT_GET, id=wire.file("a"), offset=len(DATA))
    assert next(past_the_end).header.meta.size == len(DATA)
    if driver == "s3":
        assert fails(list, past_the_end).startswith("INTERNAL: read: ")
    else:
        assert list(past_the_end) == []


def test_a_deleted_artifact_is_absent(wire):
    id = wire.upload("a", b"x").id
    assert [wire(rpcs.ARTIFACT_DELETE, id=id).existed for _ in range(2)] == [True, False]
    assert wire.stat("a") == rpcs.ARTIFACT_STAT.reply()
    assert fails(wire.download, "a") == f'NOT_FOUND: artifact "{id}" not found'
    assert wire.listing() == []


def test_a_cancelled_upload_leaves_the_old_artifact(wire):
    wire.upload("a", b"good")
    sent, cancelled = threading.Event(), threading.Event()

    def chunks():
        yield DATA
        sent.set()
        cancelled.wait(20)

    call = wire.open(rpcs.ARTIFACT_PUT, wire.upload_messages(wire.file("a"), chunks()))
    assert sent.wait(20)
    call.cancel()
    cancelled.set()
    assert wire.download("a") == b"good"


def test_an_upload_is_one_init_and_then_chunks(wire):
    wire.upload("a", b"good")
    init, chunk = wire.upload_messages(wire.file("a"), [b"bad"])
    assert wire.refusal(rpcs.ARTIFACT_PUT, iter([])) == "INVALID_ARGUMENT: expected PutInit: EOF"
    assert wire.refusal(rpcs.ARTIFACT_PUT, iter([chunk])) == (
        "INVALID_ARGUMENT: first message must be PutInit"
    )
    assert wire.refusal(rpcs.ARTIFACT_PUT, iter([init, chunk, init])).endswith(
        "non-first message must be PutChunk"
    )
    assert wire.download("a") == b"good"


def test_mindd_itself_names_an_artifact_that_has_no_id(wire, server):
    messages = wire.upload_messages("", [b"x"])
    if server.confines:
        refusal = wire.refusal(rpcs.ARTIFACT_PUT, messages)
        assert refusal.startswith(("PERMISSION_DENIED", "INVALID_ARGUMENT"))
    else:
        assert re.fullmatch(UUID4, wire(rpcs.ARTIFACT_PUT, messages).ref.id)


@pytest.mark.parametrize("name", ["a/b", "x" * 128], ids=["slash", "long"])
def test_a_bad_id_cannot_be_read(wire, name):
    for rpc in (rpcs.ARTIFACT_GET, rpcs.ARTIFACT_STAT, rpcs.ARTIFACT_DELETE):
        assert wire.refusal(rpc, id=wire.file(name)) == f"INVALID_ARGUMENT: {BAD_ID}"


def test_list_goes_in_byte_order_and_counts_matches(wire):
    for name, kind in (("b", "x"), ("a", "y"), ("a.1", "x"), ("C", "x")):
        wire.upload(name, b"x", metadata={"kind": kind, "by": wire.file()})
    assert wire.listing() == ["C", "a", "a.1", "b"]
    assert wire.listing(after="a") == ["a.1", "b"]
    assert wire.listing(count=2, filter={"kind": "x", "by": wire.file()}) == ["C", "a.1"]


def test_only_s3_treats_metadata_as_headers(wire, driver):
    wire.upload("a", b"x", metadata={"Kind": " x "})
    stored = unstamped(wire.stat("a").meta.metadata)
    assert stored == ({"kind": "x"} if driver == "s3" else {"Kind": " x "})
    for metadata in ({"a key": "x"}, {"key": "two\nlines"}):
        if driver == "s3":
            assert fails(wire.upload, "a", metadata=metadata).startswith("INTERNAL: put: ")
        else:
            wire.upload("a", metadata=metadata)
            assert unstamped(wire.stat("a").meta.metadata) == metadata


def test_only_fs_lets_a_json_id_damage_the_shorter_one(wire, driver, server):
    wire.upload("a", b"x")
    if server.confines:
        refusal = wire.refusal(rpcs.ARTIFACT_DELETE, id=wire.file("a.json"))
        assert refusal.startswith(("PERMISSION_DENIED", "INVALID_ARGUMENT"))
    else:
        wire(rpcs.ARTIFACT_DELETE, id=wire.file("a.json"))
        assert wire.stat("a").found == (driver != "fs")
