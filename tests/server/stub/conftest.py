from contextlib import ExitStack

import grpc
import pytest

from hived_memory.server.config import Config
from hived_memory.server.stub import Stub
from hived_memory.tokens import SigningKey
from tests.contract.wire import Wire, connect, stub_settings


class Clock:
    def __init__(self):
        self.now = 1_700_000_000.0
        self.readings = 0

    def __call__(self):
        self.readings += 1
        return self.now


class Stubs(ExitStack):
    """Starts stubs on one key and one clock. `close` stops all that it has started."""

    def __init__(self):
        super().__init__()
        self.key = SigningKey.generate()
        self.clock = Clock()

    def start(self, profile=None, *, data=None, intercept=None, small_window=False, **settings):
        """A caller of a new stub: as mindD on the drivers of `profile`, or else the default."""
        config = Config.model_validate(stub_settings(self.key, profile or "memory", **settings))
        stub = Stub(
            config, data=data, as_mindd=bool(profile), clock=self.clock, intercept=intercept
        )
        self.enter_context(stub)
        # The window no longer grows with the traffic, so a few replies stall a stream.
        stalling = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
        self.channel = self.enter_context(
            grpc.insecure_channel(stub.endpoint, stalling)
            if small_window
            else connect(stub.endpoint)
        )
        return self.caller()

    def caller(self, tenant="acme"):
        """A caller of the latest stub. All callers use the same prefix."""
        return Wire(self.channel, self.key, now=self.clock.now, tenant=tenant, run="r")


@pytest.fixture
def stubs():
    with Stubs() as stubs:
        yield stubs
