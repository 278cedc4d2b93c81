"""The stand-in for mindD: its protocol on SQLite."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hived_memory.server.stub.server import Stub
else:

    def __getattr__(name: str) -> Any:
        """The embedded mode uses the stores alone, and must not pay for importing a server."""
        if name != "Stub":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from hived_memory.server.stub.server import Stub

        return Stub


__all__ = ["Stub"]
