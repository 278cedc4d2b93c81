"""The stand-in for mindD: its protocol on SQLite."""

# The embedded mode uses the stores alone, and must not pay for importing a server.
lazy from hived_memory.server.stub.server import Stub

__all__ = ["Stub"]
