"""What we assume of PostgreSQL and pgvector, tried on real ones: `make postgres`.

mindD itself does not run here. `Driver` puts queries of the same shape to the database.
"""

import itertools
from contextlib import ExitStack, suppress

import psycopg
import pytest
from psycopg.types.json import Jsonb

from hived_memory import ConfigError, Issuer, Run, RunMemory, rpcs
from hived_memory._wire import semantic
from hived_memory.clients import lanes
from hived_memory.clients.runtime import run_blocking
from hived_memory.clients.status import NO_EXTENSION, translate
from hived_memory.keeper.doctor.checks import diagnose
from hived_memory.server.call import StatusError
from hived_memory.server.stub import Stub
from hived_memory.server.stub.quirks import websearch
from hived_memory.server.stub.quirks.embedding import embed
from tests.server.harness import KEEPER_KEY, config, mindd_settings

DIMENSIONS = 32
TABLES = f"""
    CREATE TABLE semantic_hived (
        tenant text, id text, content text, vector vector({DIMENSIONS}), metadata jsonb,
        PRIMARY KEY (tenant, id)
    );
    CREATE INDEX ON semantic_hived USING gin (to_tsvector('simple', content));
    CREATE INDEX ON semantic_hived USING hnsw (vector vector_cosine_ops);
"""
SELECTED = "FROM semantic_hived WHERE tenant = %(tenant)s AND metadata @> %(filter)s"
WORDS, QUERY = "to_tsvector('simple', content)", "websearch_to_tsquery('simple', %(text)s)"
SPARSE = f"AND {WORDS} @@ {QUERY} ORDER BY ts_rank({WORDS}, {QUERY}) DESC, id"
DENSE = "ORDER BY vector <=> %(vector)s::vector"
USE_THE_VECTOR_INDEX = "SET enable_sort = off"  # As the planner does once the table is large.
QUESTION = "How do honey bees tell each other where the flowers are?"
ANSWERS = [
    "Bees dance to point at flowers.",
    "A waggle run tells the distance to the flowers.",
    "Honey bees share scents too.",
    "Scouts lead other bees to a patch.",
    "The sun is the compass of bees.",
]


class Driver(ExitStack):
    """The stub as mindD, with its semantic block on the real database."""

    def __init__(self, database):
        super().__init__()
        self._database = database
        database.as_superuser("CREATE EXTENSION vector")
        self.reconnect()
        self.sql(TABLES)
        settings = config(**mindd_settings(KEEPER_KEY, driver="postgres"))
        stub = self.enter_context(Stub(settings, as_mindd=True, intercept=self._layer))
        self.keeper = {
            "endpoint": stub.endpoint,
            "signing_key": KEEPER_KEY.secret_hex,
            "isolation": "colony",
        }

    def reconnect(self):
        self.sql = self.enter_context(psycopg.connect(self._database.dsn, autocommit=True)).execute

    def knowledge(self, uid):
        grant = Issuer(**self.keeper).grant(Run("acme", "agent", uid))
        return self.enter_context(RunMemory(grant)).knowledge

    def _layer(self, handler):
        answers = {
            rpcs.SEMANTIC_UPSERT: self._upsert,
            rpcs.SEMANTIC_SEARCH: self._search,
            rpcs.SEMANTIC_EXPIRE: self._expire,
        }

        def answer(call, request):
            if call.rpc not in answers:
                return handler(call, request)
            with suppress(StatusError):  # An empty request: all that counts is the token's check.
                handler(call, call.rpc.request())
            return answers[call.rpc](call.capability.tenant, request)

        return answer

    def _upsert(self, tenant, request):
        for each in request.records:
            vector, metadata = embed(each.content, DIMENSIONS), Jsonb(dict(each.metadata))
            self.sql(
                "INSERT INTO semantic_hived VALUES (%s, %s, %s, %s::vector, %s)"
                " ON CONFLICT DO NOTHING",
                (tenant, each.id, each.content, vector, metadata),
            )
        return semantic.UpsertResponse()

    def _expire(self, tenant, request):
        self.sql(f"DELETE {SELECTED}", {"tenant": tenant, "filter": Jsonb(dict(request.filter))})
        return semantic.ExpireResponse()

    def _search(self, tenant, request):
        text, filter = request.query_text, Jsonb(dict(request.filter))
        values = {"tenant": tenant, "filter": filter, "text": text}
        values["vector"] = embed(text, DIMENSIONS)

        def lane(order, depth):
            query = f"SELECT id, content {SELECTED} {order} LIMIT {depth}"
            return dict(self.sql(query, values).fetchall())

        if request.mode == semantic.SEARCH_MODE_HYBRID:
            found = [lane(f"{DENSE}, id", 50), lane(SPARSE, 50)]
        else:
            is_sparse = request.mode == semantic.SEARCH_MODE_SPARSE
            found = [lane(SPARSE if is_sparse else DENSE, request.top_k)]
        contents, reply = found[0] | found[-1], semantic.SearchResponse()
        for id, score in sorted(lanes.fused(found).items(), key=lambda hit: -hit[1]):
            reply.hits.add(score=score, record={"id": id, "content": contents[id]})
        del reply.hits[request.top_k :]
        return reply


