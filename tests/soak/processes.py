"""Child processes that cannot outlive the soak, and waiting that cannot last for ever."""

import asyncio
import inspect
import os
import sys
import time
from pathlib import Path
from subprocess import PIPE

_ROOT = Path(__file__).parents[2]
# The kernel then kills the child, stopped or not, even if the soak itself dies by SIGKILL.
_TIED_TO_PARENT = ("setpriv", "--pdeathsig", "KILL")


class StuckError(Exception):
    """Something that must happen did not."""


async def until(condition, what, patience):
    """The first true result of `condition`, which may be async."""
    give_up_at = time.monotonic() + patience
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > give_up_at:
            raise StuckError(f"waited {patience:.0f} s in vain until {what}")
        await asyncio.sleep(0.05)


class Child:
    """A role, which one process after another fills. Each has a name and a log of its own."""

    def __init__(self, role, folder):
        self.role = role
        self.process = None
        self._folder = folder
        self._starts = 0

    @property
    def name(self):
        return f"{self.role}.{self._starts}"

    @property
    def log(self):
        return self._folder / f"{self.name}.log"

    @property
    def has_died(self):
        """By itself: `kill` forgets the process."""
        return self.process is not None and self.process.returncode is not None

    def arguments(self):
        """What follows `python -m`."""
        raise NotImplementedError

    async def start(self):
        self._starts += 1
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HIVED_")}
        with self.log.open("wb") as log:
            self.process = await asyncio.create_subprocess_exec(
                *_TIED_TO_PARENT,
                *(sys.executable, "-X", "faulthandler", "-m", *self.arguments()),
                stdin=PIPE,
                stdout=log,
                stderr=log,
                cwd=_ROOT,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the soak, which then ends its children.
            )

    async def kill(self):
        process, self.process = self.process, None
        if process and process.returncode is None:
            process.kill()
            await process.wait()
