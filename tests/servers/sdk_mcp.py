"""An MCP server on the official Python SDK, over streamable HTTP. It prints its port."""

import json
import socket

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    raise ToolError("the ledger is closed")


@server.tool()
def caller(context: Context) -> str:
    request = context.request_context
    return json.dumps({"team": request.request.headers.get("x-team"), "meta": request.meta}, default=str)


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
