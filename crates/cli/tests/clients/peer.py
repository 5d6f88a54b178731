"""An agent on the official a2a-sdk. It shouts its request back, with the depth and the trace that came with it."""

import socket
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from starlette.applications import Starlette


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        task, headers = new_task_from_user_message(context.message), context.call_context.state["headers"]
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([Part(text=context.get_user_input().upper())], artifact_id="a")
        where = f" at depth {headers['handoff-depth']} in {headers['traceparent'].split('-')[1]}"
        await updater.add_artifact([Part(text=where)], artifact_id="a", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


port = int(sys.argv[1])
card = AgentCard(
    name="shouter",
    description="Shouts.",
    version="1",
    supported_interfaces=[AgentInterface(url=f"http://127.0.0.1:{port}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")],
    capabilities=AgentCapabilities(streaming=sys.argv[2] == "true"),
)
handler = DefaultRequestHandler(agent_executor=Shouter(), task_store=InMemoryTaskStore(), agent_card=card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
listener = socket.create_server(("127.0.0.1", port))
print("listening", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
