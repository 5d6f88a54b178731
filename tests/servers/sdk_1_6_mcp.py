"""An MCP server over stdio on version 1.6 of the Python SDK, which exits on any first message but `initialize`."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


server.run()
