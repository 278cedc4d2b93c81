"""How hiveD's names become mindD's claims, keys and stamps. Pure; nothing else spells a key.

Two rules carry the isolation: every spelling is one-to-one, and every prefix ends in a separator
that no spelled name contains, so no scope's prefix covers another scope's keys.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.types import Access, Author, Isolation, Run

AUDIENCE = "hived-memory"
ISSUERS: Mapping[Isolation, str] = {"run": "hived-keeper", "colony": "mindd"}
DEFAULT_NAMESPACE = "hived"
LOCAL_COLONY = "local"

READ_OPS = {
    "kv": ("kv.get", "kv.scan"),
    "episodic": ("episodic.range", "episodic.tail"),
    "semantic": ("semantic.search",),
    "artifact": ("artifact.get", "artifact.stat", "artifact.list"),
    "lease": ("lease.inspect", "lease.list"),
}
WRITE_OPS = {
    "kv": ("kv.put", "kv.delete"),
    "episodic": ("episodic.append",),
    "semantic": ("semantic.upsert", "semantic.delete"),
    "artifact": ("artifact.put", "artifact.delete"),
    "lease": ("lease.acquire", "lease.renew", "lease.release"),
}
BLOCKS = tuple(READ_OPS)

# Metadata keys are lower case, because S3 returns them so.
STAMP_PREFIX = "hived-"
AGENT_STAMP = "hived-agent"
RUN_STAMP = "hived-run"
SCOPE_STAMP = "hived-scope"
NAME_STAMP = "hived-name"
"""A user's key, id or name in full, where the stored one is only a hash of it."""
ENCODING_STAMP = "hived-encoding"
"""How a payload or a kv value is spelled."""
ID_STAMP = "hived-id"
DURATION_STAMP = "hived-duration"
HEAD_STAMP = "hived-head"
SEQ_STAMP = "hived-seq"
COUNT_STAMP = "hived-count"
STEP_STAMP = "hived-step"
TIME_STAMP = "hived-time"
STATUS_STAMP = "hived-status"
PURGE_STAMP = "hived-purge"
COMMITTER_STAMP = "hived-committer"
"""The Run that committed an event, which another Run may ship."""
EMPTY_STAMP = "hived-empty"
"""The kv value is empty, which Postgres cannot store, and one byte stands in for it."""
EXPIRY_STAMP = "hived-expiry"
WRITE_STAMP = "hived-write"
NONCE_STAMP = "hived-nonce"
THROUGH_STAMP = "hived-through"
SIZE_STAMP = "hived-size"
DIGEST_STAMP = "hived-xxh128"
TYPED_STAMP = "hived-typed"
"""Those of a document's metadata values that are not strings, as a JSON object."""
LIST_MARK = "hived-list"
"""Stands under a metadata key in place of a list, whose items each get a `member_stamp`."""

AGENT_RUNS_JOURNAL = "agent-runs"
"""The journal with the model replies and tool results of Pydantic AI's and OpenAI's agents."""
OPENAI_SESSION_JOURNALS = "openai-session/"
LANGGRAPH_JOURNALS = "langgraph/"
LANGGRAPH_PAGES = "langgraph/pages/"
"""The kv keys under which release 0.1.0 kept a Run's threads."""
_LANGGRAPH_ITEMS = "langgraph/store/"

ALL_RUNS = "run/"
ALL_SHARED = ("session/", "agent/", "colony/")
ALL_FENCES = "hived-fence/"
MAX_NAME_LENGTH = 65_536
_MAX_SEGMENT = 128
_HASHED = "~~"
_MAX_VERBATIM_KEY = 1024  # bytes; Postgres cannot index a key much over 2,700

FILE_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,128}")
"""What mindD's artifact drivers take as a tenant, a namespace or an id."""
_ESCAPED = re.compile(rb"[^a-zA-Z0-9.-]")
_ARTIFACT_SEGMENT = re.compile(r"[a-z0-9-]{1,48}")
_LIKE_SYNTAX = re.compile(r"[_%\\]")


def check_name(name: str, what: str) -> bytes:
    """The UTF-8 of a name that can be spelled; an error that says why for any other."""
    if not isinstance(name, str) or not name:
        found = "an empty string" if isinstance(name, str) else type(name).__name__
        raise InvalidInputError(f"{what} must be a non-empty string, not {found}")
    if len(name) > MAX_NAME_LENGTH:
        raise LimitError(f"{what} is longer than {MAX_NAME_LENGTH:,} characters; shorten it")
    try:
        return name.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} holds a lone surrogate; use valid Unicode") from None


