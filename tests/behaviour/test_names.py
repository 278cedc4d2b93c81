"""Names that differ only slightly never cross."""

from dataclasses import replace

from hived_memory import Event

NAMES = [
    *(f"a{mark}b" for mark in "/:*_%\\.~ x"),
    *("a", "A", "á", "a\u0301", "a ", "a/", "a.json", "a~2Fb", "..", "../head/x", "transcript"),
    *("é" * 400 + ending for ending in ("", "1", "2")),
]
LONG_NAMES = ["x" * 1024, *("é" * 5000 + ending for ending in ("", "1", "2"))]


def test_keys(memory):
    names = NAMES + LONG_NAMES
    for name in names:
        memory.kv.put(name, name.encode())

    assert {name: item.value.decode() for name, item in memory.kv.get_many(names).items()} == {
        name: name for name in names
    }
    for prefix in ("", "a", "a_", "a%", "a\\", "a/", "é" * 401, "é" * 5000 + "1"):
        expected = sorted(name for name in names if name.startswith(prefix))
        assert [item.key for item in memory.kv.list(prefix)] == expected


def test_logs(memory):
    for name in NAMES + LONG_NAMES:
        memory.log(name).append(Event("e", name, id="same"))
    for name in NAMES + LONG_NAMES:
        assert [entry.payload for entry in memory.log(name).read()] == [name]
    assert memory.transcript.read() == []


def test_artifacts(memory):
    names = [*NAMES, "nul\0\r\n"]
    for name in names:
        memory.artifacts.put(name, name.encode())
    assert memory.artifacts.delete("a.json")
    names.remove("a.json")

    assert [each.name for each in memory.artifacts.list()] == sorted(names)
    assert [memory.artifacts.get(name).decode() for name in names] == names


def test_knowledge(memory):
    names = NAMES + LONG_NAMES
    for name in names:
        memory.knowledge.add("same words", id=name)
    hits = memory.knowledge.search("words", mode="sparse", top_k=100)
    assert sorted(hit.id for hit in hits) == sorted(names)


def test_runs_and_scopes(hive, open_memory):
    base = hive.run()
    names = ["a", "A", "a/kv", "a_kv", "a%", "a*", "é" * 100]
    scopes = []
    for name in names:
        run = replace(base, uid=base.uid + name, agent=name, session=name)
        shared = ("session", "agent", f"colony/{name}")
        memory = open_memory(hive.grant(run, shared=dict.fromkeys(shared, "write")))
        scopes += [memory, *map(memory.shared, shared)]
    for number, scope in enumerate(scopes):
        scope.kv.put("k", b"%d" % number)
        scope.artifacts.put(f"a{number}", b"")
    for number, scope in enumerate(scopes):
        assert [item.value for item in scope.kv.list()] == [b"%d" % number]
        assert [each.name for each in scope.artifacts.list()] == [f"a{number}"]
