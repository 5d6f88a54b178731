"""Starts an MCP server with the official client, makes the calls in a JSON list, and prints each [is_error, text]."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    async with Client(stdio_client(StdioServerParameters(command=sys.argv[2], args=sys.argv[3:], env=dict(os.environ)))) as client:
        assert (await client.list_tools()).tools
        results = [await client.call_tool(name, arguments) for name, arguments in json.loads(sys.argv[1])]
    print(json.dumps([[result.is_error, result.content[0].text] for result in results]))


asyncio.run(main())
