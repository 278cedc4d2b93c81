"""The guard: a stateless proxy that gives each Run the confinement that mindD lacks."""

from hived_memory.server.guard.server import Guard

__all__ = ["Guard"]
