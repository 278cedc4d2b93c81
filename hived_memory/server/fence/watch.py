"""Checks the calls that stay open against the fence, on a thread that lasts as long as they do."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hived_memory.server.call import Call, Ending, StatusError
from hived_memory.server.fence.records import Record, Records
from hived_memory.server.open_calls import OpenCalls

_PERIOD = 0.8
"""Less than a guard's trust, so that these calls need no reads of their own."""


class Watch:
    """`check` takes a call and how old a record may be, and raises if the call is to end."""

    def __init__(self, records: Records, check: Callable[[Call, float], None]) -> None:
        self._records = records
        self._check = check
        self._open = OpenCalls()
        self._lock = threading.RLock()
        self._is_running = False

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        with self._open.holding(call):
            # Without a thread, a call is still checked before anything is sent to it.
            with self._lock, suppress(RuntimeError):
                if not self._is_running:
                    threading.Thread(target=self._run, name="fence", daemon=True).start()
                    self._is_running = True
            yield

    def _run(self) -> None:
        try:
            while True:
                time.sleep(_PERIOD)
                with self._lock:
                    if not (calls := self._open.snapshot()):
                        self._is_running = False
                        return
                self._sweep(calls)
        except BaseException:
            self._is_running = False
            raise

    def _sweep(self, calls: dict[Ending, Call]) -> None:
        by_tenant: defaultdict[str, set[Record]] = defaultdict(set)
        for call in calls.values():
            by_tenant[call.capability.tenant].add(self._records.of_caller(call))
        for tenant, records in by_tenant.items():
            with suppress(StatusError):  # Each is then read alone, and fails alone.
                self._records.refresh(tenant, records)
        for ending, call in calls.items():
            try:
                self._check(call, _PERIOD)
            except StatusError as error:
                ending.end(error)
