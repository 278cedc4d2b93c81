"""What every block of one scope works with."""

from collections.abc import Mapping
from datetime import timedelta

from hived_memory import mapping
from hived_memory.clients.connection import Connection
from hived_memory.clients.kv import KVClient
from hived_memory.drone.credentials import RunCredentials
from hived_memory.errors import InvalidInputError, PermissionDeniedError, RunClosedError
from hived_memory.journal.attempt import Attempt
from hived_memory.types import Author

_LONGEST_DURATION = 100 * 365 * 86_400
_WRITES = frozenset(op for ops in mapping.WRITE_OPS.values() for op in ops)


class Context:
    """An operator has only this. What is written through it has no author."""

    def __init__(
        self,
        connection: Connection,
        scope: mapping.Scope,
        namespaces: Mapping[str, str],
        *,
        is_guarded: bool,
    ) -> None:
        self.connection = connection
        self.scope = scope
        self.is_guarded = is_guarded
        self.author: Author | None = None
        self.stamps: Mapping[str, str] = {mapping.SCOPE_STAMP: scope.mark}
        self._namespaces = namespaces
        self._noted: set[str] = set()

    def namespace(self, block: str) -> str:
        if block not in self._namespaces:
            raise PermissionDeniedError(
                f"the grant leaves out the {block} block; add it to the Agent's spec.memory.blocks"
            )
        return self._namespaces[block]

    def check_writable(self) -> None:
        self.connection.check()

    def check_appendable(self) -> None:
        self.check_writable()

    async def before_append(self, session: str) -> None:
        """Note a Run's log or mailbox where a purge will find it. A guard does that itself."""
        if self.is_guarded or session in self._noted:
            return
        if self.scope.is_private and "kv" in self._namespaces:
            kv = KVClient(self.connection, self._namespaces["kv"])
            key = self.scope.session_note(session, by_guard=False)
            await kv.put(key, session.encode(), self.stamps)
            self._noted.add(session)


class RunContext(Context):
    def __init__(self, credentials: RunCredentials, scope: mapping.Scope, attempt: Attempt) -> None:
        own, self.run = attempt.own, attempt.run
        blocks = credentials.grant.claims.blocks
        super().__init__(own.kv.connection, scope, blocks, is_guarded=own.is_guarded)
        self.author = author = Author(self.run.agent, self.run.uid)
        self.stamps = mapping.stamps(author, scope)
        self._credentials = credentials
        self._attempt = attempt

    def check_writable(self) -> None:
        self.check_granted_writing()
        self._attempt.check_not_replaced()

    def check_appendable(self) -> None:
        """A Run's own logs take events from a replaced attempt too, until the Run is closed."""
        self.check_granted_writing()
        if not self.scope.is_private or isinstance(self._attempt.refusal, RunClosedError):
            self._attempt.check_not_replaced()

    def check_granted_writing(self) -> None:
        """Checked here too, because mindD without the guard would let the write through."""
        self.connection.check()
        claims = self._credentials.grant.claims
        if self.scope.prefix not in claims.key_prefixes or claims.ops.isdisjoint(_WRITES):
            raise PermissionDeniedError(
                f"the grant for {self.scope.mark!r} is read-only; have the Keeper grant 'write'"
            )


def seconds(duration: float | timedelta, what: str, *, least: float = 0.001) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not least <= value <= _LONGEST_DURATION:
        raise InvalidInputError(
            f"{what} must be a timedelta or seconds, from {least:g} to 100 years, not {value!r:.40}"
        )
    return value
