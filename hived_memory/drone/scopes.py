"""The blocks that every scope has, private or shared."""

from datetime import timedelta
from functools import cached_property
from typing import TypeVar

from hived_memory.drone.artifacts import Artifacts, AsyncArtifacts
from hived_memory.drone.blocking import Blocking
from hived_memory.drone.context import Context
from hived_memory.drone.knowledge import AsyncKnowledge, Knowledge
from hived_memory.drone.kv import KV, AsyncKV
from hived_memory.drone.lease import AsyncLease, Lease
from hived_memory.drone.log import AsyncLog, AsyncMailbox, Log, Mailbox

_Seconds = float | timedelta


class AsyncBlocks:
    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def kv(self) -> AsyncKV:
        return AsyncKV(self._context)

    @cached_property
    def artifacts(self) -> AsyncArtifacts:
        return AsyncArtifacts(self._context)

    @cached_property
    def knowledge(self) -> AsyncKnowledge:
        return AsyncKnowledge(self._context)

    def log(self, name: str) -> AsyncLog:
        return AsyncLog(self._context, self._context.scope.log_session(name))

    def lease(self, name: str, *, ttl: _Seconds = 30, wait: _Seconds = 0) -> AsyncLease:
        return AsyncLease(self._context, self._context.scope.lease_key(name), ttl=ttl, wait=wait)


Core = TypeVar("Core", bound=AsyncBlocks)


class Blocks(Blocking[Core]):
    @cached_property
    def kv(self) -> KV:
        return KV(self._core.kv)

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts(self._core.artifacts)

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(self._core.knowledge)

    def log(self, name: str) -> Log:
        return Log(self._core.log(name))

    def lease(self, name: str, *, ttl: _Seconds = 30, wait: _Seconds = 0) -> Lease:
        return Lease(self._core.lease(name, ttl=ttl, wait=wait))


class AsyncSharedMemory(AsyncBlocks):
    """A scope that the grant shares with other Runs."""

    @cached_property
    def mailbox(self) -> AsyncMailbox:
        return AsyncMailbox(self._context)


class SharedMemory(Blocks[AsyncSharedMemory]):
    __doc__ = AsyncSharedMemory.__doc__

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox(self._core.mailbox)
