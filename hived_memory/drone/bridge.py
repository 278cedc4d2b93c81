"""For integrations, which take either kind of handle and serve either kind of caller."""

from typing import Any, NamedTuple, overload

from hived_memory.clients.runtime import Runtime
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.drone.opened import OpenJournal
from hived_memory.drone.scopes import AsyncSharedMemory, SharedMemory
from hived_memory.errors import InvalidInputError


class Bridge[Core](NamedTuple):
    core: Core
    """Its coroutines run only through the runtime's `block_on` or `wait_for`."""
    runtime: Runtime


@overload
def bridge_to(memory: RunMemory | AsyncRunMemory) -> Bridge[AsyncRunMemory]: ...
@overload
def bridge_to(memory: SharedMemory | AsyncSharedMemory) -> Bridge[AsyncSharedMemory]: ...
def bridge_to(memory: object) -> Bridge[Any]:
    core = memory._core if isinstance(memory, RunMemory | SharedMemory) else memory
    if not isinstance(core, AsyncRunMemory | AsyncSharedMemory):
        raise InvalidInputError("expected a RunMemory, an AsyncRunMemory, or a shared() of either")
    return Bridge(core, core._context.connection.runtime)


def open_journal(core: AsyncRunMemory | AsyncSharedMemory, name: str = "") -> OpenJournal:
    """What lies behind `core.journal(name)`; without a name, behind the Run's own journal."""
    journals, context = core._journals, core._context
    return journals.named(context, name) if name else journals.own(context)
