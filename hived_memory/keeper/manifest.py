"""Reading what to grant out of hiveD's Run and AgentVersion."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from hived_memory import mapping, text_files
from hived_memory.errors import InvalidInputError, LimitError
from hived_memory.types import Run

API_VERSION = "hived/v1alpha1"
MAX_BYTES = 4 * 1024 * 1024
_KINDS = ("Run", "AgentVersion", "Agent", "Colony", "Policy", "Tool")
_TABLE = re.compile(r"\s*(COLONY +NAME|NAME +DISPLAY NAME) ")
_NOT_SPACE = re.compile(r"\S")
_BARE_RESOURCE = re.compile(r"^(?=metadata:)", re.MULTILINE)


class Flags(NamedTuple):
    """What the caller says itself. It adds to the manifests, and may not contradict them."""

    colony: str | None = None
    agent: str | None = None
    uid: str | None = None
    attempt: int | None = None
    session: str | None = None
    hive: str | None = None
    agent_version: str | None = None
    parent_run: str | None = None
    blocks: Sequence[str] | None = None
    run_name: str | None = None


@dataclass(frozen=True)
class Document:
    """One resource. Errors say where a field is and never quote the text, which may be secret."""

    kind: str
    fields: Any
    place: str

    def error(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"{self.place}: {problem}")

    def get(self, path: str) -> Any:
        value, above = self.fields, ""
        for name in path.split("."):
            if value is None:
                return None
            if not isinstance(value, dict):
                raise self.error(f"{above[:-1] or 'it'} must be a mapping of fields")
            # protojson takes a field's snake_case name too.
            snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
            if name not in value and snake not in value:
                # Other unknown fields pass, so that a later hiveD can add some.
                for key in value:
                    if difflib.get_close_matches(str(key)[:40].lower(), [name.lower()], cutoff=0.8):
                        raise self.error(f"{above}{key} is no field; did you mean {name}?")
            value, above = value.get(name, value.get(snake)), f"{above}{name}."
        return value

    def text(self, path: str) -> str | None:
        value = self.get(path)
        if not isinstance(value, str | None):
            raise self.error(f"{path} must be a string")
        return value or None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key.value, str)])
        return super().construct_mapping(node, deep)


# Every scalar but null stays text, so a Colony named `no`, `007` or `1.10` keeps its name.
for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InvalidInputError(
                f"the field {key[:40]!r} is given twice; keep one, or put --- between documents"
            )
        fields[key] = value
    return fields


def parse(content: bytes, source: str) -> list[Document]:
    """The resources in a file for `hived apply`, from `hived get`, or in `{run, agentVersion}`."""
    if len(content) > MAX_BYTES:
        raise LimitError(f"{source} is over {MAX_BYTES >> 20} MiB; pass one Run and AgentVersion")
    try:
        text = text_files.decode(content)
    except ValueError as error:
        raise InvalidInputError(f"{source} {error}") from None
    if _TABLE.match(text):
        raise InvalidInputError(
            f"{source} is a table, which has no uid; run `hived get` with -o json or -o yaml"
        )
    try:
        try:
            loaded = list(_json_values(text))
        except json.JSONDecodeError:
            loaded = list(yaml.load_all(_with_separators(text), _Loader))
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " (the file has a no-break space; retype it)" if "\xa0" in text else ""
        raise InvalidInputError(
            f"{source}, line {line} is neither YAML nor JSON: {error.problem!s:.100}{hint}"
        ) from None
    except yaml.YAMLError:
        raise InvalidInputError(f"{source} is not text; save it as UTF-8") from None
    except RecursionError:
        raise LimitError(f"{source} is nested too deeply to be a manifest") from None
    listed = [item for each in loaded for item in (each if isinstance(each, list) else [each])]
    documents = [
        resource
        for number, fields in enumerate((each for each in listed if each is not None), 1)
        for resource in _resources(Document("", fields, f"{source}, document {number}"))
    ]
    if not documents:
        raise InvalidInputError(f"{source} is empty; it needs a Run and its AgentVersion")
    return documents


def _json_values(text: str) -> Iterator[Any]:
    """Several commands' output may stand one after the other."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique
    )
    end = 0
    while (start := _NOT_SPACE.search(text, end)) is not None:
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _with_separators(text: str) -> str:
    """`hived get` starts each resource with its metadata, and not always with a ---."""
    has_kinds = re.search(r"^kind:", text, re.MULTILINE)
    if has_kinds or not text.lstrip("- \r\n").startswith("metadata:"):
        return text
    return _BARE_RESOURCE.sub("---\n", text)


