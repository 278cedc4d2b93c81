"""What a transport does: one attempt at one RPC, with a deadline, raising only our errors."""

from collections.abc import AsyncGenerator
from typing import Protocol

from hived_memory.rpcs import Reply, Request, Rpc

type Headers = tuple[tuple[str, str], ...]


class Transport(Protocol):
    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> Reply: ...

    def stream(
        self, rpc: Rpc[Request, Reply], request: Request, headers: Headers, timeout: float
    ) -> AsyncGenerator[Reply]:
        """Closing the generator cancels the call."""

    async def upload(
        self,
        rpc: Rpc[Request, Reply],
        requests: AsyncGenerator[Request],
        headers: Headers,
        timeout: float,
    ) -> Reply:
        """If `requests` raises, the call is broken off: a clean end would commit the upload."""

    async def close(self) -> None: ...
