"""Watches mindD's `tenant_isolation`. Unless it is known to be on, the guard refuses calls."""

import threading
from collections.abc import Callable

from hived_memory.errors import HivedMemoryError, TokenError
from hived_memory.server.call import StatusError
from hived_memory.server.log import ERROR, INFO, WARN, Log

OWN_TOKEN_REFUSED = (
    "mindD refuses the guard's own token; add the public half of upstream.signing_key_file to "
    "auth.paseto.public_key_hexes in mindD's config, and check that the two clocks agree"
)
_POOLED = "mindD pools the data of all tenants; set tenant_isolation: true there and restart it"
_UNKNOWN = "cannot tell yet whether mindD has tenant_isolation on"
_RETRY_SECONDS = 0.5
_FIRST_PROBE_SECONDS = 5


class TenancyWatch:
    """Probes in the background. Only a clear answer changes what it believes.

    The guard is SERVING while that is good and mindD can be reached.
    """

    def __init__(
        self,
        probe: Callable[[], bool],
        interval: float,
        log: Log,
        set_serving: Callable[[bool], None],
    ) -> None:
        self._probe = probe
        self._interval = interval
        self._log = log
        self._set_serving = set_serving
        self._problem: str | None = _UNKNOWN
        self._has_verdict = False
        self._is_reachable = True
        self._announcing = threading.Lock()
        self._last_logged = ""
        self._has_probed = threading.Event()
        self._is_due = threading.Event()
        self._stopping = threading.Event()
        set_serving(False)
        threading.Thread(target=self._probe_until_stopped, name="tenancy", daemon=True).start()

    def check(self) -> None:
        if self._problem:
            self._has_probed.wait(_FIRST_PROBE_SECONDS)
            if problem := self._problem:
                raise StatusError("UNAVAILABLE", f"guard: {problem}")

    def probe_soon(self) -> None:
        self._is_due.set()

    def set_reachable(self, is_reachable: bool) -> None:
        if not is_reachable:
            self.probe_soon()  # What comes back may be configured differently.
        if is_reachable != self._is_reachable:
            self._is_reachable = is_reachable
            self._announce()
            if is_reachable:
                self._log.write(INFO, "mindD answers again")
            else:
                self._log.write(WARN, "mindD does not answer, so health is NOT_SERVING")

    def close(self) -> None:
        self._stopping.set()
        self._is_due.set()

    def _probe_until_stopped(self) -> None:
        while not self._stopping.is_set():
            self._is_due.clear()
            is_settled = self._probe_once()
            self._announce()
            self._has_probed.set()
            self._stopping.wait(min(_RETRY_SECONDS, self._interval))
            if is_settled:
                self._is_due.wait(self._interval - _RETRY_SECONDS)

    def _announce(self) -> None:
        with self._announcing:
            self._set_serving(self._is_reachable and not self._problem)

    def _probe_once(self) -> bool:
        try:
            are_apart = self._probe()
        except (HivedMemoryError, RuntimeError) as error:  # The latter: no thread could start.
            cause = OWN_TOKEN_REFUSED if isinstance(error, TokenError) else str(error)
            self._report(WARN, f"the probe of mindD failed: {cause}")
            if not self._has_verdict:
                self._problem = f"{_UNKNOWN}: {cause}"
            return False
        self._has_verdict, self._problem = True, None if are_apart else _POOLED
        self._report(INFO if are_apart else ERROR, self._problem or "mindD keeps tenants apart")
        return are_apart

    def _report(self, level: int, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            self._log.write(level, message)
