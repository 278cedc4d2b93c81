"""What LangGraph does not tell a saver, read from the stack of the graph that is calling it.

There is no public way. A saver's methods get only a config, which is alike for a read and for a
run; `with_allowlist` gets a schema's class names only in strict mode; and nothing but an argument
of each call sets the durability. If a later LangGraph is laid out otherwise, a class goes
undeclared and is refused, a step takes two commits, or a warning says what the user must do.
"""

import inspect
import warnings
from itertools import dropwhile, takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from langgraph.pregel import Pregel
from langgraph.runtime import Runtime

_DURABILITY = "__pregel_durability"  # How a graph hands its durability on to a subgraph.
TURN = "__pregel_hived_turn"  # Our own key. LangGraph keeps this prefix out of what it streams.


class _Default(str):
    """Tells our choice from the same one by the user."""


_SYNC = _Default("sync")


class Caller(NamedTuple):
    graph: Pregel[Any]
    configurable: dict[str, Any]
    """What the graph's calls will carry from now on, its subgraphs' too."""
    loop: object
    """If the graph is just starting to run: what runs it."""
    will_write: bool


def find() -> Caller | None:
    stack = (frame for frame, _ in walk_stack(inspect.currentframe()))
    frames = [*takewhile(_is_of_pregel, dropwhile(lambda each: not _is_of_pregel(each), stack))]
    for frame in frames:
        if isinstance(graph := frame.f_locals.get("self"), Pregel):
            names, configurable = [each.f_code.co_name for each in frames], _configurable(frame)
            loop = frames[0].f_locals.get("self") if names[0].endswith("enter__") else None
            is_chosen = frame.f_locals.get("durability") or _DURABILITY in configurable
            if loop and not is_chosen and getattr(loop, "durability", None) != "sync":
                _warn()
            is_updating = any(name.endswith("bulk_update_state") for name in names)
            return Caller(graph, configurable, loop, bool(loop) or is_updating)
    return None


def check_found(configurable: dict[str, Any]) -> None:
    """For the config of a checkpoint. Only that of a running graph has a Runtime."""
    if TURN not in configurable and Runtime in map(type, configurable.values()):
        _warn()


def checkpoint_of(loop: object) -> str | None:
    """The id of the checkpoint that a loop has reached. If that is unsaved, it is on its way."""
    return getattr(loop, "checkpoint", {}).get("id")


def jobs_of(loop: object) -> int:
    """How much a loop has still to do in the background, which is where it calls its saver."""
    executor = getattr(getattr(loop, "submit", None), "__self__", None)
    return sum(not future.done() for future in [*getattr(executor, "tasks", ())])


def prefer_sync(frame: FrameType | None) -> None:
    """For a graph that asks if it has a saver: it does so before it picks a durability, and after.

    The default must not stay, or a subgraph without a saver would inherit it, and fail.
    """
    if frame and _is_of_pregel(frame):
        configurable = _configurable(frame)
        if frame.f_code.co_name == "_defaults" and configurable:
            configurable.setdefault(_DURABILITY, _SYNC)
        elif configurable.get(_DURABILITY) is _SYNC:
            del configurable[_DURABILITY]


def _warn() -> None:
    warnings.warn(
        "HivedSaver cannot see the graph that calls it: it is wrapped, or this LangGraph is newer. "
        "Pass durability='sync' to each call, and run one call at a time on a thread",
        RuntimeWarning,
        stacklevel=1,
    )


def _is_of_pregel(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("langgraph.pregel.")


def _configurable(frame: FrameType) -> dict[str, Any]:
    return (frame.f_locals.get("config") or {}).get("configurable") or {}