def _kind_of(resource: Document) -> str:
    """`hived get` prints no kind, so the fields must tell."""
    fields = spec if isinstance(spec := resource.get("spec"), dict) else {}
    if "agentRef" in fields or "agent_ref" in fields:
        return "Run"
    if "agent" in fields:
        return "AgentVersion"
    return "Agent" if resource.get("status.current") else "other"


def _resources(document: Document) -> list[Document]:
    kind = document.text("kind")
    if not kind and document.get("metadata") and not document.get("apiVersion"):
        kind = _kind_of(document)
        return [Document(kind, document.fields, f"{document.place} ({kind})")]
    if not kind:
        parts = {"Run": "run", "AgentVersion": "agentVersion"}
        found = [
            Document(kind, fields, f"{document.place}, {name}")
            for kind, name in parts.items()
            if (fields := document.get(name)) is not None
        ]
        if not found:
            raise document.error("it needs apiVersion and kind, or else run and agentVersion")
        return found
    if document.text("apiVersion") != API_VERSION:
        raise document.error(f"apiVersion must be {API_VERSION}")
    if kind not in _KINDS and (close := difflib.get_close_matches(kind[:40].title(), _KINDS, n=1)):
        raise document.error(f"{kind[:40]!r} is no kind; did you mean {close[0]}?")
    return [Document(kind, document.fields, f"{document.place} ({kind[:40]})")]


def resolve(documents: Sequence[Document], flags: Flags) -> tuple[Run, Sequence[str] | None]:
    """The Run to grant, and its blocks. None is all of them."""
    run = _choose_run(documents, flags)
    colony = _agreed(run, "metadata.colony", "--colony", flags.colony)
    agent = _agreed(run, "spec.agentRef", "--agent", flags.agent)
    version = _choose_version(documents, colony, agent, run.text("spec.version"), flags)
    colony = colony or version.text("metadata.colony")
    agent = agent or version.text("spec.agent")
    uid = _agreed(run, "metadata.uid", "--uid", flags.uid)
    if not (colony and agent and uid):
        needed = {
            "--colony (metadata.colony)": colony,
            "--agent (spec.agentRef)": agent,
            "--uid (metadata.uid, which hiveD sets when a Run is applied; not its name)": uid,
        }
        missing = " and ".join(name for name, value in needed.items() if not value)
        raise InvalidInputError(f"the Run needs {missing}; pass that, or a manifest that has it")
    if documents and version.fields is None and flags.blocks is None:
        raise InvalidInputError(
            "the manifest has no AgentVersion, and that is what declares the memory blocks; "
            "add it, or pass --blocks"
        )
    granted = Run(
        colony,
        agent,
        uid,
        _attempt(run, flags.attempt),
        session=_agreed(run, "spec.sessionRef", "--session", flags.session),
        hive=flags.hive,
        agent_version=version.text("metadata.name") or flags.agent_version,
        parent_run=_agreed(run, "spec.parentRunRef", "--parent-run", flags.parent_run),
    )
    return granted, _blocks(version, flags.blocks)


def _agreed(document: Document, path: str, flag: str, given: str | None) -> str | None:
    written = document.text(path)
    if written and given and written != given:
        raise document.error(f"{path} is {written!r:.80}, but {flag} is {given!r:.80}; drop one")
    return written or given