def check_text(text: str, what: str) -> str:
    """Text that goes to mindD as it is, and that every driver must therefore take."""
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be a string, not {type(text).__name__}")
    if "\0" in text:
        raise InvalidInputError(f"{what} holds NUL, which Postgres cannot store; remove it")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(f"{what} holds a lone surrogate; use valid Unicode") from None
    return text


def segment(name: str, what: str = "a name") -> str:
    """Any name as one path segment, free of separators and of LIKE syntax."""
    raw = check_name(name, what)
    spelled = _spell(raw)
    return spelled.decode() if len(spelled) <= _MAX_SEGMENT else _HASHED + sha256(raw).hexdigest()


def _spell(raw: bytes) -> bytes:
    return _ESCAPED.sub(lambda match: b"~%02X" % match[0][0], raw)


def _leaf(name: str, what: str) -> str:
    """A user's key or id as the end of a stored one: as it is, so other clients can read it."""
    raw = check_name(name, what)
    check_text(name, what)
    if len(raw) <= _MAX_VERBATIM_KEY:
        return name
    # Always longer than a verbatim key, so the two forms cannot meet.
    return f"{_head_of(raw)}~{sha256(raw).hexdigest()}"


def _head_of(raw: bytes) -> str:
    return raw[:_MAX_VERBATIM_KEY].decode(errors="ignore")


def clashes_on_fs(artifact_id: str) -> bool:
    """Whether the fs driver would take this id for another artifact's metadata file."""
    return artifact_id.lower().endswith((".json", ".json.tmp"))


def tenant(colony: str) -> str:
    check_name(colony, "the Colony name")
    if not FILE_NAME.fullmatch(colony) or colony in (".", ".."):
        raise InvalidInputError(
            f"Colony {colony[:140]!r} cannot be a mindD tenant, because mindD's artifact drivers "
            "make a folder of it: name it with 1 to 128 of a-z, A-Z, 0-9, '_', '.' and '-'"
        )
    return colony


