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
        return sorted(ids(knowledge.search("insects", where=where)))

    assert found(lang="en") == ["ants"]
    assert found(lang=["en", "de"]) == found(year={">": 1946}) == ["ants", "wasps"]
    assert found(lang={"!=": "en"}) == ["wasps"]
    assert found(year={">=": 1946.0, "<": 1e20}, lang="de") == ["wasps"]
    assert found(lang="") == []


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


def test_bad_input_stores_nothing(memory):
    knowledge = memory.knowledge
    for bad, cause in [
        (Document(""), "text or a vector"),
        (Document("a\0"), "NUL"),
        (Document("a", metadata={"Hived-Run": "forged"}), "hived-"),
        (Document("a", metadata={"year": 1946}), "must be a string"),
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
