"""Config files: the ones in deploy/, those that people save, and their mistakes."""

import re
from pathlib import Path

import pytest

from hived_memory import rpcs
from hived_memory.errors import ConfigError
from hived_memory.server.config import Config
from hived_memory.server.guard import Guard
from hived_memory.server.stub import Stub
from tests.server.harness import ANY_PORT, GUARD_KEY, KEEPER_KEY

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config.load(path)

    return load


def filled_in(name):
    text = (DEPLOY / name).read_text()
    text = text.replace("GUARD_PUBLIC_KEY", GUARD_KEY.public_hex)
    text = text.replace("KEEPER_PUBLIC_KEY", KEEPER_KEY.public_hex)
    return re.sub(r'"(0\.0\.0\.0)?:\d+"', f'"{ANY_PORT}"', text)


def test_the_deployment_files_work_together(lab, load):
    mindd = lab.enter_context(Stub(load(filled_in("mindd.yaml")), as_mindd=True))
    text = filled_in("guard.yaml").replace("mindd:7777", mindd.endpoint)
    text = text.replace("/etc/hived-memory/guard.key", str(lab.key_file))
    a = lab.run(lab.enter_context(Guard(load(text))))

    a.put("run/a/x"), a.append("run/a/x"), a.upsert("run/a/x"), a.upload("run.a.x")
    assert a.get("run/a/x").value == a.download("run.a.x") == b"secret"
    assert a(rpcs.EPISODIC_RANGE)[0].session_id == a.search()[0] == a.acquire("run/a/x").key


@pytest.mark.parametrize("name", ["mindd.yaml", "guard.yaml"])
def test_a_deployment_file_trusts_no_key_until_it_is_filled_in(name):
    with pytest.raises(ConfigError, match=r"public_key_hexes\[0\]: must be 64 hex digits"):
        Config.load(DEPLOY / name)


def test_a_file_reads_the_same_however_it_was_saved(load):
    text = filled_in("mindd.yaml")
    for saved in [
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "  \r\n\r\n"),
        text.replace("\n", "\t\n"),
        f"---\n{text}\npolicy:\nencryption:\n...\n",
        text.replace(GUARD_KEY.public_hex, f'" {GUARD_KEY.public_hex.upper()} "'),
    ]:
        assert load(saved) == load(text)


def test_names_and_keys_that_look_like_numbers_stay_text(load):
    config = load(
        f"auth: {{paseto: {{public_key_hex: {'0' * 63}1}}}}\n"
        "policy: {rules: [{name: 1, effect: deny, match: {tenant: [no, 007, 1e3, 2026-01-02]}}]}\n"
        "server: {shutdown_timeout: 1m30.5s}"
    )
    assert config.auth.paseto.keys == (f"{1:064}",)
    assert config.policy.rules[0].match.tenant == ("no", "007", "1e3", "2026-01-02")
    assert config.server.shutdown_timeout == 90.5


RULE = "policy: {rules: [{name: a, %s}]}"
NAMESPACE = "backends: [{name: b, driver: postgres}]\nnamespaces: [{%s}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tenant_isolaton: true", "tenant_isolaton: unknown key; did you mean tenant_isolation?"),
        ("tenant_isolation: maybe", "tenant_isolation: must be a valid boolean"),
        ("policy: {}\nserver: {}\npolicy: {}", "line 3: the key policy is given twice"),
        ("server: {grpc: {tcp: 7777}}", "server.grpc.tcp: must be host:port"),
        ("server: {grpc: localhost}", "server.grpc: must be a section"),
        ("server:\n  grpc:\xa0{}", "server: must be a section of keys (it holds a no-break space"),
        ("server: {shutdown_timeout: 10}", "server.shutdown_timeout: must be a duration"),
        ("server: {grpc: {tls: {key_file: k}}}", "server.grpc.tls: needs cert_file"),
        ("server: {grpc: {tls: {require_client_cert: true}}}", "needs client_ca_file"),
        ("auth: {verifier: jwt}", "auth.verifier: must be 'paseto'"),
        (RULE % "effect: allow, match: {tenent: [x]}", "policy.rules[0].match.tenent: unknown"),
        (RULE % "effect: deny, match: {tenant: x}", "policy.rules[0].match.tenant: must be a list"),
        (RULE % "effect: deny, match: {op: [kv.*]}", "policy.rules[0].match.op[0]: must be an op"),
        (RULE % "effect: deny, match: {agent: ['*']}", "match.agent[0]: * is no wildcard"),
        (RULE % "effect: deny, match: {namespace: [kv/hived]}", "namespace[0]: leave the block"),
        (RULE % "effect: rate_limit", "policy.rules[0]: a rate_limit needs bucket.rate_per"),
        (RULE % "effect: cap", "policy.rules[0]: a cap needs a bound"),
        (RULE % "effect: deny}, {name: a, effect: deny", "policy.rules[1].name: 'a' is declared"),
        (NAMESPACE % "block: kv, name: n, backend: c", "namespaces[0].backend: 'c' is not under"),
        (NAMESPACE % "block: artifact, name: n, backend: b", "postgres cannot hold artifact"),
        (NAMESPACE % "block: semantic, name: n, backend: b", "namespaces[0]: a semantic namespace"),
        ("upstream: {endpoint: 'http://m:80'}", "gateway; upstream.signing_key_file: is required"),
        ("server:\n\tgrpc: {}", "line 2: found a tab"),
        ("", "holds no settings"),
        ("- " * 999, "nested too deeply"),
        (b"\xff\xd8\xff", "save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_names_its_key(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        "auth: {paseto: {public_key_hex: %s}}",
        "auth: {paseto: {secret_key_hex: %s}}",
        "auth: {paseto: {%s: }}",
        "upstream: {endpoint: 'm:1', signing_key_file: %s}",
        "dsn: '%s",
        "dsn: *%s",
        "tenant_isolation: !!int %s",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(load, text):
    with pytest.raises(ConfigError) as raised:
        Guard(load(text % GUARD_KEY.secret_hex))
    assert GUARD_KEY.secret_hex[:16] not in str(raised.value)
