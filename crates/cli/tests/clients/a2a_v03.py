"""Drives a server with a2a-sdk 0.3, and prints what it heard."""

import asyncio
import json
import sys

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import TaskIdParams, TaskQueryParams

URL, TOKEN = sys.argv[1:3]


def words(parts):
    return "".join(part.root.text for part in parts if part.root.kind == "text")


def outline(task):
    parts = task.status.message.parts if task.status.message else task.artifacts[0].parts
    return [task.status.state.value, words(parts)]


async def say(client, text, task=None):
    message = create_text_message_object(content=text)
    message.task_id = task and task.id
    return [task async for task, _ in client.send_message(message)][-1]


async def main():
    http = httpx.AsyncClient(headers={"authorization": f"Bearer {TOKEN}"}, timeout=60)
    card = await A2ACardResolver(http, URL).get_agent_card()
    assert card == await A2ACardResolver(http, URL, "/.well-known/agent.json").get_agent_card()
    plain = ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create(card)
    streamed = ClientFactory(ClientConfig(httpx_client=http)).create(card)

    asked = await say(streamed, "asker: go")
    doomed = await say(plain, "asker: other")
    return {
        "plain": outline(await say(plain, "plain: go")),
        "streamed": outline(await say(streamed, "plain: go")),
        "asked": outline(asked),
        "answered": outline(await say(streamed, "This.", asked)),
        "history": [words(message.parts) for message in (await plain.get_task(TaskQueryParams(id=asked.id))).history],
        "cancelled": (await plain.cancel_task(TaskIdParams(id=doomed.id))).status.state.value,
    }


print(json.dumps(asyncio.run(main())))
