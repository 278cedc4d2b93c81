"""LangGraph's checkpointer and store. See docs/langgraph.md."""

from hived_memory.integrations.extras import needs_extra

with needs_extra("langgraph"):
    from hived_memory.integrations.langgraph.saver import HivedSaver
    from hived_memory.integrations.langgraph.store import HivedStore

__all__ = ["HivedSaver", "HivedStore"]
