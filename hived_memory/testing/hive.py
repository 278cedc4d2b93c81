"""A Keeper and a memory server for one test."""

import asyncio
import inspect
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from hived_memory import mapping
from hived_memory.errors import InvalidInputError, UsageError
from hived_memory.grant import Grant
from hived_memory.keeper.issuer import Issuer, signer_of
from hived_memory.server.base import Server
from hived_memory.server.config import Config
from hived_memory.server.guard import Guard
from hived_memory.server.stub import Stub
from hived_memory.testing.faults import Faults
from hived_memory.tokens import SigningKey
from hived_memory.types import Run

type Profile = Literal["stub", "memory", "postgres", "s3"]

# The driver of the artifact block, and the driver of all the others.
_DRIVERS = {
    "memory": ("memory", "memory"),
    "postgres": ("fs", "postgres"),
    "s3": ("s3", "postgres"),
}
_DRIVER_OPTIONS = {
    "memory": {},
    "postgres": {"dsn": "postgres://unused"},
    "fs": {"base_dir": "unused"},
    "s3": {"endpoint": "unused", "bucket": "unused"},
}
_FENCE_TRUST = 0.1
"""There is no other guard to wait for, so a test's purge need not take a second."""


class Clock:
    """The time of the server and the Keeper: the real time, plus what has been skipped."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def __call__(self) -> float:
        return time.time() + self._skipped

    def advance(self, by: float | timedelta) -> None:
        """Skip ahead, so that tokens, TTLs and leases run out."""
        self._skipped += by.total_seconds() if isinstance(by, timedelta) else by


class _SetOnStart[T]:
    """Stands in for an attribute until the Hive has one of its own."""

    def __get__(self, hive: object, _: type) -> T:
        if hive is None:
            return self  # type: ignore[return-value]
        raise UsageError(
            "this Hive has not started; write `with Hive() as hive:`, or use the `hive` fixture"
        )


class Hive:
    """A server on loopback, in this process, and a Keeper that grants Runs on it.

    The profile "stub" confines each Run. The others behave as mindD does on its memory driver,
    on Postgres with fs, or on Postgres with S3; `guard` puts a guard in front of them, by default
    of "postgres".
    """

    issuer = _SetOnStart[Issuer]()
    endpoint = _SetOnStart[str]()
    _server = _SetOnStart[Server]()

    def __init__(
        self, profile: Profile | None = None, *, guard: bool = False, http: bool = False
    ) -> None:
        profile = profile or ("postgres" if guard else "stub")
        if profile not in ("stub", *_DRIVERS) or (guard and profile == "stub"):
            raise InvalidInputError(
                f"the profile is 'stub' or, with or without a guard, one of {', '.join(_DRIVERS)}"
            )
        self.clock = Clock()
        self.faults = Faults()
        self._profile, self._guard, self._http = profile, guard, http
        self._key = SigningKey.generate()

    def __enter__(self) -> Self:
        with ExitStack() as running:
            self._server = running.enter_context(self._front_server(running))
            running.callback(self.faults.clear)
            self.endpoint = self._server.http_endpoint or self._server.endpoint
            is_bare_mindd = self._profile != "stub" and not self._guard
            self.issuer = Issuer(
                endpoint=self.endpoint,
                signing_key=self._key.secret_hex,
                isolation="colony" if is_bare_mindd else "run",
                namespaces=mapping.DEFAULT_NAMESPACE,
                ttl="15m",
                clock=self.clock,
            )
            # Now, or its probe would count as a write.
            signer_of(self.issuer).require_isolation("test")
            self._running = running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which another process can act as this Hive's Keeper."""
        return {
            "HIVED_MEMORY_ENDPOINT": self.endpoint,
            "HIVED_MEMORY_SIGNING_KEY": self._key.secret_hex,
            "HIVED_MEMORY_ISOLATION": self.issuer.isolation,
        }

    def run(self, *, colony: str = "test", agent: str = "agent", session: str | None = None) -> Run:
        """The first attempt at a new Run."""
        return Run(colony, agent, str(uuid.uuid4()), session=session)

    def grant(self, run: Run | None = None, *, attempt: int | None = None, **scopes: Any) -> Grant:
        """A grant for this Run or a new one. Other keywords go to `Issuer.grant`."""
        run = run or self.run()
        return self.issuer.grant(replace(run, attempt=attempt or run.attempt), **scopes)

    def bootstrap(
        self,
        run: Run | None = None,
        *,
        attempt: int | None = None,
        checkpoint_ref: str = "",
        **scopes: Any,
    ) -> dict[str, Any]:
        """hiveD's BootstrapResponse as protojson, which leaves default values out."""
        grant = self.grant(run, attempt=attempt, **scopes)
        run, response = grant.run, grant.to_bootstrap()
        response["manifest"] |= {
            "run": {
                "metadata": {"uid": run.uid, "name": f"run-{run.uid[:8]}", "colony": run.colony},
                "spec": _without_defaults(agentRef=run.agent, sessionRef=run.session),
                "status": {"attempt": run.attempt},
            },
            "agentVersion": {
                "spec": {"agent": run.agent, "memory": {"blocks": list(grant.claims.blocks)}}
            },
        }
        return response | _without_defaults(resume=run.attempt > 1, checkpointRef=checkpoint_ref)

    def heartbeat(
        self, run: Run, *, refresh: bool = True, signals: Sequence[str] = (), **scopes: Any
    ) -> dict[str, Any]:
        """hiveD's HeartbeatResponse as protojson. `signals` are "cancel", "pause" or "resume"."""
        return _without_defaults(
            memoryToken=refresh and self.grant(run, **scopes).token,
            serverTime=datetime.fromtimestamp(self.clock(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            signals=[f"CONTROL_SIGNAL_{signal.upper()}" for signal in signals],
        )

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Close the server's sockets for the length of the block. Its data stays."""
        self.faults.clear()
        self._server.stop()
        try:
            yield
        finally:
            self._server.start()

    def kill_at_every_write(
        self, drone: Callable[[dict[str, Any]], object], **scopes: Any
    ) -> Iterator[Run]:
        """Yield Runs whose first attempt was killed and whose second has finished.

        `drone` takes a BootstrapResponse, and may be async. It dies before its first write in one
        Run, after it in the next, and so on, until it gets to its end alive.
        """
        for write in count(1):
            for after in (False, True):
                run, fault = self.run(), self.faults.die(write, after=after)
                try:
                    _finish(drone(self.bootstrap(run, **scopes)))
                except Exception:
                    if not fault.struck.is_set():
                        raise
                finally:
                    self.faults.clear()
                if not fault.struck.is_set():
                    if write == 1:
                        raise UsageError("the Drone wrote nothing, so there was nothing to test")
                    return
                try:
                    _finish(drone(self.bootstrap(run, attempt=2, **scopes)))
                except Exception as error:
                    error.add_note(
                        f"Attempt 1 died {'after' if after else 'before'} write {write}."
                    )
                    raise
                yield replace(run, attempt=2)

    def _front_server(self, running: ExitStack) -> Server:
        front = _config(self._key, running, http=self._http)
        hooks: dict[str, Any] = {"clock": self.clock, "intercept": self.faults._layer}
        if self._profile == "stub":
            return Stub(Config.model_validate(front), **hooks)
        storage = mindd_config(self._profile)
        if not self._guard:
            return Stub(Config.model_validate(front | storage), as_mindd=True, **hooks)

        guard_key = SigningKey.generate()
        behind = Config.model_validate(_config(guard_key, running, http=False) | storage)
        mindd = running.enter_context(Stub(behind, as_mindd=True, clock=self.clock))
        key_file = Path(running.enter_context(tempfile.TemporaryDirectory()), "guard.key")
        key_file.write_text(guard_key.secret_hex)
        upstream = {"endpoint": mindd.endpoint, "signing_key_file": key_file}
        guard = Guard(Config.model_validate(front | {"upstream": upstream}), **hooks)
        guard.fence_trust = _FENCE_TRUST
        return guard


def _config(trusted: SigningKey, running: ExitStack, *, http: bool) -> dict[str, Any]:
    listeners = {"grpc": {"tcp": _reserve_address(running)}}
    if http:
        listeners["http"] = {"addr": _reserve_address(running)}
    return {"server": listeners, "auth": {"paseto": {"public_key_hex": trusted.public_hex}}}


def _reserve_address(running: ExitStack) -> str:
    """Its port is given to no other process, such as a parallel test, even during an outage."""
    if sys.platform != "linux":  # Only there may a server listen beside a socket that is bound.
        return "127.0.0.1:0"
    holder = running.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def mindd_config(profile: str) -> dict[str, Any]:
    """The storage sections of mindD's config for a driver profile."""
    artifact_driver, driver = _DRIVERS[profile]
    embedder = {"embedder": {"provider": "fake", "dimensions": 64}}
    return {
        "tenant_isolation": True,
        "backends": [
            {"name": name, "driver": name, "options": _DRIVER_OPTIONS[name]}
            for name in {artifact_driver, driver}
        ],
        "namespaces": [
            {
                "block": block,
                "name": mapping.DEFAULT_NAMESPACE,
                "backend": artifact_driver if block == "artifact" else driver,
                **(embedder if block == "semantic" else {}),
            }
            for block in mapping.BLOCKS
        ],
    }


def _without_defaults(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _finish(outcome: object) -> None:
    if inspect.iscoroutine(outcome):
        asyncio.run(outcome)
