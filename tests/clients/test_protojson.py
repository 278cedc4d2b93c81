"""Our JSON mapping, held to protobuf's own for every message of mindD's."""

import json
import random

import pytest
from google.protobuf import json_format

from hived_memory import rpcs
from hived_memory._wire import artifact, kv, lease, semantic
from hived_memory.clients.protojson import ParseError, decode, encode


def scalar(field, dice):
    if field.enum_type:
        return dice.choice(field.enum_type.values).number
    choices = {
        field.TYPE_STRING: ["", "é\u2028\0\N{HONEYBEE}"],
        field.TYPE_BOOL: [False, True],
        field.TYPE_BYTES: [dice.randbytes(size) for size in range(5)],
        field.TYPE_UINT32: [0, 2**32 - 1],
        field.TYPE_UINT64: [0, 2**53 + 1, 2**64 - 1],
        field.TYPE_INT64: [0, -(2**63)],
        field.TYPE_FLOAT: [0.1, -3.4e38, 1e-45, float("nan"), float("inf"), float("-inf")],
    }
    return dice.choice(choices[field.type])


def filled(message, dice):
    message.SetInParent()
    if message.DESCRIPTOR.file.package == "google.protobuf":
        message.FromNanoseconds(dice.randrange(-(10**9), 10**9) * 10 ** dice.choice([0, 3, 6, 9]))
        return message
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if dice.random() < 0.3:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            value.update({"snake_case": "é", "": ""})
        elif field.message_type:
            filled(value.add() if field.is_repeated else value, dice)
        elif field.is_repeated:
            value.extend(scalar(field, dice) for _ in range(3))
        else:
            setattr(message, field.name, scalar(field, dice))
    return message


@pytest.mark.filterwarnings("ignore:invalid character:FutureWarning:google.protobuf")
def test_each_side_reads_what_the_other_writes():
    dice = random.Random(1)
    for kind in [kind for rpc in rpcs.ALL for kind in (rpc.request, rpc.reply)] * 10:
        message = filled(kind(), dice)
        theirs = json_format.MessageToDict(message)
        ours = json_format.Parse(encode(message), kind())
        assert json_format.MessageToDict(ours) == theirs
        for snake_case in (False, True):
            text = json_format.MessageToJson(message, preserving_proto_field_name=snake_case)
            assert json_format.MessageToDict(decode(text.encode(), kind)) == theirs


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (kv.PutRequest, {"value": "-_8", "ifVersion": 0, "ttl": "1.5s", "key": None}),
        (semantic.SearchRequest, {"topK": "3", "queryVector": [1, "2.5"], "mode": 2}),
        (semantic.SearchRequest, {"asOf": "2026-01-02T03:04:05.1+05:30"}),
        (artifact.PutRequest, {"init": None, "chunk": {}}),
    ],
)
def test_other_spellings_are_read_too(kind, fields):
    assert decode(json.dumps(fields).encode(), kind) == json_format.ParseDict(fields, kind())


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (artifact.PutRequest, {"init": {}, "chunk": {}}),
        (artifact.PutRequest, {"chunk": {"colour": "secret"}}),
        (artifact.PutRequest, {"chunk": {"data": "YQ==YQ=="}}),
        (kv.PutRequest, {"ifVersion": 1, "if_version": 2}),
        (kv.PutRequest, {"ifVersion": -1}),
        (kv.PutRequest, {"ifVersion": 10**30}),
        (kv.PutRequest, {"ifVersion": 1.5}),
        (kv.PutRequest, {"key\0": ""}),
        (kv.MultiGetRequest, {"keys": "secret"}),
        (kv.MultiGetRequest, {"keys": [None]}),
        (lease.AcquireRequest, {"ttl": "secret"}),
        (lease.AcquireRequest, {"ttl": "9" * 30 + "s"}),
        (semantic.SearchRequest, {"asOf": "2026-01-02T03:04:05"}),
        (semantic.SearchRequest, {"queryVector": [1e39]}),
        (semantic.SearchRequest, {"mode": "secret"}),
        (semantic.SearchRequest, {"mode": 2**40}),
        (semantic.SearchRequest, {"idsOnly": "true"}),
    ],
)
def test_what_would_be_misread_is_refused_unquoted(kind, fields):
    with pytest.raises(ParseError) as refusal:
        decode(json.dumps(fields).encode(), kind)
    assert "secret" not in str(refusal.value)
