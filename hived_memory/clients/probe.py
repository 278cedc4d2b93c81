"""Finding out whether a server keeps tenants apart, which no RPC reports."""

import secrets
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from hived_memory import mapping
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.endpoint import TLS
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Threads, run_blocking
from hived_memory.errors import UnavailableError

PROBE_TENANTS = ("hived-probe-a", "hived-probe-b")


def tenants_are_apart(
    endpoint: str,
    *,
    mint: Callable[[Mapping[str, Any]], str],
    namespace: str,
    tls: TLS | None = None,
    timeout: float = 5.0,
) -> bool:
    """Whether one tenant's key is hidden from another.

    Raises when the calls are denied or fail, since that would hide the key on any server.
    """
    scope = mapping.Scope.of_run(f"probe-{secrets.token_hex(8)}")
    key = scope.kv_key("probe")

    def client(tenant: str) -> KVClient:
        claims = mapping.operator_claims(
            tenant,
            namespaces={"kv": (namespace,)},
            ops=("kv.put", "kv.get"),
            prefixes=[scope.prefix],
        )
        credentials = Minted(lambda: mint(claims))
        connection = Connection(
            endpoint, credentials, Threads(), tls=tls, timeout=timeout, retry_for=timeout / 10
        )
        return KVClient(connection, namespace)

    async def probe(owner: KVClient, other: KVClient) -> bool:
        try:
            await owner.put(key, b"probe", {}, ttl=timedelta(seconds=60 + 4 * timeout))
            if (await other.get(key)).found:
                return False
            # Read back last: a key that had vanished by itself would pass for a hidden one.
            if not (await owner.get(key)).found:
                raise UnavailableError("the server lost the probe's key, so it proves nothing")
            return True
        finally:
            await owner.connection.close()
            await other.connection.close()

    return run_blocking(probe(*map(client, PROBE_TENANTS)))
