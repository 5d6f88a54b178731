"""Drives a server with the official openai, a2a-sdk and mcp clients, and prints what they heard.

With a third argument, it only sends that over A2A.
"""

import asyncio
import json
import sys
import uuid

import httpx
import openai
from a2a.client import ClientConfig, create_client
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, Message, Part, Role, SendMessageRequest, TaskState
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

URL, TOKEN = sys.argv[1:3]
HEADERS = {"authorization": f"Bearer {TOKEN}"}


def with_openai():
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=TOKEN)
    asked = {"model": "team", "messages": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}]}
    plain = client.chat.completions.create(**asked)
    chunks = list(client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))
    try:
        wrong_key = client.with_options(api_key="wrong").models.list()
    except openai.AuthenticationError as error:
        wrong_key = error.status_code
    return {
        "models": [model.id for model in client.models.list()],
        "plain": [plain.choices[0].message.content, plain.usage.total_tokens],
        "streamed": ["".join(c.delta.content or "" for chunk in chunks for c in chunk.choices), chunks[-1].usage.total_tokens],
        "wrong_key": wrong_key,
    }


async def a2a_client(streaming):
    return await create_client(URL, ClientConfig(streaming=streaming, httpx_client=httpx.AsyncClient(headers=HEADERS, timeout=60)))


async def say(client, text, task_id=None):
    message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)], task_id=task_id)
    answer = ""
    async for event in client.send_message(SendMessageRequest(message=message)):
        if event.HasField("task"):
            task_id, state = event.task.id, event.task.status.state
            answer = "".join(part.text for artifact in event.task.artifacts for part in artifact.parts)
        elif event.HasField("artifact_update"):
            update = event.artifact_update
            answer = (answer if update.append else "") + "".join(part.text for part in update.artifact.parts)
        else:
            state = event.status_update.status.state
    return task_id, [TaskState.Name(state), answer]


async def with_a2a():
    plain, streamed = await a2a_client(False), await a2a_client(True)
    asked, [state, _] = await say(streamed, "ask")
    doomed, _ = await say(plain, "ask")
    return {
        "plain": (await say(plain, "Hi"))[1],
        "streamed": (await say(streamed, "Hi"))[1],
        "asked": state,
        "approved": (await say(streamed, "approve", asked))[1],
        "got": TaskState.Name((await plain.get_task(GetTaskRequest(id=asked))).status.state),
        "cancelled": TaskState.Name((await plain.cancel_task(CancelTaskRequest(id=doomed))).status.state),
        "listed": len((await plain.list_tasks(ListTasksRequest())).tasks),
    }


async def with_mcp():
    async with Client(streamable_http_client(f"{URL}/mcp", http_client=create_mcp_http_client(headers=HEADERS))) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        return {"tools": tools, "answer": (await client.call_tool("team", {"request": "Hi"})).content[0].text}


async def main():
    if len(sys.argv) > 3:
        return (await say(await a2a_client(True), sys.argv[3]))[1]
    return {"openai": with_openai(), "a2a": await with_a2a(), "mcp": await with_mcp()}


print(json.dumps(asyncio.run(main())))
