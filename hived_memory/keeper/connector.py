"""Connecting as an operator: each job has a short token of its own."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hived_memory import errors, mapping
from hived_memory.clients.status import is_from_bare_mindd
from hived_memory.keeper.access import Clients
from hived_memory.keeper.signer import Signer


class Connector(NamedTuple):
    signer: Signer
    timeout: float
    retry_for: float

    @contextmanager
    def connect(
        self, colony: str, ops: Collection[str], prefixes: Collection[str]
    ) -> Iterator[Clients]:
        signer, is_guarded = self.signer, self.signer.isolation == "run"
        namespaces = signer.namespaces_of(colony)
        in_use = {block: names[:1] for block, names in namespaces.items()}
        claims = mapping.operator_claims(colony, namespaces=in_use, ops=ops, prefixes=prefixes)
        signer.require_isolation(colony)
        try:
            with Clients(
                signer.endpoint,
                lambda: signer.operator_token(claims),
                namespaces,
                is_guarded=is_guarded,
                tls=signer.tls,
                timeout=self.timeout,
                retry_for=self.retry_for,
            ) as clients:
                yield clients
        except errors.TokenError as error:  # It was fresh, so another would be refused too.
            if is_guarded and is_from_bare_mindd(error):
                raise errors.IsolationError(
                    f"{signer.endpoint} is mindD itself; connect to the guard in front of it, or "
                    'use isolation "colony" if there is none',
                    status=error.status,
                ) from None
            raise errors.ConfigError(
                f"{signer.endpoint} refuses the Keeper's token ({error}); "
                "`hived-memory doctor` says what to change",
                status=error.status,
            ) from None
