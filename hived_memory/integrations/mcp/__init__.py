"""A Run's memory as the tools of an MCP server. See docs/mcp.md."""

from hived_memory.integrations.extras import needs_extra

with needs_extra("mcp"):
    from hived_memory.integrations.mcp.server import memory_server

__all__ = ["memory_server"]
