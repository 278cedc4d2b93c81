"""Keeping connections from being finalized where the threads that serve them are gone.

That is so in a forked child, and in an interpreter that is shutting down. To close a connection
there would wait for those threads for good, or cut a socket that the parent still uses.
"""

import atexit
import os
import weakref
from typing import Any
lazy import ctypes

_things: set[weakref.ref[Any]] = set()
"""Not a WeakSet, which cannot be listed while another thread adds to it."""


def needs_threads[T](thing: T) -> T:
    """`thing`, which is never finalized after a fork or at exit."""
    _things.add(weakref.ref(thing, _things.discard))
    return thing


def never_finalize(thing: object) -> None:
    # Any ordinary reference would be dropped when the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _keep_all() -> None:
    if _things:
        never_finalize([reference() for reference in _things.copy()])


os.register_at_fork(after_in_child=_keep_all)
atexit.register(_keep_all)
