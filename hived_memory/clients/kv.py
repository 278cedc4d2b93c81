"""mindD's KV service."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import kv
from hived_memory.clients.connection import Connection
from hived_memory.errors import LimitError


class KVClient(NamedTuple):
    connection: Connection
    namespace: str

    async def get(self, key: str) -> kv.GetResponse:
        request = kv.GetRequest(namespace=self.namespace, key=key)
        return await self.connection.call(rpcs.KV_GET, request)

    async def multi_get(self, keys: Sequence[str]) -> list[kv.KVItem]:
        """The keys that exist, in as many calls as the size of their values takes."""
        request = kv.MultiGetRequest(namespace=self.namespace, keys=keys)
        try:
            return list((await self.connection.call(rpcs.KV_MULTI_GET, request)).items)
        except LimitError:
            if len(keys) < 2:
                raise
        half = len(keys) // 2
        return await self.multi_get(keys[:half]) + await self.multi_get(keys[half:])

    def put_request(
        self,
        key: str,
        value: bytes,
        metadata: Mapping[str, str],
        *,
        ttl: timedelta | None = None,
        if_version: int | None = None,
    ) -> kv.PutRequest:
        request = kv.PutRequest(
            namespace=self.namespace, key=key, value=value, ttl=ttl, if_version=if_version
        )
        stamps = request.metadata
        for name, text in metadata.items():  # Twice as quick as protobuf's own `update`.
            stamps[name] = text
        return request

    async def put(
        self, key: str, value: bytes, metadata: Mapping[str, str], *, ttl: timedelta | None = None
    ) -> int:
        """Write whatever is there, and return the new version."""
        request = self.put_request(key, value, metadata, ttl=ttl)
        return (await self.connection.call(rpcs.KV_PUT, request)).version

    async def read_clock(self, key: str) -> float:
        """The server's time in seconds, which only the expiry of a fresh write gives away."""
        request = self.put_request(key, b"1", {}, ttl=timedelta(seconds=1))
        reply = await self.connection.call(rpcs.KV_PUT, request)
        return reply.expires_at.ToMicroseconds() / 1e6 - 1

    async def create_once(self, key: str, value: bytes, metadata: Mapping[str, str]) -> None:
        """A create-only write that is never sent twice."""
        request = self.put_request(key, value, metadata, if_version=0)
        await self.connection.call(rpcs.KV_PUT, request, repeatable=False)

    async def delete(self, key: str, *, if_version: int | None = None) -> bool:
        request = kv.DeleteRequest(namespace=self.namespace, key=key, if_version=if_version)
        reply = await self.connection.call(rpcs.KV_DELETE, request, repeatable=if_version is None)
        return reply.existed

    async def scan(
        self, prefix: str, *, values: bool, after: str = "", limit: int = 0
    ) -> list[kv.KVItem]:
        """Everything under the prefix, or up to a `limit`, as one snapshot."""
        request = kv.ScanRequest(
            namespace=self.namespace,
            key_prefix=prefix,
            include_values=values,
            start_after=after,
            limit=limit,
        )
        return await self.connection.collect(rpcs.KV_SCAN, request)

    def walk(self, prefix: str, *, values: bool, after: str = "") -> AsyncGenerator[kv.KVItem]:
        """Everything under the prefix, however long that takes."""

        def request(last: kv.KVItem | None) -> kv.ScanRequest:
            return kv.ScanRequest(
                namespace=self.namespace,
                key_prefix=prefix,
                include_values=values,
                start_after=last.key if last else after,
            )

        return self.connection.stream(rpcs.KV_SCAN, request)
