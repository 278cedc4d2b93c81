"""How the default stub, and so the embedded mode, ranks."""

import random
from unicodedata import normalize

import pytest

from hived_memory import Document, InvalidInputError, RunMemory, local


@pytest.fixture
def open_run(tmp_path):
    return lambda run: RunMemory(local(tmp_path / "agent.db", run=run))


@pytest.fixture
def knowledge(open_run):
    with open_run("ours") as memory:
        yield memory.knowledge


def texts(hits):
    return [hit.text for hit in hits]


def test_any_script_is_found_with_case_and_forms_folded(knowledge):
    queries = {
        "明日は東京で会議": ["東京", "会議はいつ", "東"],
        "京都的猫很可爱": ["猫", "我的猫在哪里"],
        normalize("NFD", "Un café noir"): ["café", "CAFE"],
        "Die Straße": ["STRASSE"],
        "Łódź Søren Đà": ["lodz", "SOREN", "da"],
        "서울에서 만나요": ["서울", normalize("NFD", "서울")],
        "ฉันชอบกินข้าว": ["ข้าว"],
        "मुझे किताब चाहिए": ["किताब"],
        "مُحَمَّد هنا": ["محمد"],
        "ΟΔΌΣ Москва": ["οδος", "МОСКВА"],  # noqa: RUF001
        "ﾃｽﾄ ﬁle": ["テスト", "file"],
        "Bees were dancing 🐝": ["bee", "dances", "🐝"],
    }
    knowledge.add_many(list(queries))
    for text, each in queries.items():
        assert [texts(knowledge.search(query)) for query in each] == [[text]] * len(each)
    assert knowledge.search("कातिब") == knowledge.search("What were the wasps for?") == []


def test_rare_words_and_short_texts_rank_first(knowledge):
    ranked = ["a rare bird", "a rare sight, seen today", "a bird"]
    knowledge.add_many([*reversed(ranked), *[f"one more bird, number {n}" for n in range(3)]])
    knowledge.add_many(f"filler {n}" for n in range(20))
    assert texts(knowledge.search("Which rare bird is this?", top_k=3)) == ranked


def test_skipping_common_words_never_changes_the_best_hits(knowledge):
    generator = random.Random(0)

    def words(count):
        return " ".join(f"w{int(generator.paretovariate(0.5))}" for _ in range(count))

    knowledge.add_many(words(generator.randint(3, 12)) for _ in range(990))
    for query in (words(generator.randint(2, 8)) for _ in range(8)):
        every = knowledge.search(query, mode="sparse", top_k=1000)
        best = knowledge.search(query, mode="sparse", top_k=5)
        assert [hit.score for hit in best] == pytest.approx([hit.score for hit in every[:5]])


def test_the_index_follows_replacement_and_deletion(knowledge):
    knowledge.add_many([Document("first", id="a"), Document("second", id="a")])
    assert (knowledge.search("first"), texts(knowledge.search("second"))) == ([], ["second"])
    knowledge.delete("a")
    knowledge.add("third", id="b")  # It takes the deleted record's number.
    assert (knowledge.search("second"), texts(knowledge.search("third"))) == ([], ["third"])


def test_a_filter_finds_a_record_behind_many_better_ones(knowledge):
    knowledge.add_many(["bee bee"] * 300)
    knowledge.add("a bee in a long sentence", metadata={"n": 1})
    assert len(knowledge.search("bee", where={"n": 1})) == 1


def test_each_scope_has_vectors_of_one_size_of_its_own(knowledge, open_run):
    knowledge.add("no vector")
    knowledge.add("large", vector=[1.0] * 1536)
    with open_run("other") as other:
        other.knowledge.add("small", vector=[1, 2, 3])
    assert texts(knowledge.search(vector=[0.5] * 1536)) == ["large"]
    with pytest.raises(InvalidInputError, match="dim 3 != dim 1536"):
        knowledge.add("small", vector=[1, 2, 3])
    with pytest.raises(InvalidInputError, match="dim 3 != dim 1536"):
        knowledge.search(vector=[1, 2, 3])
