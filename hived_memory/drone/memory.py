"""A Drone's handle on its Run's memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self, TypedDict, TypeForm, Unpack

from hived_memory import mapping, telemetry
from hived_memory.clients.connection import DEFAULT_RETRY_FOR, DEFAULT_TIMEOUT, Connection
from hived_memory.clients.endpoint import TLS
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Runtime, Threads
from hived_memory.codec.classes import Classes
from hived_memory.drone.blocking import blocking
from hived_memory.drone.context import RunContext
from hived_memory.drone.credentials import Renew, RunCredentials, Token
from hived_memory.drone.journal import AsyncCalls, AsyncJournal, Calls, Journal
from hived_memory.drone.mailbox import AsyncInbox, Inbox
from hived_memory.drone.opened import OpenJournals
from hived_memory.drone.scopes import AsyncBlocks, AsyncSharedMemory, Blocks, SharedMemory
from hived_memory.errors import InvalidInputError, PermissionDeniedError, UsageError
from hived_memory.grant import Grant, read_bootstrap
from hived_memory.journal.attempt import Attempt
from hived_memory.journal.site import Site
from hived_memory.mapping import Scope
from hived_memory.types import Run
lazy from hived_memory.clients.tasks import Tasks

_CLOSING_PATIENCE = 2.0


class Options(TypedDict, total=False):
    """The keywords of a handle."""

    types: Iterable[TypeForm[Any]]
    """The classes that stored objects may be rebuilt from."""
    renew: Renew | None
    """Returns a fresh token or Grant. Called before the token expires, and if it is refused."""
    checkpoint_ref: str
    """The last checkpoint that hiveD knows of. `resume()` refuses memory that holds less."""
    tls: TLS | None
    """By default, from HIVED_MEMORY_TLS_CA_FILE, _CERT_FILE and _KEY_FILE."""
    timeout: float
    """Seconds for one attempt at a call; 10."""
    retry_for: float
    """Seconds for which a failing call is tried again, where that is safe; 15."""


class _Handle(ABC):
    """How either kind of handle is opened."""

    @abstractmethod
    def __init__(self, grant: Grant, **options: Unpack[Options]) -> None: ...

    @classmethod
    def from_bootstrap(
        cls, response: Mapping[str, Any] | str | bytes, **options: Unpack[Options]
    ) -> Self:
        """A handle for hiveD's BootstrapResponse, as protojson text or parsed."""
        grant, checkpoint_ref = read_bootstrap(response)
        options.setdefault("checkpoint_ref", checkpoint_ref)
        return cls(grant, **options)