@pytest.fixture
def driver(database):
    with Driver(database) as running:
        yield running


def crowd(driver, runs=20, each=250):
    for run in range(runs):
        driver.knowledge(f"other-{run}").add_many(f"bees, note {run} {n}" for n in range(each))
    driver.sql("ANALYZE semantic_hived")


def test_a_question_finds_its_documents_beside_other_runs(driver):
    ours = driver.knowledge("ours")
    ours.add_many(ANSWERS)
    crowd(driver)
    driver.sql(USE_THE_VECTOR_INDEX)
    assert len(ours.search(QUESTION, mode="dense")) < 5
    assert ours.search(QUESTION, mode="sparse") == []
    assert sorted(hit.text for hit in ours.search(QUESTION)) == sorted(ANSWERS)
    scope = {"hived-scope": "run/ours"}
    assert run_blocking(ours._core._client.has_any(scope, "run/ours/"))


def test_the_deploy_script_fills_a_dense_search(driver, database):
    ours = driver.knowledge("other-0")
    crowd(driver)
    assert len(ours.search(QUESTION, mode="dense")) < 10
    database.apply_deploy_script()
    driver.reconnect()
    assert len(ours.search(QUESTION, mode="dense")) == 10


def test_the_doctor_sees_whether_the_scan_is_iterative(driver, database):
    def verdict():
        driver.reconnect()
        driver.sql(USE_THE_VECTOR_INDEX)
        findings = diagnose(**driver.keeper, blocks=["semantic"]).findings
        return next(each.status for each in findings if each.check == "full search")

    crowd(driver, runs=4)
    assert verdict() == "warning"
    database.apply_deploy_script()
    assert verdict() == "ok"


CONTENTS = [
    "Red fox",
    "The fox is red, and quick!",
    "quick hen or duck",
    "foxes",
    "rm -rf foo",
    "café",
    "cafe\u0301",
    "明日は東京で会議",
]
QUERIES = [
    *("FOX", "quick fox", '"red fox"', "fox -quick", "fox - quick", "--fox", "-absent"),
    *("red quick or hen", "or", "hen or", "fox(-quick)", "fox | hen", "fox & !red", '"fox', "-"),
    *("rm -rf", "café", "cafe\u0301", "東京", "明日は東京で会議", "fox:*", "fox's", "\\", "'"),
]


def matching(sql, query):
    statement = f"SELECT content FROM unnest(%(all)s::text[]) content WHERE {WORDS} @@ {QUERY}"
    return [content for (content,) in sql(statement, {"all": CONTENTS, "text": query})]


def test_the_stub_reads_a_query_as_postgres_does(driver):
    for query, form in itertools.product(QUERIES, (str, lanes.literal, lanes.any_word)):
        expected = list(filter(websearch.scorer(form(query)), CONTENTS))
        assert matching(driver.sql, form(query)) == expected, form(query)


def test_a_users_query_has_no_operators(driver):
    pieces = ("a", "-", '"', " ", "or", "(", "|", "!", "\\", ":", "\u00a0", "_")
    queries = [lanes.literal(f"x{''.join(each)}y") for each in itertools.product(pieces, repeat=4)]
    statement = """
        SELECT text FROM unnest(%s::text[]) text
        WHERE websearch_to_tsquery('simple', text)::text ~ '[!|]'
    """
    assert driver.sql(statement, [queries]).fetchmany(5) == []


def test_a_missing_extension_is_named(driver, database):
    database.as_superuser("DROP EXTENSION vector CASCADE")
    for statement in (
        "SELECT vector FROM semantic_hived",
        "SELECT '[1]'::vector",
        "CREATE EXTENSION vector",
    ):
        with pytest.raises(psycopg.Error) as failure:
            driver.sql(statement)
        error = translate("INTERNAL", f"search: ERROR: {failure.value.diag.message_primary}")
        assert isinstance(error, ConfigError)
        assert NO_EXTENSION in str(error)


def test_the_deploy_script_spares_supersedes_a_scan(driver, database):
    driver.sql("""
        CREATE TABLE episodic_events (id uuid PRIMARY KEY, namespace text, deleted_at timestamptz);
        INSERT INTO episodic_events SELECT gen_random_uuid(), 'n' FROM generate_series(1, 100000);
    """)
    ids = [id for (id,) in driver.sql("SELECT id::text FROM episodic_events LIMIT 1000")]
    explain = """
        EXPLAIN UPDATE episodic_events SET deleted_at = now()
        WHERE namespace = 'n' AND id::text = ANY(%s) AND deleted_at IS NULL
    """
    assert "Seq Scan" in str(driver.sql(explain, [ids]).fetchall())
    database.apply_deploy_script()
    assert "episodic_events_by_id_text" in str(driver.sql(explain, [ids]).fetchall())
