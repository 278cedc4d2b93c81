"""An operator's view of one scope's blocks, through the classes that a Drone uses."""

from hived_memory import mapping
from hived_memory.clients.runtime import run_blocking
from hived_memory.drone.artifacts import Artifacts, AsyncArtifacts
from hived_memory.drone.context import Context
from hived_memory.drone.kv import KV, AsyncKV
from hived_memory.drone.log import AsyncLog, Log
from hived_memory.drone.mailbox import inbox_of
from hived_memory.errors import PermissionDeniedError
from hived_memory.keeper import sessions
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope
from hived_memory.types import Entry


class StoredMemory:
    """What a Run or a shared scope holds beside its journals. It can only read."""

    def __init__(self, operation: Operation, scope: Scope) -> None:
        self._operation = operation
        self._context = _ReadOnly(
            operation.connection, scope, operation.namespaces, is_guarded=operation.is_guarded
        )
        self.kv = KV(AsyncKV(self._context))
        self.artifacts = Artifacts(AsyncArtifacts(self._context))

    def log(self, name: str) -> Log:
        """By its name, or by the hash that `log_names` gives for a long one."""
        session = self._context.scope.log_prefix + mapping.respell(name, "a log name")
        return Log(AsyncLog(self._context, session))

    def log_names(self) -> list[str]:
        return self._names(self._context.scope.log_prefix)

    def mail(self, to: str, *, after: int = 0) -> list[Entry]:
        """The messages for the Run with this uid."""
        return run_blocking(inbox_of(self._context, to).read(after=after))

    def recipients(self) -> list[str]:
        """The uids of the Runs that have mail here."""
        return self._names(self._context.scope.mailbox_prefix)

    def _names(self, prefix: str) -> list[str]:
        logs = run_blocking(sessions.logs(self._operation, self._context.scope))
        spelled = [each.removeprefix(prefix) for each in logs if each.startswith(prefix)]
        return sorted(map(mapping.unspell, spelled))


class _ReadOnly(Context):
    def check_writable(self) -> None:
        raise PermissionDeniedError("an operator can only read here; write with a Run's grant")