class AsyncRunMemory(AsyncBlocks, AsyncCalls, _Handle):
    """One attempt's memory, for asyncio. It belongs to the event loop that first uses it."""

    @staticmethod
    def _runtime() -> Runtime:
        return Tasks()

    def __init__(self, grant: Grant, **options: Unpack[Options]) -> None:
        if not isinstance(grant, Grant):
            raise InvalidInputError("expected a Grant: Grant(endpoint, token) makes one")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        runtime = self._runtime()
        self._credentials = RunCredentials(grant, options.get("renew"), runtime)
        self._connection = Connection(
            grant.endpoint,
            self._credentials,
            runtime,
            tls=options.get("tls"),
            timeout=options.get("timeout", DEFAULT_TIMEOUT),
            retry_for=options.get("retry_for", DEFAULT_RETRY_FOR),
            attributes=telemetry.run_attributes(grant.run),
        )
        scope = Scope.of_run(grant.run.uid)
        # Neither touches a block until it is used, so a grant may leave kv or episodic out.
        kv = KVClient(self._connection, grant.claims.blocks.get("kv", ""))
        episodic = EpisodicClient(self._connection, grant.claims.blocks.get("episodic", ""))
        is_guarded = grant.claims.iss == mapping.ISSUERS["run"]
        own = Site(kv, episodic, scope, is_guarded=is_guarded)
        attempt = Attempt(grant.run, own, options.get("checkpoint_ref", ""))
        context = RunContext(self._credentials, scope, attempt)
        journals = OpenJournals(attempt, Classes(options.get("types", ())))
        AsyncBlocks.__init__(self, context, journals)
        AsyncCalls.__init__(self, journals.own(context))
        self._shared: dict[Scope, AsyncSharedMemory] = {}

    @property
    def run(self) -> Run:
        return self._credentials.grant.run

    @property
    def step(self) -> int | None:
        """The last step of the Run's own journal, once this handle has resumed it."""
        return self._journal.writer.step

    @cached_property
    def mailbox(self) -> AsyncInbox:
        return AsyncInbox(self._context)

    def journal(self, name: str) -> AsyncJournal:
        """Another journal of the Run, with its own steps, transcript and calls."""
        return AsyncJournal(self._journals.named(self._context, name))

    def shared(self, scope: str) -> AsyncSharedMemory:
        """The scope `session`, `agent` or `colony/<name>`, which the grant must declare."""
        shared, claims = Scope.shared(scope, self.run), self._credentials.grant.claims
        if shared.prefix not in claims.key_prefixes | claims.read_prefixes:
            raise PermissionDeniedError(
                f"the grant does not share {scope!r}; the Keeper declares it with "
                f"grant(run, shared={{{scope!r}: 'read'}}), or 'write'"
            )
        if shared not in self._shared:
            context = RunContext(self._credentials, shared, self._journals.attempt)
            self._shared[shared] = AsyncSharedMemory(context, self._journals)
        return self._shared[shared]

    def refresh(self, token: Token) -> None:
        """Use this token from now on. An empty one, as most heartbeats carry, changes nothing."""
        self._credentials.refresh(token)

    async def flush(self) -> None:
        """Wait until other mindD clients can see every event. Commits are durable without it."""
        self._connection.check()
        self._journals.attempt.check_not_replaced()
        await self._journals.flush()

    async def close(self) -> None:
        """Flush if the server is answering, and hang up. The Run stays open for other attempts."""
        connection = self._connection
        try:
            connection.check()
        except UsageError:  # Closed already, or its connection is another process's or loop's.
            return
        if not connection.runtime.can_clean_up:  # The next attempt ships what is left.
            return
        longest_call, connection.timeout = (
            connection.timeout,
            min(connection.timeout, _CLOSING_PATIENCE),
        )
        connection.retry_for = min(connection.retry_for, _CLOSING_PATIENCE / 2)
        try:
            await connection.runtime.settle(longest_call)
            await self._journals.close(_CLOSING_PATIENCE)
        finally:
            await connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncRunMemory of {self.run}>"


class _OnThreads(AsyncRunMemory):
    _runtime = staticmethod(Threads)


class RunMemory(Blocks[AsyncRunMemory], Calls[AsyncRunMemory], _Handle):
    """One attempt's memory. It is safe to use from several threads."""

    def __init__(self, grant: Grant, **options: Unpack[Options]) -> None:
        super().__init__(_OnThreads(grant, **options))

    @property
    def run(self) -> Run:
        return self._core.run

    @property
    def step(self) -> int | None:
        """The last step of the Run's own journal, once this handle has resumed it."""
        return self._core.step

    @cached_property
    def mailbox(self) -> Inbox:
        return Inbox(self._core.mailbox)

    def journal(self, name: str) -> Journal:
        """Another journal of the Run, with its own steps, transcript and calls."""
        return Journal(self._core.journal(name))

    def shared(self, scope: str) -> SharedMemory:
        """The scope `session`, `agent` or `colony/<name>`, which the grant must declare."""
        return SharedMemory(self._core.shared(scope))

    flush = blocking(AsyncRunMemory.flush)
    close = blocking(AsyncRunMemory.close)

    def refresh(self, token: Token) -> None:
        """Use this token from now on. An empty one, as most heartbeats carry, changes nothing."""
        self._core.refresh(token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<RunMemory of {self.run}>"
