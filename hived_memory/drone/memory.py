"""A Drone's handle on its Run's memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack, overload

from hived_memory import telemetry
from hived_memory.clients.connection import DEFAULT_RETRY_FOR, DEFAULT_TIMEOUT, Connection
from hived_memory.clients.endpoint import TLS
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Runtime, Tasks, Threads, run_blocking
from hived_memory.codec import state as state_codec
from hived_memory.codec.classes import Classes
from hived_memory.drone.blocking import blocking
from hived_memory.drone.context import Context
from hived_memory.drone.credentials import Renew, RunCredentials, Token
from hived_memory.drone.journal import AsyncCheckpoints, AsyncTranscript, Checkpoints, Transcript
from hived_memory.drone.scopes import AsyncBlocks, AsyncSharedMemory, Blocks, SharedMemory
from hived_memory.errors import InvalidInputError, PermissionDeniedError, UsageError
from hived_memory.grant import Grant, read_bootstrap
from hived_memory.journal import events as event_codec
from hived_memory.journal.reader import Reader
from hived_memory.journal.writer import Writer
from hived_memory.mapping import Scope
from hived_memory.types import Entry, Event, Run

T = TypeVar("T")

_CLOSING_PATIENCE = 2.0


class Options(TypedDict, total=False):
    """The keywords of a handle."""

    types: Iterable[type[Any]]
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


@dataclass(frozen=True)
class Resumed(Generic[T]):
    """Where the Run had got to."""

    state: T = field(repr=False)
    """The last committed state; None before the first."""
    step: int
    ref: str
    """Empty before the first commit."""
    events: list[Entry] = field(repr=False)
    """What was appended to the transcript after that state."""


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


class AsyncRunMemory(AsyncBlocks, _Handle):
    """One attempt's memory, for asyncio. It belongs to the event loop that first uses it."""

    _runtime: ClassVar[type[Runtime]] = Tasks

    def __init__(self, grant: Grant, **options: Unpack[Options]) -> None:
        if not isinstance(grant, Grant):
            raise InvalidInputError("expected a Grant: Grant(endpoint, token) makes one")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        runtime = self._runtime()
        self._classes = Classes(options.get("types", ()))
        self._credentials = RunCredentials(grant, options.get("renew"), runtime)
        self._attributes = telemetry.run_attributes(grant.run)
        self._connection = Connection(
            grant.endpoint,
            self._credentials,
            runtime,
            tls=options.get("tls"),
            timeout=options.get("timeout", DEFAULT_TIMEOUT),
            retry_for=options.get("retry_for", DEFAULT_RETRY_FOR),
            attributes=self._attributes,
        )
        # Neither touches a block until it is used, so a grant may leave kv or episodic out.
        kv = KVClient(self._connection, grant.claims.blocks.get("kv", ""))
        episodic = EpisodicClient(self._connection, grant.claims.blocks.get("episodic", ""))
        scope = Scope.of_run(grant.run.uid)
        self._writer = Writer(kv, episodic, grant.run, options.get("checkpoint_ref", ""))
        self._reader = Reader(kv, episodic, scope)
        super().__init__(self._context_of(scope))

    @property
    def run(self) -> Run:
        return self._credentials.grant.run

    @cached_property
    def transcript(self) -> AsyncTranscript:
        self._require_journal_blocks()
        return AsyncTranscript(self._context, self._reader, self._writer)

    @cached_property
    def checkpoints(self) -> AsyncCheckpoints:
        self._require_journal_blocks()
        return AsyncCheckpoints(self._reader, self._classes)

    def shared(self, scope: str) -> AsyncSharedMemory:
        """The scope `session`, `agent` or `colony/<name>`, which the grant must declare."""
        shared, claims = Scope.shared(scope, self.run), self._credentials.grant.claims
        if shared.prefix not in claims.key_prefixes | claims.read_prefixes:
            raise PermissionDeniedError(
                f"the grant does not share {scope!r}; the Keeper declares it with "
                f"grant(run, shared={{{scope!r}: 'read'}}), or 'write'"
            )
        return AsyncSharedMemory(self._context_of(shared))

    @overload
    async def resume(self) -> Resumed[Any]: ...
    @overload
    async def resume(self, kind: type[T]) -> Resumed[T | None]: ...
    async def resume(self, kind: type[Any] | None = None) -> Resumed[Any]:
        """Take the Run over and return its last committed state, as a `kind` if one is given.

        From here on, every earlier attempt is refused.
        """
        self._require_journal_blocks()
        self._context.check_granted_writing()
        state_codec.check_kind(kind)
        if kind is not None:
            self._classes = self._classes.including(kind)
        with telemetry.span("hived_memory.resume", self._attributes) as span:
            found, encoded, events = await self._writer.resume()
            step = found.head.step
            self._note_step(span, step)
            state = state_codec.decode(encoded, self._classes, kind) if step else None
            return Resumed(state, step, found.ref(step) if step else "", events)

    async def commit(
        self, state: object, events: Iterable[Event] = (), *, step: int | None = None
    ) -> str:
        """Store the state and the events, both or neither, as the next step. Returns its ref.

        If this raises anything but InvalidInputError, or is cancelled, the commit may have landed:
        call `resume()` to find out before writing again.
        """
        self._context.check_writable()
        with telemetry.span("hived_memory.commit", self._attributes) as span:
            encoded = state_codec.encode(state, self._classes)
            listed = [events] if isinstance(events, Event) else events or ()
            found = await self._writer.commit(encoded, [*map(event_codec.encode, listed)], step)
            self._note_step(span, found.head.step)
            return found.ref(found.head.step)

    def refresh(self, token: Token) -> None:
        """Use this token from now on. An empty one, as most heartbeats carry, changes nothing."""
        self._credentials.refresh(token)

    async def flush(self) -> None:
        """Wait until other mindD clients can see every event. Commits are durable without it."""
        self._connection.check()
        await self._writer.flush()

    async def close(self) -> None:
        """Flush if the server is answering, and hang up. The Run stays open for other attempts."""
        connection = self._connection
        try:
            connection.check()
        except UsageError:  # Closed already, or its connection is another process's or loop's.
            return
        connection.timeout = min(connection.timeout, _CLOSING_PATIENCE)
        connection.retry_for = min(connection.retry_for, _CLOSING_PATIENCE / 2)
        try:
            await self._writer.close(_CLOSING_PATIENCE)
        finally:
            await connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncRunMemory of {self.run}>"

    def _note_step(self, span: telemetry.Attributed, step: int) -> None:
        span.set_attribute(telemetry.STEP, step)
        self._connection.span_attributes[telemetry.STEP] = step

    def _context_of(self, scope: Scope) -> Context:
        return Context(self._connection, self._credentials, scope, self._writer.check_not_replaced)

    def _require_journal_blocks(self) -> None:
        self._context.namespace("kv")
        self._context.namespace("episodic")


class _OnThreads(AsyncRunMemory):
    _runtime = Threads


class RunMemory(Blocks[AsyncRunMemory], _Handle):
    """One attempt's memory. It is safe to use from several threads."""

    def __init__(self, grant: Grant, **options: Unpack[Options]) -> None:
        super().__init__(_OnThreads(grant, **options))

    @property
    def run(self) -> Run:
        return self._core.run

    @cached_property
    def transcript(self) -> Transcript:
        return Transcript(self._core.transcript)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self._core.checkpoints)

    def shared(self, scope: str) -> SharedMemory:
        """The scope `session`, `agent` or `colony/<name>`, which the grant must declare."""
        return SharedMemory(self._core.shared(scope))

    @overload
    def resume(self) -> Resumed[Any]: ...
    @overload
    def resume(self, kind: type[T]) -> Resumed[T | None]: ...
    def resume(self, kind: Any = None) -> Resumed[Any]:
        """Take the Run over and return its last committed state, as a `kind` if one is given.

        From here on, every earlier attempt is refused.
        """
        return run_blocking(self._core.resume(kind))

    commit = blocking(AsyncRunMemory.commit)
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