def _fits(document: Document, path: str, wanted: str | None) -> bool:
    return not wanted or document.text(path) in (None, wanted)


def _names(documents: Iterable[Document]) -> str:
    return f"{', '.join(repr(each.text('metadata.name')) for each in documents):.300}"


def _choose_run(documents: Sequence[Document], flags: Flags) -> Document:
    runs = fitting = [each for each in documents if each.kind == "Run"]
    if flags.run_name:
        fitting = [each for each in runs if each.text("metadata.name") == flags.run_name]
    if len(fitting) > 1:
        fitting = [
            each
            for each in fitting
            if _fits(each, "metadata.uid", flags.uid)
            and _fits(each, "metadata.colony", flags.colony)
        ]
    if len(fitting) != 1 and (runs or flags.run_name):
        raise InvalidInputError(
            f"{len(fitting)} of the manifest's Runs ({_names(runs) or 'none'}) could be meant; "
            "choose one with --run NAME"
        )
    return fitting[0] if fitting else Document("Run", None, "the Run")


def _choose_version(
    documents: Sequence[Document],
    colony: str | None,
    agent: str | None,
    pinned: str | None,
    flags: Flags,
) -> Document:
    versions = [each for each in documents if each.kind == "AgentVersion"]
    if not versions:
        return Document("AgentVersion", None, "the AgentVersion")
    local = [each for each in documents if _fits(each, "metadata.colony", colony)]
    fitting = [
        each
        for each in local
        if each.kind == "AgentVersion"
        and _fits(each, "spec.agent", agent)
        and all(
            wanted in (each.text("metadata.name"), each.text("spec.version"))
            for wanted in filter(None, (pinned, flags.agent_version))
        )
    ]
    if len(fitting) > 1:
        current = {
            each.text("status.current")
            for each in local
            if each.kind == "Agent" and each.text("metadata.name") == agent
        }
        fitting = [each for each in fitting if each.text("metadata.name") in current] or fitting
    if not fitting:
        raise InvalidInputError(
            f"none of the manifest's AgentVersions ({_names(versions)}) is the Run's; "
            "its metadata.colony, spec.agent and spec.version must match the Run"
        )
    if len(fitting) > 1:
        raise InvalidInputError(
            f"the Run could use any of the AgentVersions {_names(fitting)}; "
            "choose one with --agent-version NAME"
        )
    return fitting[0]


def _attempt(run: Document, given: int | None) -> int:
    written = (run.text("status.attempt") or "0").removesuffix(".0")  # protojson takes 2.0 too.
    if not re.fullmatch("[0-9]{1,10}", written):
        raise run.error("status.attempt must be a whole number, from 0 up")
    if given and given < int(written):
        raise run.error(f"the Run is at attempt {written}, so attempt {given} has been replaced")
    # 0 means that there is no Cell yet, so the grant is for the first.
    return given or int(written) or 1


def _blocks(version: Document, given: Sequence[str] | None) -> Sequence[str] | None:
    declared = version.get("spec.memory.blocks")
    # Declaring nothing grants everything, so a declaration that went astray must not pass for that.
    strays = [f"spec.memory.{key}" for key in version.get("spec.memory") or ()]
    strays += [path for path in ("memory", "blocks", "spec.blocks") if version.get(path)]
    for path in strays:
        if path not in ("spec.memory.root", "spec.memory.blocks"):
            raise version.error(f"{path:.60} is no field; list the blocks in spec.memory.blocks")
    if declared in (None, []):  # protojson cannot tell the two apart.
        return given
    if not isinstance(declared, list) or not all(block in mapping.BLOCKS for block in declared):
        raise version.error(f"spec.memory.blocks must be a list of {', '.join(mapping.BLOCKS)}")
    if undeclared := set(given or ()).difference(declared):
        raise version.error(f"spec.memory.blocks does not declare {min(undeclared)!r:.40}")
    return declared if given is None else given
