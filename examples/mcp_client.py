"""A harness that reaches a Run's memory only through MCP, as one in any language can."""

import asyncio
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main(file: Path) -> None:
    arguments = ["mcp", "--endpoint", f"sqlite:///{file}", "--run", "scouting"]
    server = StdioServerParameters(command=sys.executable, args=["-m", "hived_memory", *arguments])
    async with Client(server) as client:
        await client.call_tool("memory_remember", {"text": "The clover by the mill is in bloom."})
        found = await client.call_tool("memory_search", {"query": "Where is the clover?"})
        print(*(block.text for block in found.content if block.type == "text"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "agent.db")))
