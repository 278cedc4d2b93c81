"""Durable, fenced and isolated memory for hiveD Runs, on mindD.

Each name is imported when it is first used, which keeps the Keeper's dependencies out of a Drone.
"""

lazy from hived_memory.clients.endpoint import TLS
lazy from hived_memory.drone.artifacts import ArtifactInfo, Artifacts, AsyncArtifacts
lazy from hived_memory.drone.history import (
    AsyncCheckpoints,
    AsyncTranscript,
    Checkpoints,
    Transcript,
)
lazy from hived_memory.drone.journal import (
    AsyncJournal,
    AsyncSharedJournal,
    Journal,
    Resumed,
    SharedJournal,
)
lazy from hived_memory.drone.knowledge import AsyncKnowledge, Document, Hit, Knowledge
lazy from hived_memory.drone.kv import KV, AsyncKV, Item
lazy from hived_memory.drone.lease import AsyncLease, Lease
lazy from hived_memory.drone.log import AsyncLog, Log
lazy from hived_memory.drone.mailbox import AsyncInbox, AsyncMailbox, Inbox, Mailbox
lazy from hived_memory.drone.memory import AsyncRunMemory, RunMemory
lazy from hived_memory.drone.scopes import AsyncSharedMemory, SharedMemory
lazy from hived_memory.drone.transfer import AsyncArtifactReader
lazy from hived_memory.embedded import local
lazy from hived_memory.errors import (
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
lazy from hived_memory.grant import Grant, RunClaims
lazy from hived_memory.journal.reader import Checkpoint, CheckpointInfo
lazy from hived_memory.keeper.difference import Change
lazy from hived_memory.keeper.inventory import Attempt, JournalInfo, RunDetails, RunInfo, Usage
lazy from hived_memory.keeper.issuer import Issuer
lazy from hived_memory.keeper.moving import Exported
lazy from hived_memory.keeper.operator import Operator
lazy from hived_memory.keeper.purge import Purged
lazy from hived_memory.keeper.retention import Hold, Retained
lazy from hived_memory.keeper.stored import StoredMemory
lazy from hived_memory.types import Access, Author, Entry, Event, Isolation, Outcome, Run, Status

__all__ = [
    "KV",
    "TLS",
    "Access",
    "ArtifactInfo",
    "Artifacts",
    "AsyncArtifactReader",
    "AsyncArtifacts",
    "AsyncCheckpoints",
    "AsyncInbox",
    "AsyncJournal",
    "AsyncKV",
    "AsyncKnowledge",
    "AsyncLease",
    "AsyncLog",
    "AsyncMailbox",
    "AsyncRunMemory",
    "AsyncSharedJournal",
    "AsyncSharedMemory",
    "AsyncTranscript",
    "Attempt",
    "Author",
    "CallInDoubtError",
    "Change",
    "Checkpoint",
    "CheckpointInfo",
    "Checkpoints",
    "CommitInDoubtError",
    "ConfigError",
    "ConflictError",
    "DataLossError",
    "Document",
    "Entry",
    "Event",
    "Exported",
    "Grant",
    "Hit",
    "HivedMemoryError",
    "Hold",
    "Inbox",
    "InvalidInputError",
    "Isolation",
    "IsolationError",
    "Issuer",
    "Item",
    "Journal",
    "JournalInfo",
    "Knowledge",
    "Lease",
    "LeaseHeldError",
    "LeaseLostError",
    "LimitError",
    "Log",
    "Mailbox",
    "NotFoundError",
    "Operator",
    "Outcome",
    "PermanentError",
    "PermissionDeniedError",
    "Purged",
    "RateLimitedError",
    "Resumed",
    "Retained",
    "RetryableError",
    "Run",
    "RunClaims",
    "RunClosedError",
    "RunDetails",
    "RunInfo",
    "RunMemory",
    "SharedJournal",
    "SharedMemory",
    "StaleAttemptError",
    "Status",
    "StoredMemory",
    "TokenError",
    "Transcript",
    "UnavailableError",
    "Usage",
    "UsageError",
    "local",
]
