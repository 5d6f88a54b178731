"""Calls a team with the official MCP client, which fills in forms and lends a scripted model, and prints what it heard.

The arguments are the client's mode, and then an address or a command.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client

MODE, PLACE, *ARGUMENTS = sys.argv[1:]


async def fill_in(_, form):
    content = {"answer": "This."} if form.message == "Which?" else {"approved": True}
    return types.ElicitResult(action="accept", content=content)


async def sample(_, request):
    content = types.TextContent(type="text", text=f"Lent: {request.system_prompt.splitlines()[0]}")
    return types.CreateMessageResult(role="assistant", model="scripted", content=content)


async def main():
    command = StdioServerParameters(command=PLACE, args=ARGUMENTS, env=dict(os.environ))
    server = stdio_client(command) if ARGUMENTS else f"{PLACE}/mcp"
    steps = []

    async def note(progress, *_):
        steps.append(progress)

    async with Client(server, mode=MODE, elicitation_callback=fill_in, sampling_callback=sample) as client:
        assert (client.protocol_version < "2026") == (MODE == "legacy")
        question = await client.call_tool("team", {"request": "asker: go"}, progress_callback=note)
        approval = await client.call_tool("team", {"request": "payer: go"})
    return {"progress": len(steps) > 1, "question": question.content[0].text, "approval": approval.content[0].text}


print(json.dumps(asyncio.run(main())))
