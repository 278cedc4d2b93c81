import json
from itertools import count

import pytest
import yaml

from hived_memory import InvalidInputError, Run
from hived_memory.keeper.manifest import MAX_BYTES, Flags, parse, resolve

UID = "0b9f6f0e-5d0c-4a53-9b3e-0c1d2e3f4a5b"
VERSION = """\
apiVersion: hived/v1alpha1
kind: AgentVersion
metadata: {name: researcher-v1, colony: acme}
spec:
  agent: researcher
  version: v1
  instructions: Top secret.
  memory:
    root: colony/acme
    blocks: [kv, episodic]
"""
RUN = f"""\
apiVersion: hived/v1alpha1
kind: Run
metadata: {{name: nightly, colony: acme, uid: {UID}}}
spec: {{agentRef: researcher, sessionRef: chat-7, parentRunRef: weekly}}
status: {{attempt: 2}}
"""
BOTH = f"{VERSION}---\n{RUN}"
SECOND_VERSION = VERSION.replace("v1\n", "v2\n").replace("-v1", "-v2").replace("episodic", "lease")
EXPECTED = (
    Run(
        *("acme", "researcher", UID, 2),
        session="chat-7",
        agent_version="researcher-v1",
        parent_run="weekly",
    ),
    ["kv", "episodic"],
)


def read(content, **flags):
    raw = content if isinstance(content, bytes) else content.encode()
    return resolve(parse(raw, "run.yaml"), Flags(**flags))


def protojson(**options):
    version, run = (
        {key: value for key, value in each.items() if key not in ("apiVersion", "kind")}
        for each in yaml.safe_load_all(BOTH)
    )
    return json.dumps({"run": run, "agentVersion": version}, **options)


def as_hived_get_prints():
    """No kind, sorted keys, and resources of other kinds and Colonies beside ours."""
    agent = {"metadata": {"name": "researcher", "colony": "acme"}, "spec": {"description": "x"}}
    resources = [agent, *json.loads(protojson()).values()]
    return [
        json.dumps(resources, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in resources),
        "".join(json.dumps([each]) for each in resources).encode("utf-16"),
        yaml.safe_dump_all(resources, explicit_start=True),
        "".join(map(yaml.safe_dump, resources)),
    ]


