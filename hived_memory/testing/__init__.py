"""Test your Drone against a real server that fails on demand. See docs/testing.md."""

from hived_memory.testing.faults import Fault, Faults
from hived_memory.testing.hive import Clock, Hive

__all__ = ["Clock", "Fault", "Faults", "Hive"]
