"""Calls to one endpoint, with a token, a deadline, a span and, where it is safe, retries."""

import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, aclosing, suppress
from copy import copy
from typing import Any, Protocol

from google.protobuf.message import Message
lazy import tenacity

from hived_memory import errors, telemetry
from hived_memory.clients.dial import dial
from hived_memory.clients.endpoint import TLS, Endpoint
from hived_memory.clients.finalizing import needs_threads
from hived_memory.clients.runtime import Runtime
from hived_memory.clients.status import NotSentError, is_from_fence, is_past_fair_share, may_be_cap
from hived_memory.clients.transport import Headers, Transport
from hived_memory.rpcs import TOKEN_HEADER, Reply, Request, Rpc

DEFAULT_TIMEOUT = 10.0
DEFAULT_RETRY_FOR = 15.0
_MAX_RENEWALS = 2
_QUEUED_PATIENCE = 10  # times retry_for: unlike one that is down, that server is making progress
_CAP_TRIALS = 5
_CAPPED_FIELDS = ("limit", "top_k", "rerank_candidate_k")


class Credentials(Protocol):
    async def token(self) -> str:
        """The token for the next call."""

    async def replace(self, refused: str, error: errors.TokenError) -> None:
        """Come up with another token than the refused one, or raise."""


class Minted:
    """Credentials of somebody who holds the signing key."""

    def __init__(self, mint: Callable[[], str]) -> None:
        self._mint = mint
        self._token = mint()

    async def token(self) -> str:
        return self._token

    async def replace(self, refused: str, error: errors.TokenError) -> None:
        self._token = self._mint()


class TokenReplacedError(errors.TokenError):
    """The token was refused, but there is a new one to try."""


class _Line:
    """A transport, and the calls that are open on it."""

    def __init__(self, transport: Transport) -> None:
        self.transport = needs_threads(transport)
        self.calls: set[object] = set()


class _About:
    """Fills in the attributes of the errors that pass through it."""

    def __init__(self, attributes: Mapping[str, Any], key: object) -> None:
        self._attributes = attributes
        self._key = key

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, errors.HivedMemoryError):
            self.describe(error)

    def describe(self, error: errors.HivedMemoryError) -> errors.HivedMemoryError:
        return error.about(
            run=self._attributes.get("hived.run"),
            attempt=self._attributes.get("hived.attempt"),
            step=self._attributes.get(telemetry.STEP),
            key=self._key if isinstance(self._key, str) else None,
        )


