"""What LangGraph does not tell a saver, read from the stack of the graph that is calling it.

If a later LangGraph is laid out otherwise, these find nothing, and the saver goes on without.
"""

from types import FrameType
from typing import Any, NamedTuple

from langgraph.pregel import Pregel

_DURABILITY = "__pregel_durability"


class _Default(str):
    """Tells our choice from the same one by the user."""


_SYNC = _Default("sync")


class Caller(NamedTuple):
    graph: Pregel[Any]
    loop: object
    """If the graph is just starting to run: what runs it."""
    configurable: dict[str, Any]
    """What the graph's calls will carry from now on, its subgraphs' too."""


def find(frame: FrameType | None) -> Caller | None:
    nearest = None
    while frame:
        if _is_of_pregel(frame):
            nearest = nearest or frame
            if isinstance(graph := frame.f_locals.get("self"), Pregel):
                is_starting = nearest.f_code.co_name in ("__enter__", "__aenter__")
                loop = nearest.f_locals.get("self") if is_starting else None
                return Caller(graph, loop, _configurable(frame))
        frame = frame.f_back
    return None


def checkpoint_of(loop: object) -> str | None:
    """The id of the checkpoint that a loop has reached. If that is unsaved, it is on its way."""
    return getattr(loop, "checkpoint", {}).get("id")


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


def _is_of_pregel(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("langgraph.pregel.")


def _configurable(frame: FrameType) -> dict[str, Any]:
    return (frame.f_locals.get("config") or {}).get("configurable") or {}
