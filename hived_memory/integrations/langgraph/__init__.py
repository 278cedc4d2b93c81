"""A LangGraph checkpointer on a Run's journal. See docs/langgraph.md."""

try:
    import langgraph.checkpoint.base  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "HivedSaver needs LangGraph: pip install 'hived-memory[langgraph]'", name=missing.name
    ) from missing

from hived_memory.integrations.langgraph.saver import HivedSaver

__all__ = ["HivedSaver"]
