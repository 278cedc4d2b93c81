"""Deliberately broken builds, to show that the checks notice: `broken FLAW MODULE ARGUMENTS`."""

import runpy
import sys


def fences():
    """A compare-and-swap that compares nothing, and a guard that refuses no attempt."""
    from hived_memory.clients.swap import Swap
    from hived_memory.server.fence import Gate

    def unconditional(swap, client, request):
        request.ClearField("if_version")
        conditional(swap, client, request)

    conditional, Swap.__init__ = Swap.__init__, unconditional
    Gate._check = lambda *_: None


def calls():
    """A resume that forgets which calls are recorded."""
    from hived_memory.journal import calls

    calls._recorded = lambda *_: {}


if __name__ == "__main__":
    _, flaw, *sys.argv = sys.argv
    {"fences": fences, "calls": calls}[flaw]()
    runpy.run_module(sys.argv[0], run_name="__main__")
