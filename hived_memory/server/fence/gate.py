"""Lets a call through to the backend for as long as its token and its Run's fence allow."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from weakref import WeakSet

from hived_memory import mapping, rpcs
from hived_memory._wire import episodic, kv, lease
from hived_memory.errors import DataLossError
from hived_memory.fence import RAISE, Fence
from hived_memory.server.auth import token_expired
from hived_memory.server.call import Call, Clock, Handler, StatusError, own_call
from hived_memory.server.fence.records import Record, Storage
from hived_memory.server.sweeper import Sweeper

TRUST = 1.0
"""Seconds for which a guard goes by a record that it has read."""
LOCAL_TRUST = 0.02
"""The same where the record is in a local file, and cheap to read."""

_SWEEP_SECONDS = 0.8
"""Less than a guard's trust, so that the calls that stay open need no reads of their own."""
_FORWARDING = 0.25
"""Seconds, for each second of trust, in which a write that has just passed is expected to land."""
_RUNS_KEPT = 16_384
_SESSIONS_KEPT = 32_768
_WRITES = frozenset(
    rpc for rpc in rpcs.ALL if rpc.op not in (*mapping.READ_OPS.get(rpc.block, ()), "admin.inspect")
)


class Gate:
    """A handler for calls that confinement has allowed.

    It checks a call at its start and at each of its messages, and sweeps those that can lie idle.
    """

    def __init__(self, backend: Handler, namespace: str, trust: float, clock: Clock) -> None:
        self._backend = backend
        self._trust = trust
        self._is_remote = trust > LOCAL_TRUST
        self._clock = clock
        self._storage = Storage(backend, namespace)
        self._record = lru_cache(_RUNS_KEPT)(partial(Record, self._storage))
        """By Colony and Run. Forgetting one only costs a read."""
        self._open = Sweeper("fence", _SWEEP_SECONDS, self._sweep)
        self._own_log_appends: WeakSet[Call] = WeakSet()
        """The one kind of write that a replaced attempt may still make."""
        self._noted: set[tuple[str, str]] = set()
        self._is_draining = False

    def __call__(self, call: Call, request: Any) -> Any:
        rpc = call.rpc
        self._check_token(call)
        if rpc is rpcs.EPISODIC_APPEND and _adds_to_own_log(call, request):
            self._own_log_appends.add(call)
        self._check(call, self._trust)
        if rpc.streams:
            return self._stream(call, request)
        if rpc is rpcs.LEASE_ACQUIRE and request.HasField("wait_for"):
            return self._wait_for_lease(call, request)
        if rpc.uploads:
            request = self._checked(call, request)
        elif rpc is rpcs.EPISODIC_APPEND:
            self._note_session(call, request.session_id)
        if self._is_remote and rpc in _WRITES:  # A slow mindD could land it after a purge.
            return self._swept(call, request)
        return self._backend(call, request)

    def manage(self, call: Call, request: Any) -> Any:
        """An operator's Put, Scan or Delete of what we keep, whichever namespace it names."""
        self._check_token(call)
        if call.rpc is rpcs.KV_PUT:
            return self._raise(call, request)
        reply = self._storage.send(call.rpc, call.capability.tenant, request, call)
        return iter(reply) if call.rpc.streams else reply

    def drain(self) -> None:
        """Idle calls would never finish, so send them to another server, now and from now on."""
        self._is_draining = True
        for call in list(self._open.items):
            if call.may_idle:
                call.cut(StatusError("UNAVAILABLE", "the server is shutting down"))

    def _check_token(self, call: Call) -> None:
        """mindD would let a call run on."""
        if self._clock() >= call.capability.expires_at:
            raise token_expired()

    def _check(self, call: Call, trust: float) -> None:
        reach = call.capability.reach
        if reach.is_operator or call.rpc is rpcs.LEASE_RELEASE:
            return
        record, attempt = self._record(call.capability.tenant, reach.run), reach.attempt
        fence, writes = record.current(call, trust), call.rpc in _WRITES
        if writes and attempt > max(fence.attempt, fence.revoked) and not fence.closed:
            fence = record.raise_to(Fence(attempt=attempt, first=attempt), call)
        if fence.revoked and attempt <= fence.revoked:
            raise _refusal(f"{rpcs.REVOKED}an operator has revoked this attempt's access to memory")
        if writes and fence.closed:
            raise _refusal(f"{rpcs.CLOSED}the Run was closed; this Cell should exit")
        if writes and 0 < attempt < fence.attempt and call not in self._own_log_appends:
            raise _refusal(
                f"{rpcs.REPLACED}attempt {attempt} of the Run was replaced by attempt "
                f"{fence.attempt}; this Cell should exit"
            )

    def _check_again(self, call: Call, trust: float) -> None:
        self._check_token(call)
        self._check(call, trust)

    def _sweep(self, calls: list[Call]) -> None:
        if self._is_draining:
            self.drain()
        by_tenant: defaultdict[str, set[Record]] = defaultdict(set)
        for call in calls:
            tenant, reach = call.capability.tenant, call.capability.reach
            # Not for a plain read, which should not leave a record of a Run that never began.
            if not reach.is_operator and (call.may_idle or not call.rpc.streams):
                by_tenant[tenant].add(self._record(tenant, reach.run))
        for records in by_tenant.values():
            with suppress(StatusError):  # Each is then read alone, and fails alone.
                Record.read_together(records)
        for call in calls:
            is_one_write = not (call.rpc.streams or call.rpc.uploads or call.may_idle)
            try:
                (self._check if is_one_write else self._check_again)(call, _SWEEP_SECONDS)
            except StatusError as error:
                # A write may have landed, and a refusal would say that it has not.
                doubt = StatusError("UNAVAILABLE", f"the write was cut short ({error.message})")
                call.cut(doubt if is_one_write else error)

    def _swept(self, call: Call, request: Any) -> Any:
        try:
            self._open.add(call)
            return self._backend(call, request)
        except StatusError as error:
            raise call.error or error from error.__cause__
        finally:
            self._open.items.discard(call)

    def _stream(self, call: Call, request: Any) -> Iterator[Any]:
        try:
            if self._is_remote or call.may_idle:
                self._open.add(call)
            yield from self._checked(call, self._backend(call, request))
        except StatusError as error:
            raise call.error or error from error.__cause__
        finally:
            self._open.items.discard(call)
        if call.error:  # A stream that is cut may stop quietly, which must not pass for its end.
            raise call.error

    def _checked(self, call: Call, messages: Iterator[Any]) -> Iterator[Any]:
        for message in messages:
            self._check_again(call, self._trust)
            yield message
        if call.rpc.uploads:  # Its close is what commits it.
            self._check_again(call, self._trust)

    def _wait_for_lease(self, call: Call, request: lease.AcquireRequest) -> Any:
        reply = self._swept(call, request)
        try:
            self._check_again(call, self._trust)
        except StatusError:
            self._give_back(call, request.namespace, reply.handle)
            raise
        return reply

    def _give_back(self, call: Call, namespace: str, won: lease.LeaseHandle) -> None:
        undo = own_call(rpcs.LEASE_RELEASE, call.capability.only_for(rpcs.LEASE_RELEASE))
        request = lease.ReleaseRequest(namespace=namespace, key=won.key, holder_id=won.holder_id)
        with suppress(StatusError):  # It runs out by itself.
            self._backend(undo, request)

    def _note_session(self, call: Call, session: str) -> None:
        """Before its first event, so that a purge finds every session that a Run has."""
        if not (run := mapping.run_of(session)) or session == run.transcript_session:
            return
        tenant, key = call.capability.tenant, run.session_note(session, by_guard=True)
        if (tenant, key) not in self._noted:
            put = kv.PutRequest(key=key, value=session.encode())
            self._storage.send(rpcs.KV_PUT, tenant, put, call)
            if len(self._noted) >= _SESSIONS_KEPT:
                self._noted.clear()
            self._noted.add((tenant, key))

    def _raise(self, call: Call, request: kv.PutRequest) -> kv.PutResponse:
        """The reply's two times are as far apart as it takes every server to know."""
        run = mapping.run_of(request.key.removeprefix(mapping.ALL_FENCES))
        try:
            least = Fence.decode(request.value)
        except DataLossError:
            run = None
        if not run or request.if_version != RAISE:
            raise StatusError("INVALID_ARGUMENT", "a fence can only be raised; upgrade the guard")
        record = self._record(call.capability.tenant, run)
        record.current(call, trust=0)
        record.raise_to(least, call)
        reply = kv.PutResponse()
        reply.created_at.FromNanoseconds(now := time.time_ns())
        reply.expires_at.FromNanoseconds(now + int(self._trust * (1 + _FORWARDING) * 1e9))
        return reply


def _adds_to_own_log(call: Call, request: episodic.AppendRequest) -> bool:
    """With `supersedes`, or a journal's dedup key, an append would change what is there too."""
    if request.supersedes:
        return False
    logs = call.capability.reach.run.log_prefix
    return request.session_id.startswith(logs) and (request.dedup_key or logs).startswith(logs)


def _refusal(message: str) -> StatusError:
    return StatusError("PERMISSION_DENIED", message)
