"""Every error that hived-memory raises. The branch tells the caller what to do.

HivedMemoryError
├── RetryableError           try again later
│   ├── UnavailableError
│   │   └── CommitInDoubtError
│   ├── RateLimitedError
│   ├── ConflictError
│   └── LeaseHeldError
├── TokenError               get a fresh token, then try again
└── PermanentError           give up: the same call will fail the same way
    ├── InvalidInputError
    │   └── LimitError
    ├── UsageError
    ├── ConfigError
    │   └── IsolationError
    ├── PermissionDeniedError
    ├── NotFoundError
    ├── DataLossError
    ├── LeaseLostError
    ├── CallInDoubtError
    └── StaleAttemptError
        └── RunClosedError
"""

from typing import Self, TypedDict, Unpack


class Subject(TypedDict, total=False):
    """What an error is about."""

    run: str | None
    attempt: int | None
    step: int | None
    key: str | None
    path: str | None


class HivedMemoryError(Exception):
    """The root of the tree. No message holds a token, a key or a payload."""

    run: str | None = None
    """The Run's uid."""
    attempt: int | None = None
    step: int | None = None
    """The journal's last committed step, as far as the handle knew."""
    key: str | None = None
    """The kv key, the call's key, or the name of the artifact, lease or log."""
    path: str | None = None
    """The place in a value, such as `state['tools'][2]`, or a file's path."""

    def __init__(
        self, message: str, *, status: str | None = None, **subject: Unpack[Subject]
    ) -> None:
        super().__init__(message)
        self.status = status
        """The name of the gRPC status behind this error, if a server gave one."""
        self.about(**subject)

    def about(self, **subject: Unpack[Subject]) -> Self:
        """This error, with those of the attributes set that it does not have yet."""
        for name, value in subject.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        return self


class RetryableError(HivedMemoryError):
    """The same call may succeed later."""


class UnavailableError(RetryableError):
    """The server or its storage did not answer. A write may have landed all the same."""


class CommitInDoubtError(UnavailableError):
    """Nobody knows whether a journal's write landed. `resume()` finds out."""


class RateLimitedError(RetryableError):
    """The server's policy turned the call away for now."""


class ConflictError(RetryableError):
    """Another writer got in between. Read, or resume, before trying again."""


class LeaseHeldError(RetryableError):
    """Somebody else holds the lease."""


class TokenError(HivedMemoryError):
    """The token has expired, is damaged, or was signed by a key that the server does not trust."""


class PermanentError(HivedMemoryError):
    """Repeating the call will not help."""


class InvalidInputError(PermanentError, ValueError):
    """An argument cannot be used or stored."""


class LimitError(InvalidInputError):
    """Something is larger or deeper than a stated limit."""


class UsageError(PermanentError):
    """The call is not allowed in this state, such as a commit before `resume()`."""


class ConfigError(PermanentError):
    """A setting, a key, an endpoint or the server's own set-up is wrong."""


class IsolationError(ConfigError):
    """The endpoint does not keep Colonies or Runs apart as the grant requires."""


class PermissionDeniedError(PermanentError):
    """The grant or the server's policy does not allow the call."""


class NotFoundError(PermanentError, LookupError):
    """There is no such artifact, checkpoint or Run."""


class DataLossError(PermanentError):
    """What is stored is damaged, incomplete, or older than hiveD knows it to be."""


class LeaseLostError(PermanentError):
    """The lease ran out while it was in use, so somebody else may have held it."""


class CallInDoubtError(PermanentError):
    """A call started, and nobody knows how it ended. `call` with the same key settles it."""


class StaleAttemptError(PermanentError):
    """Another attempt has taken the Run over. This Cell should exit."""


class RunClosedError(StaleAttemptError):
    """An operator has closed the Run, and no attempt can resume it."""
