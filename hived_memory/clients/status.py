"""The one place where a server's status becomes one of our errors."""

import re

from hived_memory import errors, rpcs

_WRAPPED = re.compile(r"rpc error: code = (\w+) desc = (.*)", re.DOTALL)
_TOO_LARGE = re.compile(r"larger than max|exceeds cap")
_BAD_INPUT = re.compile(r"artifact: id |SQLSTATE (22|23502|54000)")
_MAX_MESSAGE = 500

_KINDS: dict[str, type[errors.HivedMemoryError]] = {
    "INVALID_ARGUMENT": errors.InvalidInputError,
    "OUT_OF_RANGE": errors.InvalidInputError,
    "UNAUTHENTICATED": errors.TokenError,
    "PERMISSION_DENIED": errors.PermissionDeniedError,
    "NOT_FOUND": errors.NotFoundError,
    "ALREADY_EXISTS": errors.ConflictError,
    "FAILED_PRECONDITION": errors.ConflictError,
    "RESOURCE_EXHAUSTED": errors.RateLimitedError,
    "UNIMPLEMENTED": errors.ConfigError,
    "DATA_LOSS": errors.DataLossError,
}


class NotSentError(errors.UnavailableError):
    """No connection could be made, so the request is known not to have landed."""


def translate(status: str, message: str) -> errors.HivedMemoryError:
    """The error for a status name and its message. mindD's status alone is often not enough."""
    # An upload reports a policy refusal, or a bad message, inside another status.
    if status in ("INVALID_ARGUMENT", "INTERNAL") and (inner := _WRAPPED.search(message)):
        status, message = re.sub(r"\B(?=[A-Z])", "_", inner[1]).upper(), inner[2]
    # What is left is worth a retry: mindD reports a database outage as INTERNAL.
    kind = _KINDS.get(status, errors.UnavailableError)
    advice = ""
    if status == "RESOURCE_EXHAUSTED" and _TOO_LARGE.search(message):
        kind, advice = errors.LimitError, "; ask for less at a time"
    elif status == "INTERNAL" and _BAD_INPUT.search(message):
        kind = errors.InvalidInputError
    elif status == "NOT_FOUND" and message.endswith("not configured"):
        kind = errors.ConfigError
        advice = "; declare it in mindD's config, or set the Issuer's namespaces"
    elif status == "FAILED_PRECONDITION" and message == "already held":
        kind = errors.LeaseHeldError
    elif status == "FAILED_PRECONDITION" and message == "not held by this holder":
        kind = errors.LeaseLostError
    elif status == "PERMISSION_DENIED" and message.startswith(rpcs.REPLACED):
        kind = errors.StaleAttemptError
    elif status == "PERMISSION_DENIED" and message.startswith(rpcs.CLOSED):
        kind = errors.RunClosedError
    elif status == "UNIMPLEMENTED":
        advice = "; check that the endpoint is mindD or the guard"
    printable = "".join(char if char.isprintable() else " " for char in message[:_MAX_MESSAGE])
    return kind(f"{printable or status}{advice}", status=status)


def is_from_bare_mindd(error: errors.TokenError) -> bool:
    """Whether mindD itself refused the token. The guard words its refusals differently."""
    return str(error).startswith("invalid token: auth:")
