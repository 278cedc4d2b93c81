"""LangGraph's checkpointer and store. See docs/langgraph.md."""

try:
    import langgraph.checkpoint.base
    import langgraph.pregel  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "HivedSaver needs LangGraph: pip install 'hived-memory[langgraph]'", name=missing.name
    ) from missing

from hived_memory.integrations.langgraph.saver import HivedSaver
from hived_memory.integrations.langgraph.store import HivedStore

__all__ = ["HivedSaver", "HivedStore"]
