"""The stand-in for mindD: its protocol on SQLite."""

from hived_memory.server.stub.server import Stub

__all__ = ["Stub"]
