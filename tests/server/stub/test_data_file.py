"""The stored format, and the files that the stub will not touch."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hived_memory import rpcs
from hived_memory.errors import ConfigError
from hived_memory.server.stub import schema as formats
from hived_memory.server.stub.schema import FORMAT
from tests.contract.wire import fails, unstamped

GOLDEN = Path(__file__).parent / "golden"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def schema(path):
    with closing(sqlite3.connect(path)) as connection:
        queries = ("SELECT name, sql FROM sqlite_master ORDER BY name", "PRAGMA user_version")
        return [connection.execute(query).fetchall() for query in queries]


@pytest.fixture
def version():
    return FORMAT


@pytest.fixture
def golden(tmp_path, version):
    run_sql(tmp_path / "golden", (GOLDEN / f"format-{version}.sql").read_text())
    shutil.copytree(GOLDEN / "format-1-artifacts", tmp_path / "golden-artifacts")
    return tmp_path / "golden"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_the_golden_sample_opens(stubs, golden):
    wire = stubs.start(data=golden)
    item = wire.get("plan")
    assert (item.value, item.version, unstamped(item.metadata)) == (b"second", 2, {"a": "1"})
    old, new = wire.range(include_deleted=True)
    assert (old.payload, old.deleted_at, new.supersedes) == (b"old", new.timestamp, [old.id])
    assert wire.append(dedup_key=wire.name("s/1")) == old
    assert wire.append().cursor == 3
    assert wire.find("fox") == ["note"]
    assert wire(rpcs.SEMANTIC_DELETE, id=wire.name("note"), hard=True).existed
    assert wire.find("fox") == []
    assert wire.download("report") == b"a report\n"
    assert wire(rpcs.LEASE_INSPECT, key=wire.name("lock")).held


def test_a_new_file_has_the_golden_schema_and_is_private(stubs, golden, tmp_path):
    data = tmp_path / "new folder" / "data"
    stubs.start(data=data)
    stubs.close()
    assert schema(data) == schema(golden), "a new schema needs a new version and a new sample"
    assert data.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format 99.*upgrade hived-memory"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), "not a hived-memory data file"),
        (lambda path: path.write_text("namespaces: []\n"), "not a hived-memory data file"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "it is damaged"),
    ],
    ids=["newer", "foreign", "text", "truncated"],
)
def test_a_file_that_is_not_ours_is_refused_untouched(stubs, golden, change, message):
    def contents():
        return {path: path.read_bytes() for path in golden.parent.rglob("*") if path.is_file()}

    change(golden)
    before = contents()
    with pytest.raises(ConfigError, match=message):
        stubs.start(data=golden)
    assert contents() == before


@pytest.mark.parametrize("version", [1])
def test_a_migration_is_whole_or_not_at_all(stubs, golden, tmp_path, monkeypatch):
    before = schema(golden)
    with monkeypatch.context() as patch:
        patch.setattr(formats, "_STEPS", (*formats._STEPS, lambda db: db.execute("fails")))
        with pytest.raises(ConfigError):
            stubs.start(data=golden)
    assert schema(golden) == before
    stubs.start(data=golden)
    stubs.start(data=tmp_path / "new")
    assert schema(golden) == schema(tmp_path / "new") != before


def test_two_stubs_can_share_a_file(stubs, golden):
    one, other = stubs.start(data=golden), stubs.start(data=golden)
    tail = other.open(rpcs.EPISODIC_TAIL, after_cursor=2, include_historical=True)
    assert [wire.put("plan").version for wire in (one, other, one)] == [3, 4, 5]
    for cursor, wire in enumerate((other, one, other, one), 3):
        assert wire.append().cursor == next(tail).cursor == cursor


def test_stored_vectors_fix_the_dimensions(stubs, golden):
    three = {"semantic": {"embedder": {"provider": "fake", "dimensions": 3}}}
    wire = stubs.start(data=golden, extras=three)
    wire.upsert(wire.record("own", vector=[1, 2, 3]))
    with pytest.raises(ConfigError, match=r"set embedder\.dimensions to 3"):
        stubs.start(data=golden)
    assert stubs.start(data=golden, extras=three).find("fox") == ["note"]


def test_a_damaged_artifact_file_is_an_error_and_not_a_short_read(stubs, golden):
    wire = stubs.start(data=golden)
    (file,) = golden.with_name("golden-artifacts").iterdir()
    file.write_bytes(b"a rep")
    assert (
        fails(wire.download, "report") == "INTERNAL: read: the artifact's file has been cut short"
    )
    file.unlink()
    assert fails(wire.download, "report") == "INTERNAL: open: No such file or directory"