class Scope(NamedTuple):
    """A Run's private memory, or a shared one: everything under one key prefix."""

    prefix: str

    @classmethod
    def of_run(cls, uid: str) -> Self:
        return cls(f"{ALL_RUNS}{segment(uid, 'the Run uid')}/")

    @classmethod
    def shared(cls, name: str, run: Run) -> Self:
        """What `session`, `agent` or `colony/<name>` means to this Run."""
        if name == "agent":
            return cls(f"agent/{segment(run.agent, 'the Agent name')}/")
        if name == "session":
            if not run.session:
                raise InvalidInputError("the scope 'session' needs a Run with a session")
            return cls(f"session/{segment(run.session, 'the session')}/")
        if isinstance(name, str) and name.startswith("colony/"):
            own_name = name.removeprefix("colony/")
            return cls(f"colony/{segment(own_name, 'the name after colony/')}/")
        raise InvalidInputError(f"{name!r} is no scope: use 'session', 'agent' or 'colony/<name>'")

    @classmethod
    def named(cls, name: str) -> Self:
        """What `session/<session>`, `agent/<agent>` or `colony/<name>` means to an operator."""
        kind, _, own_name = name.partition("/") if isinstance(name, str) else ("", "", "")
        if f"{kind}/" not in ALL_SHARED or not own_name:
            raise InvalidInputError(
                f"{name!r:.80} is no shared scope: use 'session/<session>', 'agent/<agent>' or "
                "'colony/<name>'"
            )
        return cls(f"{kind}/{segment(own_name)}/")

    @property
    def mark(self) -> str:
        """The value of the scope stamp."""
        return self.prefix[:-1]

    @property
    def is_private(self) -> bool:
        return self.prefix.startswith(ALL_RUNS)

    @property
    def artifact_prefix(self) -> str:
        """The prefix's second spelling, for ids that cannot hold a slash."""
        kind, _, name = self.mark.partition("/")
        # Capitals are hashed too, for the sake of file systems that fold case.
        if _ARTIFACT_SEGMENT.fullmatch(name):
            return f"{kind}.{name}."
        return f"{kind}-h.{sha256(name.encode()).hexdigest()[:48]}."

    @property
    def prefixes(self) -> tuple[str, str]:
        return self.prefix, self.artifact_prefix

    @property
    def kv_prefix(self) -> str:
        return f"{self.prefix}kv/"

    def kv_key(self, key: str) -> str:
        return self.kv_prefix + _leaf(key, "a kv key")

    def kv_scan_prefix(self, prefix: str) -> str:
        """A prefix that covers every key starting with `prefix`, and maybe more."""
        literal = _LIKE_SYNTAX.split(check_text(prefix, "a kv prefix"), maxsplit=1)[0]
        return self.kv_prefix + _head_of(literal.encode())

    @property
    def knowledge_prefix(self) -> str:
        return f"{self.prefix}knowledge/"

    def knowledge_id(self, id: str) -> str:
        return self.knowledge_prefix + _leaf(id, "a knowledge id")

    def artifact_id(self, name: str) -> str:
        return self.artifact_prefix + sha256(check_name(name, "an artifact name")).hexdigest()

    def foreign_artifact_id(self, name: str) -> str | None:
        """The id that another mindD client would give this name, if it can be one."""
        id = self.artifact_prefix + name
        return id if FILE_NAME.fullmatch(id) and not clashes_on_fs(id) else None

    def lease_key(self, name: str) -> str:
        return f"{self.prefix}lease/{_leaf(name, 'a lease name')}"

    def creation_tickets(self, stored_key: str) -> str:
        """The prefix under which those who would create a kv key take turns."""
        return f"{self.prefix}creating/{sha256(stored_key.encode()).hexdigest()}/"

    @property
    def clock_key(self) -> str:
        return f"{self.prefix}clock"

    @property
    def log_prefix(self) -> str:
        return f"{self.prefix}log/"

    def log_session(self, name: str) -> str:
        return self.log_prefix + segment(name, "a log name")

    @property
    def mailbox_prefix(self) -> str:
        return f"{self.prefix}mailbox/"

    def mailbox_session(self, uid: str) -> str:
        return self.mailbox_prefix + segment(uid, "the recipient uid")

    @property
    def transcript_session(self) -> str:
        return f"{self.prefix}transcript"

    @property
    def head_prefix(self) -> str:
        return f"{self.prefix}head/"

    @property
    def named_head_prefix(self) -> str:
        return f"{self.prefix}heads/"

    def head_prefix_of(self, name: str) -> str:
        """Where a journal's head is. The Run's own journal has the empty name."""
        return f"{self.named_head_prefix}{segment(name)}/" if name else self.head_prefix

    def named_head_prefixes(self, prefix: str) -> list[str]:
        """Prefixes that cover the heads of the journals whose names start with `prefix`."""
        if prefix == "":
            return [self.named_head_prefix]
        spelled = segment(prefix, "a prefix of names")
        starts = [_HASHED] if spelled.startswith(_HASHED) else [spelled, _HASHED]
        return [self.named_head_prefix + start for start in starts]

    @property
    def fence_prefix(self) -> str:
        """What a guard keeps about this Run, out of every Run's reach."""
        return ALL_FENCES + self.prefix

    @property
    def fence_record_prefix(self) -> str:
        return f"{self.fence_prefix}record/"

    def session_note_prefix(self, *, by_guard: bool) -> str:
        """Where the Run's episodic sessions are noted, since mindD cannot list them."""
        return f"{self.fence_prefix if by_guard else self.prefix}sessions/"

    def session_note(self, session: str, *, by_guard: bool) -> str:
        return self.session_note_prefix(by_guard=by_guard) + sha256(session.encode()).hexdigest()


def langgraph_prefix(namespace: Iterable[str]) -> str:
    """What the kv keys of a LangGraph store's namespace, and of those below it, start with."""
    labels = (check_name(label, "a namespace's label") for label in namespace)
    return _LANGGRAPH_ITEMS + "".join([f"{_spell(label).decode()}." for label in labels])


def langgraph_key(namespace: Iterable[str], key: str) -> str:
    """No label is empty or holds a dot, so two dots end the namespace."""
    return f"{langgraph_prefix(namespace)}.{key}"


def langgraph_item(kv_key: str) -> tuple[tuple[str, ...], str]:
    labels, _, key = kv_key.removeprefix(_LANGGRAPH_ITEMS).partition("..")
    return tuple(map(unspell, labels.split("."))), key


def dedup_key(session: str, event_id: str) -> str:
    """Dedup keys span the namespace, so each starts with its own session."""
    return f"{session}/{segment(event_id, 'an event id')}"


def run_of(key: str) -> Scope | None:
    """The Run whose private memory holds this key or session, if any does."""
    match = re.match(r"run/[^/]+/", key)
    return Scope(match[0]) if match else None