class Connection:
    """Connects on first use. `timeout` bounds one attempt and `retry_for` all of a call's.

    A connection can go silent without breaking, and mindD hangs up on clients that ping. So after
    a call has timed out, later ones get a new connection. The old one closes with its last call.
    """

    def __init__(
        self,
        endpoint: str,
        credentials: Credentials,
        runtime: Runtime,
        *,
        tls: TLS | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
        attributes: telemetry.Attributes | None = None,
    ) -> None:
        are_numbers = isinstance(timeout, int | float) and isinstance(retry_for, int | float)
        if not (are_numbers and 0 < timeout <= 86_400 and 0 <= retry_for <= 86_400):
            raise errors.InvalidInputError(
                "timeout must be above 0 and retry_for at least 0, in seconds and up to a day"
            )
        self.endpoint = Endpoint.parse(endpoint)
        self.runtime = runtime
        self.timeout = timeout
        self.retry_for = retry_for
        self._tls = self.endpoint.tls(tls)
        self._credentials = credentials
        self.span_attributes = {**(attributes or {}), **self.endpoint.span_attributes}
        self.fenced_by: errors.HivedMemoryError | None = None
        """The fence's refusal of any call, including one in the background."""
        self._line: _Line | None = None
        self._lines: set[_Line] = set()
        """That one, and the older ones that still have calls."""
        self._opening = threading.RLock()  # A signal handler may call us from inside a call.
        self._closed = False
        self._describe = _About(self.span_attributes, None).describe

    def about(self, key: object = None) -> AbstractContextManager[None]:
        """Errors that leave this block name the Run, its attempt and step, and the key."""
        return _About(self.span_attributes, key)

    def check(self) -> None:
        try:
            self.runtime.check()
            if self._closed:
                raise errors.UsageError("this handle is closed; open a new one")
        except errors.HivedMemoryError as error:
            self._describe(error)
            raise

    async def close(self) -> None:
        with self._opening:
            self._closed, self._line = True, None
        for line in self._lines.copy():
            await self._hang_up(line)

    async def call(
        self, rpc: Rpc[Request, Reply], request: Request, *, repeatable: bool = True
    ) -> Reply:
        return await self.retrying(lambda: self.call_once(rpc, request), repeatable=repeatable)

    async def collect(self, rpc: Rpc[Request, Reply], request: Request) -> list[Reply]:
        """A whole stream from one call: a broken one starts again from its beginning."""
        return await self.retrying(lambda: self._collect_once(rpc, request))

    async def page(self, rpc: Rpc[Any, Reply], request: Any) -> list[Reply]:
        """`collect` for a request with a `limit`, lowered if it is capped or takes too long."""

        async def attempt(request: Any) -> list[Reply]:
            try:
                return await self._collect_once(rpc, request)
            except errors.UnavailableError as error:
                if error.status == "DEADLINE_EXCEEDED":
                    request.limit = (request.limit + 3) // 4
                raise

        while True:
            try:
                return await self.within_caps(attempt, request)
            except errors.LimitError:
                if request.limit < 2:
                    raise
                request.limit //= 2

    async def within_caps[R: Message, T](self, send: Callable[[R], Awaitable[T]], request: R) -> T:
        """`retrying` for a read with a size. A policy's cap is a LimitError, however it is worded.

        A rate limit turns away any size, so a cap shows when the least one passes time after time.
        """

        async def attempt() -> T:
            for _ in range(_CAP_TRIALS):
                try:
                    return await send(request)
                except errors.RateLimitedError as error:
                    if not may_be_cap(error) or (least := _least(request)) == request:
                        raise
                    refusal = error
                await send(least)
            capped = errors.LimitError(f"{refusal}; ask for less at a time", status=refusal.status)
            raise self._describe(capped)

        return await self.retrying(attempt)

    async def _collect_once(self, rpc: Rpc[Request, Reply], request: Request) -> list[Reply]:
        return [reply async for reply in self.stream_once(rpc, request)]

    async def stream(
        self, rpc: Rpc[Request, Reply], request_after: Callable[[Reply | None], Request]
    ) -> AsyncGenerator[Reply]:
        """A stream that outlasts deadlines, tokens and outages, by asking again for the rest."""
        last: Reply | None = None

        async def start() -> tuple[AsyncGenerator[Reply], Reply | None]:
            replies = self.stream_once(rpc, request_after(last))
            return replies, await anext(replies, None)

        while True:
            replies, last = await self.retrying(start)
            if last is None:
                return
            async with aclosing(replies):
                yield last
                with suppress(errors.UnavailableError, TokenReplacedError):
                    async for last in replies:
                        yield last
                    return

    async def call_once(
        self, rpc: Rpc[Request, Reply], request: Request, timeout: float | None = None
    ) -> Reply:
        async with _Attempt(self, rpc) as (transport, headers):
            return await transport.call(rpc, request, headers, timeout or self.timeout)

    async def stream_once(
        self,
        rpc: Rpc[Request, Reply],
        request: Request,
        timeout: float | None = None,
        more: Headers = (),
    ) -> AsyncGenerator[Reply]:
        async with _Attempt(self, rpc) as (transport, headers):
            stream = transport.stream(rpc, request, headers + more, timeout or self.timeout)
            try:
                async for reply in needs_threads(stream):
                    yield reply
                    self.runtime.check_process()
            finally:
                if self.runtime.can_clean_up:
                    await stream.aclose()

    async def upload_once(
        self, rpc: Rpc[Request, Reply], requests: AsyncGenerator[Request], timeout: float
    ) -> Reply:
        async with _Attempt(self, rpc) as (transport, headers):
            return await transport.upload(rpc, requests, headers, timeout)

    async def retrying[T](
        self, attempt: Callable[[], Awaitable[T]], *, repeatable: bool = True
    ) -> T:
        """Make `attempt` until it succeeds. Unless it is repeatable, only while it never landed."""
        started = time.monotonic()
        try:
            return await attempt()
        except (errors.RetryableError, TokenReplacedError) as error:
            first_failure: list[Exception] = [error]

        kinds = errors.UnavailableError if repeatable else NotSentError, errors.RateLimitedError
        renewals = 0

        def is_worth_repeating(error: BaseException) -> bool:
            nonlocal renewals
            if isinstance(error, TokenReplacedError):
                renewals += 1
                return renewals <= _MAX_RENEWALS
            renewals = 0
            patience = self.retry_for * (_QUEUED_PATIENCE if is_past_fair_share(error) else 1)
            return isinstance(error, kinds) and time.monotonic() - started < patience

        async def next_attempt() -> T:
            if first_failure:
                raise first_failure.pop()
            return await attempt()

        with self.about():
            try:
                return await tenacity.AsyncRetrying(
                    retry=tenacity.retry_if_exception(is_worth_repeating),
                    wait=tenacity.wait_random_exponential(multiplier=0.01, max=0.5),
                    sleep=self.runtime.sleep,
                    before_sleep=_count_retry,
                )(next_attempt)
            # These two speak of one attempt, and are not for users.
            except NotSentError as error:
                raise errors.UnavailableError(str(error), status=error.status) from None
            except TokenReplacedError as error:
                raise errors.TokenError(str(error), status=error.status) from None

    async def _after_refusal(
        self, rpc: Rpc[Any, Any], token: str, error: errors.HivedMemoryError
    ) -> errors.HivedMemoryError:
        if isinstance(error, errors.TokenError):
            await self._credentials.replace(token, error)
            return TokenReplacedError(str(error), status=error.status)
        if error.status == "NOT_FOUND":  # mindD names the namespace, which all blocks may share.
            return errors.ConfigError(f"the {rpc.block} block's {error}", status=error.status)
        return error

    def _join(self, call: object) -> _Line:
        """The current line, which stays open until the call leaves it."""
        with self._opening:
            if not (line := self._line):
                self.check()
                self._lines.add(line := _Line(dial(self.endpoint, self._tls, self.runtime)))
                self._line = line
            line.calls.add(call)
            return line

    async def _leave(self, line: _Line, call: object, *, has_timed_out: bool) -> None:
        with self._opening:
            line.calls.discard(call)
            if has_timed_out and line is self._line:
                self._line = None
            is_spent = line is not self._line and not line.calls
        if is_spent:
            await self._hang_up(line)

    async def _hang_up(self, line: _Line) -> None:
        with self._opening:
            is_open = line in self._lines
            self._lines.discard(line)
        if is_open:
            await line.transport.close()


