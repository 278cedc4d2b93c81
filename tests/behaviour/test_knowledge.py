import pytest

from hived_memory import Document, InvalidInputError, LimitError

DOCUMENTS = [
    Document("bees dance to show where flowers are", id="bees", metadata={"year": "1946"}),
    Document("ants leave trails to food", id="ants", metadata={"year": "1962", "lang": "en"}),
    Document("wasps visit flowers and food", id="wasps", metadata={"year": "2001", "lang": "de"}),
]


@pytest.fixture
def knowledge(memory):
    assert memory.knowledge.add_many(DOCUMENTS) == ["bees", "ants", "wasps"]
    return memory.knowledge


def ids(hits):
    return [hit.id for hit in hits]


def test_each_mode_finds_its_match(knowledge):
    assert ids(knowledge.search("trails", mode="sparse")) == ["ants"]
    assert ids(knowledge.search(DOCUMENTS[2].text, mode="dense", top_k=1)) == ["wasps"]
    best = knowledge.search("dance")[0]
    assert (best.id, best.text, best.metadata) == ("bees", DOCUMENTS[0].text, {"year": "1946"})


def test_filters(knowledge):
    def found(**where):
        return sorted(ids(knowledge.search("flowers and food", where=where)))

    assert found(lang="en") == ["ants"]
    assert found(lang=["en", "de"]) == found(year={">": 1946}) == ["ants", "wasps"]
    assert found(lang={"!=": "en"}) == ["wasps"]
    assert found(year={">=": 1946.0, "<": 1e20}, lang="de") == ["wasps"]
    assert found(lang="") == []


def test_metadata_keeps_its_types_and_where_filters_on_them(memory):
    given = {
        "a": {"year": 1946, "draft": False, "tags": ["x", 7], "size": 1e-7, "by": None},
        "b": {"year": 2001.0, "draft": True, "tags": "x", "big": 2**70},
        "c": {"year": "1946", "draft": 1, "tags": []},
    }
    memory.knowledge.add_many(Document("note", id=id, metadata=given[id]) for id in given)
    for hit in memory.knowledge.search("note"):
        assert repr(sorted(hit.metadata.items())) == repr(sorted(given.pop(hit.id).items()))
    assert not given

    def found(**where):
        return "".join(sorted(ids(memory.knowledge.search("note", where=where))))

    assert found(year=1946) == found(year="1946") == found(year={"<": 2000}) == "ac"
    assert found(year=2001) == found(draft=True) == found(big=2**70) == "b"
    assert found(draft=False) == found(tags=7) == found(by=None) == found(size={">": 0}) == "a"
    assert found(tags="x") == found(tags=["x", "y"]) == "ab"
    assert (found(tags={"!=": "x"}), found(tags=[])) == ("c", "")


def test_a_rare_item_of_a_list_is_found_behind_better_matches(memory):
    common = [Document("bee bee", metadata={"tags": ["common"]}) for _ in range(25)]
    rare = {"list": ["one", "other"], "text": "one", "second": ["two"]}
    memory.knowledge.add_many(
        common + [Document("bee and wasp", id=id, metadata={"tags": rare[id]}) for id in rare]
    )
    for condition in (["one", "two"], {"!=": "common"}):
        hits = memory.knowledge.search("bee", top_k=3, where={"tags": condition})
        assert sorted(ids(hits)) == sorted(rare)


def test_a_query_has_no_operators(knowledge):
    for query in ("-trails", '"trails', "ants -trails", "(trails)*"):
        assert ids(knowledge.search(query, mode="sparse")) == ["ants"]
    for query in ('"', "-", " ", "NEAR(", "or"):
        assert knowledge.search(query, mode="sparse") == []


def test_supersede_replace_and_delete(knowledge):
    knowledge.add("hornets visit flowers", id="hornets", supersedes=["wasps"])
    knowledge.add("bees make honey", id="bees")
    assert ids(knowledge.search("flowers", mode="sparse")) == ["hornets"]
    assert [knowledge.delete("hornets"), knowledge.delete("hornets")] == [True, False]
    assert knowledge.search("flowers", mode="sparse") == []


def test_supplied_vectors(hive, memory):
    assert hive.clock, "the dimension is the test kit's"
    for axis in range(3):
        memory.knowledge.add("", id=str(axis), vector=[n == axis for n in range(64)])
    assert ids(memory.knowledge.search(vector=[0.1, 0.9, 0.5] + [0] * 61)) == ["1", "2", "0"]
    with pytest.raises(InvalidInputError, match="dim"):
        memory.knowledge.add("short", vector=[1.0])


def test_more_documents_than_one_call_takes(memory):
    added = memory.knowledge.add_many(f"note number{n}" for n in range(300))
    assert len(set(added)) == 300
    assert ids(memory.knowledge.search("number299", mode="sparse")) == added[-1:]


def test_a_question_finds_its_documents_beside_other_runs(hive, open_memory, memory):
    open_memory(hive.grant()).knowledge.add_many(f"bees, note {n}" for n in range(250))
    added = memory.knowledge.add_many(["Bees dance.", "Flowers smell.", "Honey is sweet."])
    hits = memory.knowledge.search("How do honey bees tell each other where the flowers are?")
    assert sorted(ids(hits)) == sorted(added)


def test_bad_input_stores_nothing(memory):
    knowledge = memory.knowledge
    for bad, cause in [
        (Document(""), "text or a vector"),
        (Document("a\0"), "NUL"),
        (Document("a", metadata={"Hived-Run": "forged"}), "hived-"),
        (Document("a", metadata={"year": {"from": 1946}}), "not dict"),
        (Document("a", metadata={"size": [float("inf")]}), "not inf"),
        (Document("a" * 40_000), "embedder can take; split it"),
        (Document("a", vector=[float("nan")]), "finite"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            knowledge.add_many(["fine", bad])
    assert knowledge.search("fine") == []
    for arguments in (
        {},
        {"query": "q", "mode": "fuzzy"},
        {"query": "q", "where": {"a": {"~": 1}}},
    ):
        with pytest.raises(InvalidInputError):
            knowledge.search(**arguments)
    with pytest.raises(LimitError, match="top_k"):
        knowledge.search("q", top_k=0)
