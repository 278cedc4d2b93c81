"""The size of one soak."""

from dataclasses import dataclass

COLONIES = ("north", "south")
IN_FILE = "laptop"
"""The Colony whose Runs use no server, but one file that every Cell opens."""
LEAST_STEPS = 3
"""No Run finishes with fewer."""

_STEPS_PER_SECOND = 30  # Of all Runs together, which leaves two slow cores room for the faults.


@dataclass(frozen=True)
class Plan:
    runs: int = 200
    """How many at once. One that finishes is followed by a new one."""
    cells: int = 4
    guards: tuple[int, ...] = (1, 2)
    """How many workers each has."""
    seconds: float = 300
    seed: int = 0
    """Fixes the work and the order of the faults. The scheduler decides where they land."""
    only: tuple[str, ...] = ()
    """The names of the faults to use; by default all."""
    flaw: str | None = None
    """The function of broken.py that the Cells and the guards' first workers are spoiled by."""

    def program(self, module):
        """What follows `python -m` to run it."""
        return ("tests.soak.broken", self.flaw, module) if self.flaw else (module,)

    @property
    def pace(self):
        """A Run's mean pause between steps."""
        return self.runs / _STEPS_PER_SECOND if self.runs > 20 else 0.15

    @property
    def lull(self):
        """The mean pause between two faults of one lane."""
        return min(max(self.seconds / 40, 0.1), 4)

    @property
    def token_ttl(self):
        return max(self.pace * 4, 3)

    @property
    def timeout(self):
        """Of the more patient Drones, which is how long a silent connection holds them up."""
        return 10 if self.is_long else 2

    @property
    def patience(self):
        """How long anything may take before it counts as stuck."""
        return 90 + self.pace * 10

    @property
    def is_long(self):
        """Long enough for snapshots, and for growth to be told from warming up."""
        return self.seconds >= 240