class _Attempt:
    """What one attempt needs, and what its failure means for the next."""

    _span: AbstractContextManager[dict[str, str]] | None = None

    def __init__(self, connection: Connection, rpc: Rpc[Any, Any]) -> None:
        self._connection = connection
        self._rpc = rpc

    async def __aenter__(self) -> tuple[Transport, Headers]:
        connection = self._connection
        try:
            connection.runtime.check()  # First: after a fork, any lock may be held for good.
            self._token = await connection._credentials.token()
            self._line = connection._join(self)
        except errors.HivedMemoryError as error:
            connection._describe(error)
            raise
        headers: Headers = ((TOKEN_HEADER, self._token),)
        if telemetry.is_tracing():
            self._span = telemetry.rpc_span(self._rpc.path, connection.span_attributes)
            headers += tuple(self._span.__enter__().items())
        return self._line.transport, headers

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        connection = self._connection
        if self._span:
            self._span.__exit__(kind, error, traceback)
        if connection.runtime.can_clean_up:
            has_timed_out = getattr(error, "status", None) == "DEADLINE_EXCEEDED"
            await connection._leave(self._line, self, has_timed_out=has_timed_out)
        if not isinstance(error, errors.HivedMemoryError):
            return
        with connection.about():
            if isinstance(error, errors.TokenError | errors.ConfigError):
                raise await connection._after_refusal(self._rpc, self._token, error) from None
        # One that names a Run already is another handle's, raised by an upload's callback.
        if not error.run and is_from_fence(error):
            connection.fenced_by = connection._describe(copy(error))
        connection._describe(error)


def _least(request: Request) -> Request:
    least = copy(request)
    for field in _CAPPED_FIELDS:
        if getattr(least, field, 0):
            setattr(least, field, 1)
    return least


def _count_retry(state: Any) -> None:
    telemetry.count_retry(state.outcome.exception().status)