def run_of_head(key: str) -> Scope | None:
    """The Run that `key` is a head of, if it is one."""
    match = re.fullmatch(r"(run/[^/]+/)head/[^/]+", key)
    return Scope(match[1]) if match else None


def recipient_of(session: str) -> Scope | None:
    """The Run that a shared session is the mailbox of, if it is one."""
    match session.split("/"):
        case [_, _, "mailbox", spelled_uid]:
            return Scope(f"{ALL_RUNS}{spelled_uid}/")
    return None


def uid_of(run: Scope) -> str:
    return unspell(run.mark.removeprefix(ALL_RUNS))


def unspell(spelled: str) -> str:
    """The name that a segment spells. A very long one is spelled as its hash, and stays so."""
    return spelled if spelled.startswith(_HASHED) else unquote(spelled.replace("~", "%"))


def respell(listed: str, what: str) -> str:
    """The segment of a name that `unspell` may have left as its hash."""
    return (
        listed if re.fullmatch(f"{_HASHED}[0-9a-f]{{64}}", str(listed)) else segment(listed, what)
    )


def scope_of_named_head(key: str) -> Scope | None:
    """The scope in which `key` is the head of a named journal, if it is one."""
    match = re.fullmatch(r"([^/]+/[^/]+/)heads/[^/]+/[^/]+", key)
    return Scope(match[1]) if match else None


def head_prefix_of_transcript(session: str) -> tuple[Scope, str] | None:
    """If `session` is a named journal's transcript: its scope, and where its head is."""
    if not (match := re.fullmatch(r"([^/]+/[^/]+/)transcript/([a-zA-Z0-9.~-]+/)[^/]+", session)):
        return None
    return Scope(match[1]), Scope(match[1]).named_head_prefix + match[2]


def journal_name_stamp(name: str) -> dict[str, str]:
    """What it takes to get a journal's name back from its head."""
    return name_stamp(name, "", "") if name and segment(name).startswith(_HASHED) else {}


def journal_name(head_key: str, metadata: Mapping[str, str]) -> str:
    return name_of(unspell(head_key.split("/")[-2]), "", metadata)


class JournalKeys(NamedTuple):
    """The keys of one journal. Each holds its random generation, so two journals never mix."""

    scope: Scope
    spelled_name: str
    head_id: str
    generation: str

    @classmethod
    def of(cls, scope: Scope, name: str, head_id: str, generation: str) -> Self:
        return cls(scope, name and segment(name), head_id, generation)

    @property
    def head(self) -> str:
        if not self.spelled_name:
            return self.scope.head_prefix + self.head_id
        return f"{self.scope.named_head_prefix}{self.spelled_name}/{self.head_id}"

    @property
    def session(self) -> str:
        session = self.scope.transcript_session
        return f"{session}/{self.spelled_name}/{self.generation}" if self.spelled_name else session

    @property
    def notice(self) -> str:
        return f"{self.prefix}notice"

    @property
    def floor(self) -> str:
        return f"{self.prefix}floor"

    @property
    def prefix(self) -> str:
        return f"{self.scope.prefix}journal/{self.generation}/"

    @property
    def segment_prefix(self) -> str:
        return f"{self.prefix}segment/"

    def segment(self, first_step: int, last_step: int) -> str:
        return f"{self.segment_prefix}{first_step}-{last_step}"

    @property
    def snapshot_prefix(self) -> str:
        return f"{self.prefix}snapshot/"

    def snapshot(self, step: int, size: int, chunk: int) -> str:
        return f"{self.snapshot_prefix}{step}-{size}-{chunk}"

    def blob(self, name: str, chunk: int) -> str:
        return f"{self.prefix}blob/{name}-{chunk}"

    def event_dedup_key(self, seq: int) -> str:
        return f"{self.session}/{self.generation}-{seq}"

    @staticmethod
    def numbers_in(key: str) -> tuple[int, ...]:
        """The arguments that a segment's or a snapshot's key was made from."""
        return tuple(map(int, key.rpartition("/")[2].split("-")))


def stamps(author: Author, scope: Scope) -> dict[str, str]:
    """The metadata that says who wrote a record and whose it is. Safe as HTTP headers."""
    return {
        AGENT_STAMP: quote(author.agent, safe=""),
        RUN_STAMP: quote(author.run, safe=""),
        SCOPE_STAMP: scope.mark,
    }


