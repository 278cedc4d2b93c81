"""What format 2 stores must read the same in every release. The vectors never change."""

import json
from pathlib import Path

from hived_memory.codec import payloads, state, table
from hived_memory.codec.classes import Classes
from hived_memory.codec.payloads import Encoding
from tests.codec.samples import OBJECTS, STANDARD, TYPES, described

VECTORS = json.loads((Path(__file__).parents[1] / "golden" / "values-2.json").read_bytes())
VALUES, CLASSES = STANDARD | OBJECTS, Classes(TYPES)


def test_each_vector_is_written_and_read():
    for name, vector in VECTORS.items():
        packed, text = bytes.fromhex(vector["msgpack"]), vector["json"].encode()
        assert state.encode([VALUES[name]], CLASSES) == packed
        assert payloads.encode_exactly([VALUES[name]], name) == (Encoding.TAGGED, text)
        for [value] in (
            state.decode(packed, CLASSES),
            payloads.decode_exactly(Encoding.TAGGED, text, CLASSES, name),
        ):
            assert described(value) == described(VALUES[name])


def test_each_row_has_its_own_code_and_tag_and_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "values.md").read_text()
    assert [
        row.tag
        for row in table.ROWS
        if f"| {row.code or ''} | `{row.tag}` |".replace("  ", " ") not in page
    ] == []
    codes = [row.code for row in table.ROWS if row.code]
    assert (len(set(codes)), len({row.tag for row in table.ROWS})) == (len(codes), len(table.ROWS))
