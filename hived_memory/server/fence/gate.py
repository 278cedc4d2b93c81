"""What the fence lets through to the backend."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from hived_memory import mapping, rpcs
from hived_memory._wire import episodic, kv, lease
from hived_memory.errors import DataLossError
from hived_memory.fence import RAISE, Fence
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.fence.records import Records, Storage, deadline_of
from hived_memory.server.fence.watch import Watch

TRUST = 1.0
"""Seconds for which a guard goes by a record that it has read."""
LOCAL_TRUST = 0.02
"""The same where the record is in a local file, and cheap to read."""

_FORWARDING = 0.25
"""Seconds, for each second of trust, in which a write that has just passed is expected to land."""
_SESSIONS_KEPT = 32_768
_WRITES = frozenset(
    rpc for rpc in rpcs.ALL if rpc.op not in (*mapping.READ_OPS.get(rpc.block, ()), "admin.inspect")
)


class Gate:
    """A handler for calls that confinement has allowed."""

    def __init__(self, backend: Handler, namespace: str, trust: float) -> None:
        self._backend = backend
        self._trust = trust
        self._storage = Storage(backend, namespace)
        self._records = Records(self._storage)
        self._watch = Watch(self._records, self._check_open)
        self._noted: set[tuple[str, str]] = set()

    def __call__(self, call: Call, request: Any) -> Any:
        rpc = call.rpc
        if call.capability.reach.is_operator:
            if rpc is rpcs.EPISODIC_APPEND:
                self._note_session(call, request.session_id)
            return self._backend(call, request)
        if rpc is rpcs.LEASE_RELEASE:
            return self._backend(call, request)
        self._check(call, self._trust, request)
        if rpc.streams:
            return self._stream(call, request)
        if rpc is rpcs.LEASE_ACQUIRE and request.HasField("wait_for"):
            return self._wait_for_lease(call, request)
        if rpc.uploads:
            request = self._checked(call, request)
        elif rpc is rpcs.EPISODIC_APPEND:
            self._note_session(call, request.session_id)
        if rpc in _WRITES and self._trust > LOCAL_TRUST:
            with self._watch.holding(call):  # A slow mindD could land it after a purge.
                return self._backend(call, request)
        return self._backend(call, request)

    def manage(self, call: Call, request: Any) -> Any:
        """An operator's Put, Scan or Delete of what we keep, whichever namespace it names."""
        if call.rpc is rpcs.KV_PUT:
            return self._raise(call, request)
        reply = self._storage.send(call.rpc, call.capability.tenant, request, deadline_of(call))
        return iter(reply) if call.rpc.streams else reply

    def _check(self, call: Call, trust: float, request: Any = None) -> None:
        reach = call.capability.reach
        record, attempt = self._records.of_caller(call), reach.attempt
        fence, writes = record.current(call, trust), call.rpc in _WRITES
        if writes and attempt > max(fence.attempt, fence.revoked) and not fence.closed:
            fence = record.raise_to(Fence(attempt=attempt, first=attempt), call)
        if fence.revoked and attempt <= fence.revoked:
            raise _refusal(f"{rpcs.REVOKED}an operator has revoked this attempt's access to memory")
        if writes and fence.closed:
            raise _refusal(f"{rpcs.CLOSED}the Run was closed; this Cell should exit")
        if writes and 0 < attempt < fence.attempt and not _adds_to_own_log(call, request):
            raise _refusal(
                f"{rpcs.REPLACED}attempt {attempt} of the Run was replaced by attempt "
                f"{fence.attempt}; this Cell should exit"
            )

    def _check_open(self, call: Call, trust: float) -> None:
        try:
            self._check(call, trust)
        except StatusError as error:
            if call.rpc.streams or call.rpc.uploads or call.rpc is rpcs.LEASE_ACQUIRE:
                raise
            # It may have landed, and a refusal would say that it has not.
            raise StatusError("UNAVAILABLE", f"the write was cut short ({error.message})") from None

    def _checked(self, call: Call, messages: Iterator[Any]) -> Iterator[Any]:
        for message in messages:
            self._check(call, self._trust)
            yield message
        if call.rpc.uploads:  # Its close is what commits it.
            self._check(call, self._trust)

    def _stream(self, call: Call, request: Any) -> Iterator[Any]:
        may_idle = call.rpc is rpcs.EPISODIC_TAIL or rpcs.WAIT_HEADER in call.headers
        with self._watch.holding(call) if may_idle else nullcontext():
            yield from self._checked(call, self._backend(call, request))

    def _wait_for_lease(self, call: Call, request: lease.AcquireRequest) -> Any:
        with self._watch.holding(call):
            reply = self._backend(call, request)
        try:
            self._check(call, self._trust)
        except StatusError:
            self._give_back(call, request.namespace, reply.handle)
            raise
        return reply

    def _give_back(self, call: Call, namespace: str, won: lease.LeaseHandle) -> None:
        by = deadline_of(None)
        undo = Call(rpcs.LEASE_RELEASE, {}, lambda: by - time.monotonic(), lambda callback: None)
        undo.capability = replace(call.capability, ops=frozenset([rpcs.LEASE_RELEASE.op]))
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
            self._storage.send(rpcs.KV_PUT, tenant, put, deadline_of(call))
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
        record = self._records.of(call.capability.tenant, run)
        record.current(call, trust=0)
        record.raise_to(least, call)
        reply = kv.PutResponse()
        reply.created_at.FromNanoseconds(now := time.time_ns())
        reply.expires_at.FromNanoseconds(now + int(self._trust * (1 + _FORWARDING) * 1e9))
        return reply


def _adds_to_own_log(call: Call, request: Any) -> bool:
    """With `supersedes`, or a journal's dedup key, an append would change what is there too."""
    if not isinstance(request, episodic.AppendRequest) or request.supersedes:
        return False
    logs = call.capability.reach.run.log_prefix
    return request.session_id.startswith(logs) and (request.dedup_key or logs).startswith(logs)


def _refusal(message: str) -> StatusError:
    return StatusError("PERMISSION_DENIED", message)
