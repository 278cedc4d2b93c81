"""hiveD's BootstrapResponse: what it adds to a memory token, and whether the two agree."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from hived_memory import mapping, text_files
from hived_memory.errors import ConfigError, InvalidInputError
from hived_memory.types import Run

_OPS = [op for ops in (*mapping.READ_OPS.values(), *mapping.WRITE_OPS.values()) for op in ops]


class _Metadata(Struct):
    uid: str = ""
    name: str = ""
    colony: str = ""


class _Spec(Struct, rename="camel"):
    agent_ref: str = ""
    session_ref: str = ""


class _Status(Struct):
    attempt: int = 0


class _Run(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Memory(Struct, rename="camel"):
    endpoint: str = ""
    kv_namespace: str = ""
    episodic_namespace: str = ""
    key_prefix: str = ""


class _Scope(Struct):
    """mindD's own claims."""

    tenant: str
    namespaces: list[str]
    ops: frozenset[str]


class Manifest(Struct):
    memory: _Memory = field(default_factory=_Memory)
    run: _Run = field(default_factory=_Run)

    def completed(self, claims: Mapping[str, Any]) -> dict[str, Any]:
        """The claims of a token that was minted by hiveD's ADRs alone, as a Drone needs them."""
        scope, run = msgspec.convert(claims, _Scope), self.run
        said = {name: value for name, value in claims.items() if value != ""}
        if said.get("colony", scope.tenant) != scope.tenant:
            raise ConfigError("the memoryToken's tenant is not its colony; make the two equal")
        if run.metadata.uid and said.get("run") == run.metadata.name != run.metadata.uid:
            if said.get("iss") == mapping.ISSUERS["run"]:
                raise ConfigError(
                    "the memoryToken's run claim is the Run's name, so the guard cannot tell its "
                    "prefix; have the Keeper put metadata.uid there"
                )
            del said["run"]
        defaults = {
            "colony": scope.tenant,
            "agent": run.spec.agent_ref or None,
            "run": run.metadata.uid or None,
            "attempt": run.status.attempt or 1,
            "session": run.spec.session_ref or None,
        }
        ops = [op for op in _OPS if scope.ops & {"*", op, op.partition(".")[2]}]
        return defaults | said | {"ops": ops}

    def blocks(self, claims: Mapping[str, Any]) -> dict[str, str]:
        """The namespace of each block that such a token reaches. hiveD names only two of them."""
        patterns: list[str] = claims["namespaces"]
        named = {"kv": self.memory.kv_namespace, "episodic": self.memory.episodic_namespace}
        blocks = {}
        for block in mapping.BLOCKS:
            exact = [
                each.removeprefix(f"{block}/")
                for each in patterns
                if each.startswith(f"{block}/") and not each.endswith("*")
            ]
            for name in filter(None, (named.get(block), *exact, mapping.DEFAULT_NAMESPACE)):
                if any(_covers(pattern, f"{block}/{name}") for pattern in patterns):
                    blocks[block] = name
                    break
        return blocks

    def check(self, run: Run, blocks: Mapping[str, str]) -> None:
        """Raise if the manifest and the token are not about the same thing."""
        if self.memory.key_prefix not in ("", mapping.Scope.of_run(run.uid).prefix):
            raise ConfigError(
                f"the memoryToken is for Run {run.uid!r}, but the manifest's keyPrefix is "
                f"{self.memory.key_prefix!r}; grant the Run by its metadata.uid"
            )
        ours = self.run
        for path, written, granted in (
            ("run.metadata.uid", ours.metadata.uid, run.uid),
            ("run.metadata.colony", ours.metadata.colony, run.colony),
            ("run.spec.agentRef", ours.spec.agent_ref, run.agent),
            ("run.spec.sessionRef", ours.spec.session_ref, run.session),
            ("run.status.attempt", ours.status.attempt, run.attempt),
            ("memory.kvNamespace", self.memory.kv_namespace, blocks.get("kv")),
            ("memory.episodicNamespace", self.memory.episodic_namespace, blocks.get("episodic")),
        ):
            if written and granted and written != granted:
                raise ConfigError(
                    f"the manifest's {path} is {written!r:.80}, but the memoryToken is for "
                    f"{granted!r:.80}; have the Keeper mint the token from the same Run"
                )


class Bootstrap(Struct, rename="camel"):
    memory_token: str
    manifest: Manifest = field(default_factory=Manifest)
    resume: bool = False
    checkpoint_ref: str = ""

    @classmethod
    def read(cls, response: Mapping[str, Any] | str | bytes) -> Self:
        try:
            if isinstance(response, str | bytes):
                raw = response.encode() if isinstance(response, str) else response
                response = msgspec.json.decode(text_files.decode(raw))
            # protojson may quote a number, and reads null as a field that is left out.
            return msgspec.convert(_without_nulls(response, depth=4), cls, strict=False)
        except (msgspec.MsgspecError, ValueError) as error:
            raise InvalidInputError(
                f"this is not a BootstrapResponse as protojson, in lowerCamelCase: {error}"
            ) from None


def _without_nulls(given: Any, depth: int) -> Any:
    if not (depth and isinstance(given, Mapping)):
        return given
    return {k: _without_nulls(value, depth - 1) for k, value in given.items() if value is not None}


def _covers(pattern: str, namespace: str) -> bool:
    return namespace.startswith(pattern[:-1]) if pattern.endswith("*") else namespace == pattern
