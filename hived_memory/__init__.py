"""Durable, fenced and isolated memory for hiveD Runs, on mindD.

Names are imported when first used, which keeps the Keeper's dependencies out of a Drone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hived_memory.errors import (
    CallInDoubtError,
    CommitInDoubtError,
    ConfigError,
    ConflictError,
    DataLossError,
    HivedMemoryError,
    InvalidInputError,
    IsolationError,
    LeaseHeldError,
    LeaseLostError,
    LimitError,
    NotFoundError,
    PermanentError,
    PermissionDeniedError,
    RateLimitedError,
    RetryableError,
    RunClosedError,
    StaleAttemptError,
    TokenError,
    UnavailableError,
    UsageError,
)

if TYPE_CHECKING:
    from hived_memory.clients.endpoint import TLS
    from hived_memory.drone.knowledge import Document
    from hived_memory.drone.memory import AsyncRunMemory, Resumed, RunMemory
    from hived_memory.embedded import local
    from hived_memory.grant import Grant
    from hived_memory.keeper.issuer import Issuer
    from hived_memory.keeper.operator import Operator
    from hived_memory.types import Author, Entry, Event, Run

_LAZY = {
    "AsyncRunMemory": "drone.memory",
    "Author": "types",
    "Document": "drone.knowledge",
    "Entry": "types",
    "Event": "types",
    "Grant": "grant",
    "Issuer": "keeper.issuer",
    "Operator": "keeper.operator",
    "Resumed": "drone.memory",
    "Run": "types",
    "RunMemory": "drone.memory",
    "TLS": "clients.endpoint",
    "local": "embedded",
}

__all__ = [
    "TLS",
    "AsyncRunMemory",
    "Author",
    "CallInDoubtError",
    "CommitInDoubtError",
    "ConfigError",
    "ConflictError",
    "DataLossError",
    "Document",
    "Entry",
    "Event",
    "Grant",
    "HivedMemoryError",
    "InvalidInputError",
    "IsolationError",
    "Issuer",
    "LeaseHeldError",
    "LeaseLostError",
    "LimitError",
    "NotFoundError",
    "Operator",
    "PermanentError",
    "PermissionDeniedError",
    "RateLimitedError",
    "Resumed",
    "RetryableError",
    "Run",
    "RunClosedError",
    "RunMemory",
    "StaleAttemptError",
    "TokenError",
    "UnavailableError",
    "UsageError",
    "local",
]

if not TYPE_CHECKING:  # Or type checkers would accept any name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
