import re
from itertools import chain

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hived_memory import InvalidInputError, LimitError, Run, mapping
from hived_memory.mapping import JournalKeys, Scope

AWKWARD = "/:*_%\\.~ aAé\0-2F"
NAMES = (
    st.text(AWKWARD, min_size=1, max_size=5)
    | st.text(min_size=1)
    | st.builds(str.__add__, st.sampled_from(["a" * 47, "a" * 126, "é" * 511]), st.text(AWKWARD))
)
KEYS = NAMES.filter(lambda name: "\0" not in name)
SCOPES = st.tuples(st.sampled_from(["run", "session", "agent", "colony"]), NAMES)


def scope_of(kind, name):
    run = Run("acme", name, name, session=name)
    if kind == "run":
        return Scope.of_run(name)
    return Scope.shared(f"colony/{name}" if kind == "colony" else kind, run)


def keys_of(scope, name):
    journal = JournalKeys.of(scope, "", "0123456789abcdef", "0123456789abcdef")
    spellings = (scope.kv_key, scope.knowledge_id, scope.lease_key)
    fixed = [journal.head, journal.segment(1, 2), scope.transcript_session]
    sessions = [scope.log_session(name), scope.mailbox_session(name)]
    dedup = [mapping.dedup_key(session, name) for session in sessions]
    return fixed, [*(spell(name) for spell in spellings), *sessions, *dedup]


@given(SCOPES, SCOPES, KEYS)
@example(("run", "a"), ("run", "a/kv"), "b")
@example(("run", "1"), ("run", "10"), "b")
@example(("run", "a"), ("run", "a.b"), "b")
def test_no_scopes_prefix_covers_anothers_keys(one, other, name):
    mine, theirs = scope_of(*one), scope_of(*other)
    for key in (*chain(*keys_of(theirs, name)), theirs.artifact_id(name)):
        assert key.startswith(mine.prefixes) == (one == other)


@given(KEYS, KEYS)
@example("a/b", "a~2Fb")
@example("é" * 600, "é" * 601)
def test_spelling_is_one_to_one_and_never_reaches_the_journal(one, other):
    scope = Scope.of_run("uid")
    (journal, mine), (_, theirs) = keys_of(scope, one), keys_of(scope, other)
    assert len({*journal, *mine, *theirs}) == len(journal) + len(mine) * len({one, other})
    assert (scope.artifact_id(one) == scope.artifact_id(other)) == (one == other)
    key = scope.kv_key(one)
    stamp = mapping.name_stamp(one, key, scope.kv_prefix)
    assert mapping.name_of(key, scope.kv_prefix, stamp) == one


@given(SCOPES, KEYS, st.integers(0, 600))
def test_every_driver_can_store_what_is_spelled(named, name, cut):
    scope = scope_of(*named)
    for key in chain(*keys_of(scope, name)):
        assert "\0" not in key and len(key.encode()) < 2000
    prefix = scope.kv_scan_prefix(name[:cut])
    assert not set(prefix + scope.head_prefix) & set("_%\\")
    assert scope.kv_key(name).startswith(prefix)
    assert re.fullmatch(r"[a-z][a-z0-9.-]{0,127}(?<!\.json)", scope.artifact_id(name))


@given(NAMES, NAMES)
def test_stamps_are_header_safe_and_give_the_author_back(agent, uid):
    stamps = mapping.stamps(mapping.Author(agent, uid), Scope.of_run(uid))
    assert all(re.fullmatch(r"[!-~]+", text) for text in (*stamps, *stamps.values()))
    assert mapping.author_of(stamps) == (agent, uid)


def test_a_hived_uid_stays_as_it_is():
    uid = "0b8f3c1e-5d2a-4c7b-9e6f-1a2b3c4d5e6f"
    assert Scope.of_run(uid).prefixes == (f"run/{uid}/", f"run.{uid}.")


@pytest.mark.parametrize("name", ["", None, 7, "\ud800"])
def test_what_cannot_be_spelled_is_refused_by_name(name):
    with pytest.raises(InvalidInputError, match="the Run uid"):
        Scope.of_run(name)


def test_the_longest_name():
    assert Scope.of_run("x" * mapping.MAX_NAME_LENGTH)
    with pytest.raises(LimitError):
        Scope.of_run("x" * (mapping.MAX_NAME_LENGTH + 1))
