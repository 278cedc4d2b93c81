"""The stub as a server that runs inside the caller's process."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from hived_memory.server.base import Server
from hived_memory.server.call import Clock, Handler, Layer
from hived_memory.server.config import Config
from hived_memory.server.stub.configured import open_backend
from hived_memory.server.stub.imitation import MinddAuthenticator, MinddPolicy


class Stub(Server):
    """Serves mindD's protocol from SQLite, and confines each Run unless `as_mindd` is set.

    Without `data`, what is stored outlasts `stop` and `start`, but not this object or its `with`.
    `intercept` sees each call before the policy does, for tests. `log` receives the access log.
    """

    def __init__(
        self,
        config: Config,
        *,
        data: Path | None = None,
        as_mindd: bool = False,
        clock: Clock = time.time,
        intercept: Layer | None = None,
        log: TextIO | None = None,
    ) -> None:
        super().__init__(config, clock=clock, intercept=intercept, log=log)
        self._as_mindd = as_mindd
        self._data = data
        self._in_memory: Handler | None = None
        self._memory = ExitStack()

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._memory.close()
        self._in_memory = None

    def _confined(self, backend: Handler, running: ExitStack) -> Handler:
        return backend if self._as_mindd else super()._confined(backend, running)

    def _judged(self, backend: Handler) -> Handler:
        if not self._as_mindd:
            return super()._judged(backend)
        authenticator = MinddAuthenticator(self.config.auth.paseto.keys, clock=self._clock)
        policy = MinddPolicy(self.config.policy, clock=self._clock)
        chain = self._intercept(authenticator.layer(policy.layer(backend)))
        return lambda call, read: chain(call, read())

    def _open_backend(self, running: ExitStack) -> Handler:
        backend = self._in_memory or open_backend(
            self.config,
            running if self._data else self._memory,
            data=self._data,
            as_mindd=self._as_mindd,
            clock=self._clock,
        )
        if not self._data:
            self._in_memory = backend
        return backend
