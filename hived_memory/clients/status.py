"""The one place where a server's status becomes one of our errors."""

import re

from hived_memory import errors, rpcs

_WRAPPED = re.compile(r"rpc error: code = (\w+) desc = (.*)", re.DOTALL)
_TOO_LARGE = re.compile(r"larger than max|exceeds cap")
_BAD_INPUT = re.compile(r"artifact: id |SQLSTATE (22|23502|54000)|metadata headers exceed")
_EMBEDDER_STATUS = re.compile(r"embed(?: query)?: .*?\b(?:status|HTTP)\D{0,8}(\d{3})\b")
_TOO_MUCH_TEXT = re.compile(r"tokens|context length|batch size|too (large|long)", re.IGNORECASE)
_MAX_MESSAGE = 500

AWS_KEY = (
    "with tenant_isolation mindD puts the byte 0x1F in each object key, which AWS's own S3 cannot "
    "take; keep artifacts on MinIO or on the fs driver"
)
NO_BUCKET = "the bucket does not exist, and mindD never creates it; create it"
NO_EXTENSION = (
    "Postgres lacks an extension that mindD needs; as a superuser, run CREATE EXTENSION for "
    "vector and pgcrypto, then restart mindD"
)
_SET_UP_WRONG = {
    re.compile(r"illegal character code U\+001F"): AWS_KEY,
    re.compile(r"NoSuchBucket|bucket (\S+ )?does not exist"): NO_BUCKET,
    re.compile(
        r'extension "?(vector|pgcrypto)|("vector"|gen_random_uuid\(\)) does not exist'
    ): NO_EXTENSION,
    re.compile(r"^embed.*\bdim \d+"): "set embedder.dimensions to what the model returns",
}
"""Faults that mindD reports as INTERNAL, like an outage, and that no retry mends."""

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
    elif status == "INTERNAL" and (refusal := _EMBEDDER_STATUS.match(message)):
        kind, message = _embedder_refusal(int(refusal[1]), message)
    elif status == "INTERNAL" and _BAD_INPUT.search(message):
        kind = errors.InvalidInputError
    elif status == "INTERNAL" and (
        causes := [cause for sign, cause in _SET_UP_WRONG.items() if sign.search(message)]
    ):
        kind, advice = errors.ConfigError, f": {causes[0]}"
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


def _embedder_refusal(code: int, message: str) -> tuple[type[errors.HivedMemoryError], str]:
    if code in (401, 403):  # The rest of the message can quote the key.
        return errors.ConfigError, (
            f"mindD's embedder refuses its API key (HTTP {code}); correct the key that "
            "embedder.options.api_key_env names, and restart mindD"
        )
    if code in (402, 404, 405) or "insufficient_quota" in message:
        return errors.ConfigError, f"check the embedder's model, address and account: {message}"
    if code in (408, 409, 425, 429) or not 400 <= code < 500:
        return errors.RateLimitedError if code == 429 else errors.UnavailableError, message
    if code == 413 or _TOO_MUCH_TEXT.search(message):
        return errors.LimitError, f"the text is too long for mindD's embedder; split it: {message}"
    return errors.InvalidInputError, f"mindD's embedder refuses the text: {message}"


def may_be_cap(error: errors.RateLimitedError) -> bool:
    """A policy rule with a `reason` of its own does not say whether it is a cap or a rate limit."""
    return str(error).startswith("policy: ") and "rate limited by" not in str(error)


def is_past_fair_share(error: BaseException) -> bool:
    """Whether the guard turned the call away only because its Run has so many others open."""
    return isinstance(error, errors.RateLimitedError) and str(error).startswith("too many ")


def is_from_fence(error: errors.HivedMemoryError) -> bool:
    """Whether the attempt is over: the fence only rises, so it will never write again."""
    refusals = rpcs.REPLACED, rpcs.CLOSED, rpcs.REVOKED
    return error.status == "PERMISSION_DENIED" and str(error).startswith(refusals)


def is_from_bare_mindd(error: errors.TokenError) -> bool:
    """Whether mindD itself refused the token. The guard words its refusals differently."""
    return str(error).startswith("invalid token: auth:")
