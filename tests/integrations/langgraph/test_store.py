"""HivedStore answers as LangGraph's own store does."""

import asyncio
import json
from datetime import date
from pathlib import Path

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field

from hived_memory import AsyncRunMemory, Document, RunMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph import HivedStore

NAMESPACES = [("a",), ("a", "b"), ("a", "b", "c"), ("ab",), ("a_",), ("a%", "b"), ("é/~41", "*")]


def embed(texts):
    return [
        [text.count(letter) + 0.01 for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts
    ]


def found(items):
    return [(item.namespace, item.key) for item in items]


@pytest.fixture
def memory(next_memory):
    return next_memory()


def test_searches_and_listings_match_langgraphs_store(memory):
    stores = HivedStore(memory, index=False), InMemoryStore()
    for store in stores:
        for n, namespace in enumerate(2 * NAMESPACES):
            value = {"n": n, "odd": bool(n % 2), "tags": [n % 3], "deep": {"n": n % 4}}
            store.put(namespace, ["", "..k", "k" * 2000][n % 3], value)
        store.delete(("ab",), "")

    def search(prefix, **filter):
        return lambda store: sorted(found(store.search(prefix, filter=filter, limit=50)))

    for ask in [
        *map(search, [(), *NAMESPACES, ("none",)]),
        search(("a",), odd=True, n={"$gt": 1, "$lte": 9}),
        search((), tags=[1], n={"$ne": 4}),
        search((), deep={"n": {"$lt": 2}}),
        search((), absent=None),
        lambda store: store.list_namespaces(),
        lambda store: store.list_namespaces(prefix=("a",), max_depth=2),
        lambda store: store.list_namespaces(prefix=("*", "b"), limit=2, offset=1),
        lambda store: store.list_namespaces(suffix=("b", "*")),
        lambda store: store.get(("a", "b"), "..k").value,
        lambda store: store.get(("a", "b"), "absent"),
    ]:
        assert ask(stores[0]) == ask(stores[1])
    pages = [found(stores[0].search((), limit=3, offset=at)) for at in range(0, 15, 3)]
    assert sorted(each for page in pages for each in page) == search(())(stores[1])
    with pytest.raises(InvalidInputError, match=r"\$like"):
        stores[0].search((), filter={"n": {"$like": 1}})


def test_filters_and_indexed_fields_reach_into_a_frozendict(memory):
    store = HivedStore(memory)
    store.put(("u",), "a", {"pet": frozendict(kind="dog")}, index=["pet.kind"])
    for filter in {"pet": {"kind": "dog"}}, {"pet.kind": "dog"}:
        assert found(store.search(("u",), filter=filter)) == [(("u",), "a")]
    assert store.search(("u",), query="dog")[0].score is not None


@pytest.mark.parametrize(
    "index", [None, {"dims": 26, "embed": embed, "fields": ["text", "more[*]"]}]
)
def test_a_query_finds_what_items_hold_now(memory, index):
    store = HivedStore(memory, index=index)
    store.put(("u", "1"), "food", {"text": "pizza", "on": date(2026, 1, 1)})
    store.put(("u", "1"), "pet", {"text": "hound", "more": ["bulldog", "kitty"]})
    store.put(("u", "1"), "hidden", {"text": "pizza"}, index=False)
    store.put(("u", "2"), "other", {"text": "pizza"})
    memory.knowledge.add("pizza")

    def keys(query, **options):
        return [item.key for item in store.search(("u", "1"), query=query, **options)]

    assert keys("pizza", limit=1) == ["food"]
    assert keys("kitty") == ["pet", "food", "hidden"]
    assert keys("pizza", filter={"text": "hound"}) == ["pet"]
    before = store.get(("u", "1"), "food")
    assert before.value["on"] == date(2026, 1, 1)

    store.put(("u", "1"), "food", {"text": "sushi"})
    store.delete(("u", "1"), "pet")
    after = store.get(("u", "1"), "food")
    assert before.created_at == after.created_at < after.updated_at
    assert keys("sushi", limit=1) == ["food"]
    assert memory.knowledge.search("bulldog hound", mode="sparse") == []
    assert len(memory.knowledge.search("pizza", mode="sparse")) == 2


def test_an_item_expires_unless_it_is_read(hive, memory):
    store = HivedStore(memory, ttl={"default_ttl": 1})
    for key in ("read", "peeked"):
        store.put(("a",), key, {"text": "pizza"})
    store.put(("a",), "lasting", {"text": "pizza"}, ttl=None)
    hive.clock.advance(40)
    assert store.get(("a",), "read") and store.get(("a",), "peeked", refresh_ttl=False)
    hive.clock.advance(40)
    assert sorted(item.key for item in store.search(("a",), query="pizza")) == ["lasting", "read"]
    assert len(memory.knowledge.search("pizza")) == 2


def test_a_graph_remembers_across_runs_and_a_reader_needs_no_write_access(hive):
    async def remember(state, *, store):
        await store.aput(("facts",), "name", state, ttl=5)

    async def drone():
        async with AsyncRunMemory(hive.grant(shared={"agent": "write"})) as memory:
            store = HivedStore(memory.shared("agent"))
            builder = StateGraph(dict).add_node(remember).add_edge(START, "remember")
            await builder.compile(store=store).ainvoke({"name": "Ada"})
            put, get = PutOp(("facts",), "new", {"n": 1}), GetOp(("facts",), "new")
            assert await store.abatch([put, get]) == [None, None]

    asyncio.run(drone())
    with RunMemory(hive.grant(shared={"agent": "read"})) as memory:
        assert HivedStore(memory.shared("agent")).get(("facts",), "name").value == {"name": "Ada"}
        assert HivedStore(memory).search(()) == []


def test_a_grant_without_knowledge_does_for_all_but_ranking(hive):
    with RunMemory(hive.grant(blocks=["kv"])) as memory:
        (store := HivedStore(memory)).put(("a",), "k", {"text": "pizza"})
        assert found(store.search(("a",), query="pizza")) == [(("a",), "k")]


def test_what_can_be_found_is_what_was_stored(memory):
    class Login(BaseModel):
        user: str
        password: str = Field(exclude=True)

    value = {"seats": {(1, 2): "window"}, "login": Login(user="ada", password="hunter2")}
    (store := HivedStore(memory)).put(("a",), "k", value)
    assert store.get(("a",), "k").value == value | {"login": {"user": "ada"}}
    [hit] = memory.knowledge.search("window")
    assert hit.text == "seats: (1, 2): window\nlogin: user: ada"


def test_a_field_can_have_any_name(memory):
    (store := HivedStore(memory)).put(("a",), "first", {"item": "tea"})
    store.put(("a",), "second", {"item": "pizza"})
    for filter in (None, {"item": "pizza"}):
        best = store.search(("a",), query="pizza", filter=filter)[0]
        assert (best.key, best.score is None) == ("second", False)


def test_the_golden_sample_opens(memory):
    sample = json.loads((Path(__file__).parent / "golden" / "store-1.json").read_text())
    for key, value in sample["kv"].items():
        memory.kv.put(key, value)
    memory.knowledge.add_many(Document(**each) for each in sample["knowledge"])

    store, namespace = HivedStore(memory), ("users", "ada lovelace")
    assert store.get(namespace, "food.v1").value == {"text": "Loves pizza", "stars": 5}
    [hit] = store.search(namespace, query="pizza", filter={"stars": 5})
    assert (hit.key, hit.score is None) == ("food.v1", False)
