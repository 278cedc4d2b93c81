"""Keeping a forked child's hands off its parent's connections."""

import os
import weakref
from typing import TypeVar

T = TypeVar("T")

_parents: weakref.WeakSet[object] = weakref.WeakSet()


def parents_own(thing: T) -> T:
    """`thing`, which no forked child will ever finalize.

    To close it there would cut a socket that the parent uses, or wait for a thread that is gone.
    """
    _parents.add(thing)
    return thing


def _keep_for_ever() -> None:
    if things := list(_parents):
        import ctypes

        # Any ordinary reference would be dropped when the child's interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(things))


os.register_at_fork(after_in_child=_keep_for_ever)
