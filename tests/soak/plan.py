"""The size of one soak."""

from dataclasses import dataclass

CELLS = 4
COLONIES = ("north", "south")
LEAST_STEPS = 3
"""No Run finishes with fewer."""

_STEPS_PER_SECOND = 100  # Of all Runs together: about half of what two cores can take.


@dataclass(frozen=True)
class Plan:
    runs: int = 200
    """How many at once. One that finishes is followed by a new one."""
    seconds: float = 300
    seed: int = 0
    """Fixes the work and the order of the faults. The scheduler decides where they land."""
    only: tuple[str, ...] = ()
    """The names of the faults to use; by default all."""
    cell_module: str = "tests.soak.cell"

    @property
    def pace(self):
        """A Run's mean pause between steps."""
        return max(self.runs / _STEPS_PER_SECOND, 0.1)

    @property
    def lull(self):
        """The mean pause between two faults of one lane."""
        return min(self.seconds / 40, 4)

    @property
    def token_ttl(self):
        return max(self.pace * 4, 3)

    @property
    def patience(self):
        """How long anything may take before it counts as stuck."""
        return 30 + self.pace * 10

    @property
    def is_long(self):
        """Long enough for snapshots, and for growth to be told from warming up."""
        return self.seconds >= 240
