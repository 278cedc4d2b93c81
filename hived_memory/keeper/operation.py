"""One thing that an operator does: its short token, its clients, and how far it has got."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import fields
from typing import Any

from hived_memory import errors, mapping
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.journal import head as heads
from hived_memory.journal.site import listing
from hived_memory.keeper.access import Clients
from hived_memory.keeper.signer import Signer

type Progress = Callable[[str, int], None]
"""Told what long work is counting, such as "kv keys", and how many so far."""

_READS = [op for ops in mapping.READ_OPS.values() for op in ops]


class Operation(Clients):
    """Its token reads under the `prefixes`, and may do no more there than the `writes`."""

    def __init__(
        self,
        signer: Signer,
        colony: str,
        prefixes: Collection[str],
        writes: Collection[str] = (),
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        granted = signer.settings.namespaces_of(colony)
        in_use = {block: names[:1] for block, names in granted.items()}
        claims = mapping.operator_claims(
            colony, namespaces=in_use, ops=[*_READS, *writes], prefixes=prefixes
        )
        signer.require_isolation(colony)
        super().__init__(
            signer.endpoint,
            lambda: signer.operator_token(claims),
            in_use,
            is_guarded=signer.isolation == "run",
            tls=signer.tls,
            **options,
        )
        self.progress = progress or (lambda what, count: None)
        self.counts = Counter[str]()
        self._endpoint = signer.endpoint

    def count(self, what: str, more: int = 1) -> None:
        self.counts[what] += more
        self.progress(what.replace("_", " "), self.counts[what])

    def counts_for(self, report: type) -> dict[str, Any]:
        """The counts that this dataclass has fields for."""
        return {f.name: self.counts[f.name] for f in fields(report) if f.name in self.counts}

    async def named_journals(self, scope: mapping.Scope) -> AsyncIterator[heads.Found]:
        """The head of each, deleted ones included."""
        for listed in await listing(self.kv, scope):
            if found := await heads.find(self.site(scope, listed.name)):
                yield found

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        super().__exit__(kind, error, traceback)
        if not isinstance(error, errors.TokenError):
            return
        # The token was fresh, so another would be refused too.
        if self.is_guarded and is_from_bare_mindd(error):
            raise errors.IsolationError(
                f"{self._endpoint} is mindD itself; connect to the guard in front of it, or "
                'use isolation "colony" if there is none',
                status=error.status,
            ) from None
        raise errors.ConfigError(
            f"{self._endpoint} refuses the Keeper's token ({error}); "
            "`hived-memory doctor` says what to change",
            status=error.status,
        ) from None
