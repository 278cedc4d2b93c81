"""One run of the doctor: its way to the endpoint, and what it has found so far."""

import secrets
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any, Literal, NamedTuple

from hived_memory import mapping
from hived_memory._wire import semantic
from hived_memory.clients import status as causes
from hived_memory.clients.endpoint import TLS
from hived_memory.clients.probe import PROBE_TENANTS
from hived_memory.clients.runtime import run_blocking
from hived_memory.errors import HivedMemoryError, PermissionDeniedError
from hived_memory.keeper.access import Clients
from hived_memory.keeper.doctor.fixes import Plan
from hived_memory.keeper.settings import Settings
from hived_memory.mapping import Scope
from hived_memory.tokens import SigningKey

type Status = Literal["ok", "warning", "problem", "unchecked"]

TENANT = PROBE_TENANTS[0]
TOKEN_TTL = 600
_FIXES = {
    causes.AWS_KEY: ("object-store", "restart"),
    causes.NO_BUCKET: ("bucket",),
    causes.NO_EXTENSION: ("extensions", "restart"),
    "embedder": ("embedder", "restart"),
}
"""By what an error says, the steps that put it right."""


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    fix: tuple[str, ...] = ()
    """The ids of the steps that put it right."""


class Visit:
    def __init__(
        self, settings: Settings, colony: str, blocks: set[str], timeout: float, tls: TLS | None
    ) -> None:
        self.settings = settings
        self.namespaces = settings.namespaces_of(colony)
        self.blocks = [block for block in mapping.BLOCKS if block in blocks]
        self.options: dict[str, Any] = {"timeout": timeout, "tls": tls}
        self.scope = Scope.of_run(f"doctor-{secrets.token_hex(8)}")
        self.plan = Plan(
            settings.endpoint,
            settings.isolation,
            {block: names[0] for block, names in self.namespaces.items()},
        )
        self.findings: list[Finding] = []
        self.key: SigningKey | None = None
        self.working: list[str] = []
        """The blocks that have passed every check so far."""
        self.is_down = False

    def note(self, check: str, status: Status, detail: str, *fix: str) -> None:
        self.findings.append(Finding(check, status, detail, fix))

    def note_outage(self, check: str, detail: str, fix: str) -> None:
        self.is_down = True
        self.note(check, "problem", detail, fix)

    def note_failure(self, check: str, what: str, error: HivedMemoryError) -> None:
        fix = next((steps for sign, steps in _FIXES.items() if sign in str(error)), ("storage",))
        if isinstance(error, PermissionDeniedError):
            fix = ("policy",)
        self.note(check, "problem", f"{what}: {error}", *fix)

    def mint(self, claims: Mapping[str, Any], key: SigningKey | None = None) -> str:
        signer = key or self.key
        assert signer
        # mindD's issuer is the one that every server takes, so a refusal is about the key.
        issuer = mapping.ISSUERS["colony"]
        return signer.mint(claims, issuer=issuer, now=time.time(), ttl=TOKEN_TTL)

    def connect(self, claims: Mapping[str, Any], key: SigningKey | None = None) -> Clients:
        return Clients(
            self.settings.endpoint,
            lambda: self.mint(claims, key),
            self.namespaces,
            retry_for=self.options["timeout"] / 10,
            **self.options,
        )

    def claims(self, ops: Collection[str], prefixes: Collection[str] = ()) -> dict[str, Any]:
        return mapping.operator_claims(
            TENANT, namespaces=self.namespaces, ops=ops, prefixes=prefixes or self.scope.prefixes
        )

    def read(
        self, block: str, key: SigningKey | None = None, *, retries: bool = True
    ) -> HivedMemoryError | None:
        """Look for something that is not there, and return the error if that fails."""
        scope = self.scope
        reads: dict[str, tuple[str, Callable[[Clients], Coroutine[Any, Any, object]]]] = {
            "kv": ("kv.get", lambda to: to.kv.get(scope.kv_key("absent"))),
            "episodic": (
                "episodic.range",
                lambda to: to.episodic.first(scope.transcript_session),
            ),
            "semantic": (
                "semantic.search",
                lambda to: to.semantic.search(
                    text="absent",
                    vector=(),
                    mode=semantic.SEARCH_MODE_DENSE,  # So that the embedder is tried too.
                    top_k=1,
                    filter={mapping.SCOPE_STAMP: scope.mark},
                ),
            ),
            "artifact": ("artifact.stat", lambda to: to.artifact.stat(scope.artifact_id("absent"))),
            "lease": ("lease.inspect", lambda to: to.lease.inspect(scope.lease_key("absent"))),
        }
        op, read = reads[block]
        try:
            with self.connect(self.claims([op]), key) as clients:
                if not retries:
                    clients.connection.retry_for = 0
                run_blocking(read(clients))
        except HivedMemoryError as error:
            return error
        return None

    def names(self, blocks: Collection[str]) -> str:
        return ", ".join(f"{block}/{self.namespaces[block][0]}" for block in blocks)
