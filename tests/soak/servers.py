"""The stub and the two guards as an operator runs them: commands, config files and signals."""

import asyncio
import re
import signal
from functools import partial

import yaml
from grpc import StatusCode

from hived_memory import Issuer, Run, rpcs
from hived_memory.tokens import SigningKey
from tests.soak import wire
from tests.soak.plan import COLONIES
from tests.soak.processes import Child, until
from tests.soak.proxy import Proxy

_SERVING = re.compile(rb'"msg":"serving","grpc":"127\.0\.0\.1:(\d+)"')
_CANARY = Run(COLONIES[0], "agent", "canary")
_POSTGRES_PROFILE = {
    "tenant_isolation": True,
    "backends": [
        {"name": "postgres", "driver": "postgres", "options": {"dsn": "postgres://unused"}},
        {"name": "files", "driver": "fs", "options": {"base_dir": "unused"}},
    ],
    "namespaces": [
        {"name": wire.NAMESPACE, "backend": "postgres"} | each
        for each in (
            {"block": "kv"},
            {"block": "episodic"},
            {"block": "lease"},
            {"block": "semantic", "embedder": {"provider": "fake", "dimensions": 16}},
            {"block": "artifact", "backend": "files"},
        )
    ],
}


def _replace(path, text):
    """At once, because a server may be reading it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


class Server(Child):
    def __init__(self, role, folder, patience, program):
        super().__init__(role, folder)
        self.proxy = Proxy()
        self._patience = patience
        self._config = folder / f"{role}.yaml"
        self._program = program

    @property
    def own_endpoint(self):
        """The way round the proxy."""
        return f"127.0.0.1:{self.proxy.target_port}"

    def arguments(self):
        return *self._program, "--config", self._config

    def configure(self, trusted, sections):
        common = {
            "server": {"grpc": {"tcp": "127.0.0.1:0"}},
            "auth": {"paseto": {"public_key_hexes": [key.public_hex for key in trusted]}},
        }
        _replace(self._config, yaml.safe_dump(common | sections))
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    async def start(self):
        await super().start()
        serving = await until(
            lambda: _SERVING.search(self.log.read_bytes()), f"{self.name} serves", self._patience
        )
        self.proxy.target_port = int(serving[1])

    async def kill(self):
        self.proxy.target_port = None
        await super().kill()

    async def status_of(self, token, rpc, **fields):
        if not self.proxy.target_port:
            return StatusCode.UNAVAILABLE
        return await asyncio.to_thread(wire.status_of, self.own_endpoint, token, rpc, **fields)

    async def until_it_answers(self, status, token, what):
        async def does():
            return await self.status_of(token, rpcs.KV_GET, key="run/canary/kv/a") is status

        await until(does, f"{self.name} {what}", self._patience)


class Servers:
    def __init__(self, plan, folder):
        server = partial(Server, folder=folder, patience=plan.patience)
        stub = "hived_memory", "stub", "--as-mindd", "--data", folder / "stub.db"
        guard = *plan.program("hived_memory"), "guard", "--workers"
        self.stub = server("stub", program=stub)
        self.guards = [
            server(f"guard-{number}", program=(*guard, str(workers)))
            for number, workers in enumerate(plan.guards)
        ]
        self.file = f"sqlite:///{folder / 'laptop.db'}"
        self.all = [self.stub, *self.guards]
        self.keeper_key, self.guard_key = SigningKey.generate(), SigningKey.generate()
        self._key_file = folder / "guard.key"

    async def start(self):
        self._configure_stub(self.guard_key)
        self._configure_guards(self.keeper_key)
        await asyncio.gather(*(server.start() for server in self.all))
        await self.until_guards_serve()

    def issuer(self, endpoint, ttl, key=None):
        secret = (key or self.keeper_key).secret_hex
        return Issuer(
            endpoint=endpoint,
            signing_key=secret,
            isolation="run",
            namespaces=wire.NAMESPACE,
            ttl=ttl,
        )

    async def until_guards_serve(self):
        await self._until_guards_answer(StatusCode.OK, self.keeper_key, "serves a Run")

    async def rotate_keeper_key(self, hand_out_new_tokens):
        old, new = self.keeper_key, SigningKey.generate()
        self._configure_guards(old, new)
        await self._until_guards_answer(StatusCode.OK, new, "takes the Keeper's new key")
        self.keeper_key = new
        hand_out_new_tokens()
        self._configure_guards(new)
        await self._until_guards_answer(StatusCode.UNAUTHENTICATED, old, "refuses the old key")

    async def rotate_guard_key(self):
        old, new = self.guard_key, SigningKey.generate()
        old_token, new_token = (wire.mindd_token(key, COLONIES[0]) for key in (old, new))
        self._configure_stub(old, new)
        await self.stub.until_it_answers(StatusCode.OK, new_token, "takes the guards' new key")
        self.guard_key = new
        self._configure_guards(self.keeper_key)
        self._configure_stub(new)
        await self.stub.until_it_answers(StatusCode.UNAUTHENTICATED, old_token, "refuses the old")
        await self.until_guards_serve()

    async def _until_guards_answer(self, status, key, what):
        for guard in self.guards:
            grant = self.issuer(guard.proxy.endpoint, 600, key).grant(_CANARY)
            await guard.until_it_answers(status, grant.token, what)

    def _configure_stub(self, *trusted):
        self.stub.configure(trusted, _POSTGRES_PROFILE)

    def _configure_guards(self, *trusted):
        _replace(self._key_file, self.guard_key.secret_hex)
        upstream = {"endpoint": self.stub.proxy.endpoint, "signing_key_file": str(self._key_file)}
        for guard in self.guards:
            guard.configure(trusted, {"upstream": upstream})
