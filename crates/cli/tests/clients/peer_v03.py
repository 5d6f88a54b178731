"""An agent on a2a-sdk 0.3. It asks what to shout, and shouts that."""

import socket
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_task


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        task = context.current_task or new_task(context.message)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        if context.current_task:
            await updater.add_artifact([Part(TextPart(text=context.get_user_input().upper()))])
            await updater.complete()
        else:
            await event_queue.enqueue_event(task)
            question = updater.new_agent_message([Part(TextPart(text="What shall I shout?"))])
            await updater.requires_input(question, final=True)

    async def cancel(self, context, event_queue):
        raise NotImplementedError


port = int(sys.argv[1])
card = AgentCard(
    name="shouter",
    description="Shouts.",
    version="1",
    url=f"http://127.0.0.1:{port}/",
    capabilities=AgentCapabilities(streaming=sys.argv[2] == "true"),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Shouter(), InMemoryTaskStore())).build()
listener = socket.create_server(("127.0.0.1", port))
print("listening", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
