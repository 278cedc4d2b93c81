"""The blocks that every scope has, private or shared."""

from datetime import timedelta
from functools import cached_property, lru_cache, partial

from hived_memory.drone.artifacts import Artifacts, AsyncArtifacts
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import RunContext
from hived_memory.drone.journal import AsyncSharedJournal, SharedJournal
from hived_memory.drone.knowledge import AsyncKnowledge, Knowledge
from hived_memory.drone.kv import KV, AsyncKV
from hived_memory.drone.lease import AsyncLease, Lease
from hived_memory.drone.log import AsyncLog, Log
from hived_memory.drone.mailbox import AsyncMailbox, Mailbox
from hived_memory.drone.opened import OpenJournals
from hived_memory.journal.site import listing

_Seconds = float | timedelta
_LOGS_KEPT = 64  # Each keeps what it has learned of its ids.


class AsyncBlocks:
    def __init__(self, context: RunContext, journals: OpenJournals) -> None:
        self._context = context
        self._journals = journals
        self._logs = lru_cache(_LOGS_KEPT)(partial(AsyncLog, context))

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
        return self._logs(self._context.scope.log_session(name))

    def lease(self, name: str, *, ttl: _Seconds = 30, wait: _Seconds = 0) -> AsyncLease:
        with self._context.connection.about(name):
            return AsyncLease(
                self._context, self._context.scope.lease_key(name), ttl=ttl, wait=wait
            )

    async def journal_names(self, prefix: str = "") -> list[str]:
        """The names of the scope's journals that start with `prefix`, in order."""
        self._context.namespace("kv")
        listed = await listing(self._journals.attempt.own.kv, self._context.scope, prefix)
        return [each.name for each in listed if each.is_in_use]


class Blocks[Core: AsyncBlocks](Blocking[Core]):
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

    journal_names = blocking(AsyncBlocks.journal_names)


class AsyncSharedMemory(AsyncBlocks):
    """A scope that the grant shares with other Runs."""

    @cached_property
    def mailbox(self) -> AsyncMailbox:
        return AsyncMailbox(self._context)

    def journal(self, name: str) -> AsyncSharedJournal:
        """The scope's journal of this name. Between Runs, the later `resume()` wins."""
        return AsyncSharedJournal(self._journals.named(self._context, name))


class SharedMemory(Blocks[AsyncSharedMemory]):
    __doc__ = AsyncSharedMemory.__doc__

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox(self._core.mailbox)

    def journal(self, name: str) -> SharedJournal:
        """The scope's journal of this name. Between Runs, the later `resume()` wins."""
        return SharedJournal(self._core.journal(name))
