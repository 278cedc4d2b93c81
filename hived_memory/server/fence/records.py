"""Reading and raising the fences that mindD holds for the Runs of every Colony."""

import math
import secrets
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import batched
from typing import Any, NamedTuple

from hived_memory import rpcs
from hived_memory._wire import kv
from hived_memory.errors import DataLossError
from hived_memory.fence import Fence
from hived_memory.mapping import Scope
from hived_memory.server.call import Call, Capability, Handler, StatusError, own_call

_AGENT = "hived-fence"
_OPS = frozenset(["kv.get", "kv.scan", "kv.put", "kv.delete"])
_KEYS_AT_ONCE = 1000
_TRIES = 100


class Storage:
    """The fence's namespace, reached with the server's own rights whatever the caller's are."""

    def __init__(self, backend: Handler, namespace: str) -> None:
        self._backend = backend
        self._namespace = namespace

    def send(self, rpc: rpcs.Rpc[Any, Any], tenant: str, request: Any, caller: Call | None) -> Any:
        """Raises UNAVAILABLE for all but a version mismatch: the cause is not the caller's."""
        rights = Capability(tenant, _AGENT, (f"kv/{self._namespace}",), _OPS, math.inf, {})
        request.namespace = self._namespace
        try:
            reply = self._backend(own_call(rpc, rights, caller), request)
            return list(reply) if rpc.streams else reply
        except StatusError as error:
            if error.status in ("FAILED_PRECONDITION", "UNAVAILABLE"):
                raise
            advice = "; set fence_namespace to a kv namespace" * (error.status == "NOT_FOUND")
            raise _unavailable(error.message + advice) from error.__cause__


class _Seen(NamedTuple):
    fence: Fence
    key: str
    """Empty while the Run has no record."""
    version: int
    asked_at: float
    """From before the request, so that a slow reply is trusted no longer than a quick one."""


class Record:
    """One Run's fence, as this server last saw it. `call` is the call that is waiting for it."""

    __slots__ = ("_lock", "_prefix", "_seen", "_storage", "_tenant")

    def __init__(self, storage: Storage, tenant: str, run: Scope) -> None:
        self._tenant = tenant
        self._storage = storage
        self._prefix = run.fence_record_prefix
        self._lock = threading.RLock()  # A signal handler may call the embedded mode from inside.
        self._seen = _Seen(Fence(), "", 0, -math.inf)

    def current(self, call: Call, trust: float) -> Fence:
        """The fence of at most `trust` seconds ago. Calls that need a fresh one share the read."""
        oldest = time.monotonic() - trust
        if self._seen.asked_at < oldest:
            with self._lock:
                if self._seen.asked_at < oldest:
                    self._read(call)
        return self._seen.fence

    def raise_to(self, least: Fence, call: Call | None) -> Fence:
        """Make sure that the Run has a record, of at least this. Returns the fence then."""
        with self._lock:
            for _ in range(_TRIES):
                seen = self._seen if self._seen.key else self._elect(call)
                raised = seen.fence.raised_to(least)
                if raised == seen.fence and seen.version > 1:
                    return raised
                put = kv.PutRequest(key=seen.key, value=raised.encode(), if_version=seen.version)
                asked_at = time.monotonic()
                try:
                    version = self._send(rpcs.KV_PUT, put, call).version
                except StatusError as error:
                    if error.status != "FAILED_PRECONDITION":
                        raise
                    self._read(call)
                else:
                    self._seen = _Seen(raised, seen.key, version, asked_at)
        raise _unavailable("other guards keep changing it")

    @staticmethod
    def read_together(records: Collection[Record]) -> None:
        """They are of one Colony. A Run without a record gets one, to be among them."""
        for record in records:
            if not record._seen.key:
                record.raise_to(Fence(), None)
        by_key = {record._seen.key: record for record in records}
        keys = [*by_key]
        for batch in batched(keys, _KEYS_AT_ONCE, strict=False):
            asked_at = time.monotonic()
            get = kv.MultiGetRequest(keys=batch)
            for item in by_key[batch[0]]._send(rpcs.KV_MULTI_GET, get, None).items:
                record = by_key[item.key]
                if item.version >= record._seen.version:  # Unless we have raised it meanwhile.
                    record._seen = _seen(item, asked_at)

    def _read(self, call: Call | None) -> None:
        asked_at = time.monotonic()
        if key := self._seen.key:  # A Scan costs mindD far more.
            for item in self._send(rpcs.KV_MULTI_GET, kv.MultiGetRequest(keys=[key]), call).items:
                self._seen = _seen(item, asked_at)
                return
        self._scan(call)

    def _scan(self, call: Call | None) -> list[kv.KVItem]:
        asked_at = time.monotonic()
        scan = kv.ScanRequest(key_prefix=self._prefix, include_values=True)
        items: list[kv.KVItem] = self._send(rpcs.KV_SCAN, scan, call)
        elected = [item for item in items if item.version > 1]
        if len(elected) > 1:
            raise _unavailable("the Run has two; was a backup restored over live data?")
        self._seen = _seen(elected[0], asked_at) if elected else _Seen(Fence(), "", 0, asked_at)
        return items

    def _elect(self, call: Call | None) -> _Seen:
        """The record, or the one blank that can become it. See `journal.head.find_or_create`.

        On Postgres two creates of one key can both succeed, and the later would erase `closed`.
        """
        for _ in range(_TRIES):
            items = self._scan(call)
            if self._seen.key:
                return self._seen
            if len(items) == 1:
                return self._seen._replace(key=items[0].key, version=1)
            if not items:
                key = self._prefix + secrets.token_hex(8)
                self._send(rpcs.KV_PUT, kv.PutRequest(key=key, value=Fence().encode()), call)
            for rival in items[1:]:
                with suppress(StatusError):  # The next Scan tells what has become of it.
                    self._send(rpcs.KV_DELETE, kv.DeleteRequest(key=rival.key, if_version=1), call)
        raise _unavailable("mindD does not keep it; check its kv driver")

    def _send(self, rpc: rpcs.Rpc[Any, Any], request: Any, call: Call | None) -> Any:
        return self._storage.send(rpc, self._tenant, request, call)


def _seen(item: kv.KVItem, asked_at: float) -> _Seen:
    try:
        return _Seen(Fence.decode(item.value), item.key, item.version, asked_at)
    except DataLossError as error:
        raise _unavailable(str(error)) from None


def _unavailable(reason: str) -> StatusError:
    return StatusError("UNAVAILABLE", f"cannot use the Run's fence: {reason}")
