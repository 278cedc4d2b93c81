"""mindD's Lease service."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import lease
from hived_memory.clients.connection import Connection


class LeaseClient(NamedTuple):
    connection: Connection
    namespace: str

    async def acquire(
        self, key: str, metadata: Mapping[str, str], *, ttl: float, wait: float
    ) -> lease.LeaseHandle:
        """One attempt, and never more: a second could be kept out by the first."""
        request = lease.AcquireRequest(
            namespace=self.namespace,
            key=key,
            ttl=timedelta(seconds=ttl),
            wait_for=timedelta(seconds=wait),
            metadata=metadata,
        )
        timeout = wait + self.connection.timeout
        return (await self.connection.call_once(rpcs.LEASE_ACQUIRE, request, timeout)).handle

    async def renew(self, key: str, holder_id: str, *, ttl: float, timeout: float) -> None:
        """One attempt: the holder knows how long it can go on trying."""
        request = lease.RenewRequest(
            namespace=self.namespace, key=key, holder_id=holder_id, ttl=timedelta(seconds=ttl)
        )
        await self.connection.call_once(rpcs.LEASE_RENEW, request, timeout)

    async def release(self, key: str, holder_id: str, *, timeout: float) -> bool:
        """One attempt: a lease that is not released runs out by itself."""
        request = lease.ReleaseRequest(namespace=self.namespace, key=key, holder_id=holder_id)
        return (await self.connection.call_once(rpcs.LEASE_RELEASE, request, timeout)).existed

    async def inspect(self, key: str) -> lease.LeaseHandle | None:
        request = lease.InspectRequest(namespace=self.namespace, key=key)
        reply = await self.connection.call(rpcs.LEASE_INSPECT, request)
        return reply.handle if reply.held else None

    async def list(self) -> tuple[lease.LeaseHandle, ...]:
        request = lease.ListRequest(namespace=self.namespace)
        return tuple((await self.connection.call(rpcs.LEASE_LIST, request)).leases)