@pytest.mark.parametrize(
    "content",
    [
        BOTH,
        f"---\n# nothing\n--- # a comment\n{RUN}...\n---\n{VERSION}---\n",
        f"apiVersion: hived/v1alpha1\nkind: Colony\nmetadata: {{name: acme}}\n---\n{BOTH}",
        "\ufeff" + BOTH.replace("\n", "  \r\n\r\n"),
        BOTH.encode("utf-16"),
        BOTH.replace("status:", "addedLater: true\nstatus:"),
        "\n---\n".join(map(json.dumps, yaml.safe_load_all(BOTH))),
        protojson(),
        "\ufeff" + protojson(indent="\t"),
        protojson().replace("agentRef", "agent_ref").replace("agentVersion", "agent_version"),
        protojson().replace('"attempt": 2', '"attempt": "2"'),
        protojson().replace('"attempt": 2', '"attempt": 2.0'),
        *as_hived_get_prints(),
    ],
    ids=count(),
)
def test_every_form_reads_the_same(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("name", ["007", "no", "1.10", "1e3", "0x1F", "2027-01-02", "1:30", "on"])
def test_a_name_that_yaml_would_convert_stays_as_written(name):
    run, _ = read(BOTH.replace("chat-7", name).replace("acme", name).replace(UID, name))
    assert (run.colony, run.session, run.uid) == (name, name, name)


def test_json_escapes_outside_the_basic_plane():
    assert read(protojson().replace("chat-7", "\\ud83d\\udc1d"))[0].session == "\N{HONEYBEE}"


@pytest.mark.parametrize("status", ["", "status: {attempt: 0}", "status:"])
def test_a_run_without_a_cell_gets_the_first_attempt(status):
    assert read(BOTH.replace("status: {attempt: 2}", status))[0].attempt == 1


def test_flags_supply_what_is_missing_and_may_narrow():
    applied = BOTH.replace(f", uid: {UID}", "").replace("status: {attempt: 2}", "")
    assert read(applied, uid=UID, attempt=2) == EXPECTED
    assert read(BOTH, attempt=3)[0].attempt == 3
    assert read(BOTH, blocks=["kv"])[1] == ["kv"]
    assert read(RUN, blocks=["lease"])[1] == ["lease"]
    assert read(VERSION, uid="u") == (
        Run("acme", "researcher", "u", agent_version="researcher-v1"),
        ["kv", "episodic"],
    )
    assert resolve([], Flags(colony="c", agent="a", uid="u")) == (Run("c", "a", "u"), None)


@pytest.mark.parametrize("memory", ["", "  memory:\n", "  memory: {blocks: []}\n"])
def test_declaring_no_blocks_means_all(memory):
    assert read(f"{VERSION.partition('  memory:')[0]}{memory}---\n{RUN}")[1] is None


def test_choosing_among_several():
    other_run = RUN.replace("nightly", "hourly").replace(UID, "other")
    assert read(f"{other_run}---\n{BOTH}", run_name="nightly") == EXPECTED
    assert read(f"{other_run}---\n{BOTH}", uid=UID) == EXPECTED

    versions = f"{SECOND_VERSION}---\n{BOTH}"
    agent = "apiVersion: hived/v1alpha1\nkind: Agent\nmetadata: {name: researcher}\n"
    assert read(versions, agent_version="researcher-v1") == EXPECTED
    assert read(versions.replace("{agentRef:", "{version: v1, agentRef:")) == EXPECTED
    assert read(f"{versions}---\n{agent}status: {{current: researcher-v1}}") == EXPECTED
    assert read(f"{SECOND_VERSION.replace('acme', 'rival')}---\n{BOTH}") == EXPECTED


REFUSALS = [
    ("", {}, "is empty"),
    ("- a list", {}, "must be a mapping"),
    ("COLONY  NAME     AGENT  PHASE\nacme    nightly  x      y\n", {}, "-o json"),
    ("a: [", {}, "line 1"),
    (b"\xff\xfe\xfa", {}, "UTF-8"),
    ("[" * 5000, {}, "nested too deeply"),
    (b" " * (MAX_BYTES + 1), {}, "over 4 MiB"),
    ("kind: !!python/name:os.system", {}, "neither YAML nor JSON"),
    (VERSION + RUN, {}, "put --- between"),
    ('{"run": {}, "run": {}}', {}, "given twice"),
    (BOTH.replace("v1alpha1", "v1beta1"), {}, "apiVersion must be"),
    (BOTH.replace("kind: Run", "kind: run"), {}, "did you mean Run"),
    (BOTH.replace(f", uid: {UID}", ""), {}, "--uid .* not its name"),
    (BOTH.replace("attempt: 2", "attempt: -1"), {}, "whole number"),
    (protojson().replace('"attempt": 2', '"attempt": NaN'), {}, "whole number"),
    (BOTH.replace("attempt:", "atempt:"), {}, "did you mean attempt"),
    (BOTH.replace("  memory:", "  memroy:"), {}, "did you mean memory"),
    (BOTH.replace("    blocks:", "  blocks:"), {}, "spec.blocks is no field"),
    (BOTH.replace("blocks: [kv, episodic]", "kv: private"), {}, "spec.memory.kv is no field"),
    (BOTH.replace("[kv, episodic]", "kv"), {}, "must be a list"),
    (BOTH.replace("episodic", "graph"), {}, "must be a list of kv"),
    (BOTH.replace("chat-7", "[chat]"), {}, "must be a string"),
    (BOTH.replace("agent: researcher", "agent: writer"), {}, "none of the manifest's"),
    (RUN, {}, "no AgentVersion"),
    (f"{RUN}---\n{BOTH}", {}, "--run NAME"),
    (BOTH, {"run_name": "other"}, "--run NAME"),
    (f"{SECOND_VERSION}---\n{BOTH}", {}, "--agent-version NAME"),
    (BOTH, {"uid": "other"}, "but --uid is 'other'"),
    (BOTH, {"attempt": 1}, "has been replaced"),
    (BOTH, {"blocks": ["lease"]}, "does not declare 'lease'"),
]


@pytest.mark.parametrize(("content", "flags", "cause"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_a_refusal_names_its_cause_and_quotes_no_instructions(content, flags, cause):
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        read(content, **flags)
    assert "Top secret" not in str(refusal.value)