def name_stamp(name: str, stored: str, prefix: str) -> dict[str, str]:
    """What it takes to get `name` back from the key or id that it is stored under."""
    if stored[len(prefix) :] == name:
        return {}
    return {NAME_STAMP: urlsafe_b64encode(name.encode()).decode()}


def name_of(stored: str, prefix: str, metadata: Mapping[str, str]) -> str:
    if NAME_STAMP in metadata:
        with suppress(ValueError):
            return urlsafe_b64decode(metadata[NAME_STAMP]).decode()
    return stored[len(prefix) :]


def member_stamp(key: str, item: str) -> str:
    """The metadata key that says that the list under `key` holds `item`."""
    digest = sha256(f"{key}\0{item}".encode()).hexdigest()
    return f"hived-has-{digest[:32]}"


def author_of(metadata: Mapping[str, str]) -> Author | None:
    if AGENT_STAMP in metadata and RUN_STAMP in metadata:
        return Author(unquote(metadata[AGENT_STAMP]), unquote(metadata[RUN_STAMP]))
    return None


def committer_stamp(author: Author) -> dict[str, str]:
    return {COMMITTER_STAMP: f"{quote(author.agent, safe='')}/{quote(author.run, safe='')}"}


def committer_of(metadata: Mapping[str, str]) -> Author | None:
    agent, separator, run = metadata.get(COMMITTER_STAMP, "").partition("/")
    return Author(unquote(agent), unquote(run)) if separator else None


def run_claims(
    run: Run,
    *,
    namespaces: Mapping[str, tuple[str, ...]],
    shared: Mapping[str, Access],
    access: Access,
) -> dict[str, Any]:
    """What a Run's token says, apart from its issuer and its lifetime.

    `namespaces` holds the granted blocks: for each, the namespace to use, then any other patterns.
    """
    if type(run.attempt) is not int or not 1 <= run.attempt < 2**31:
        raise InvalidInputError(f"a Run's attempt counts from 1, so it cannot be {run.attempt!r}")
    check_name(run.agent, "the Agent name")
    _check_access(access, "the Run")
    if not isinstance(shared, Mapping):
        raise InvalidInputError("shared maps each scope to its access: {'session': 'write'}")
    # Even a read-only grant fills key_prefixes, because an empty list would confine nothing.
    prefixes = {"write": [*Scope.of_run(run.uid).prefixes], "read": []}
    for name, shared_access in shared.items():
        _check_access(shared_access, f"the scope {name!r}")
        if shared_access == "write" and access == "read":
            raise InvalidInputError(f"a read-only grant cannot write to {name!r}; share it 'read'")
        prefixes[shared_access] += Scope.shared(name, run).prefixes
    ops = [op for block in namespaces for op in READ_OPS[block]]
    if access == "write":
        ops += [op for block in namespaces for op in WRITE_OPS[block]]
    claims = _claims(run.colony, namespaces, ops, prefixes["write"])
    claims.update(agent=run.agent, run=run.uid, attempt=run.attempt, read_prefixes=prefixes["read"])
    for claim, value in (
        ("session", run.session),
        ("hive", run.hive),
        ("agentVersion", run.agent_version),
        ("parentRun", run.parent_run),
    ):
        if value:
            check_name(value, f"the Run's {claim}")
            claims[claim] = value
    return claims


def operator_claims(
    colony: str,
    *,
    namespaces: Mapping[str, tuple[str, ...]],
    ops: Collection[str],
    prefixes: Collection[str],
) -> dict[str, Any]:
    """What a token for the Keeper's own work says."""
    blocks = {op.partition(".")[0] for op in ops}
    needed = {block: names for block, names in namespaces.items() if block in blocks}
    return _claims(colony, needed, ops, prefixes) | {"operator": True}


def _claims(
    colony: str,
    namespaces: Mapping[str, tuple[str, ...]],
    ops: Collection[str],
    key_prefixes: Collection[str],
) -> dict[str, Any]:
    return {
        "aud": AUDIENCE,
        "tenant": tenant(colony),
        "colony": colony,
        "namespaces": [f"{block}/{name}" for block, names in namespaces.items() for name in names],
        "blocks": {block: names[0] for block, names in namespaces.items()},
        "ops": list(ops),
        "key_prefixes": list(key_prefixes),
    }


def _check_access(access: str, whose: str) -> None:
    if access not in ("read", "write"):
        raise InvalidInputError(f"access to {whose} must be 'read' or 'write', not {access!r}")
