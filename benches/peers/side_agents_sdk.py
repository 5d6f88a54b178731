"""The OpenAI Agents SDK, with its own handoffs. As deployed it streams, and has its SQLite sessions and its tracing."""

import asyncio
import uuid

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, set_trace_processors, set_tracing_disabled
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from job import JOB, timed
from openai import AsyncOpenAI

set_tracing_disabled(not JOB.get("traced"))
set_trace_processors([BatchTraceProcessor(BackendSpanExporter(api_key="key", endpoint=JOB["url"].replace("/v1", "/traces")))])
model = OpenAIChatCompletionsModel(JOB["model"], AsyncOpenAI(base_url=JOB["url"], api_key="key"))
agents = [Agent(f"a{at}", handoff_description="Does its part.", instructions="Do your part.", model=model) for at in range(len(JOB["edges"]))]
for agent, targets in zip(agents, JOB["edges"]):
    agent.handoffs = [agents[target] for target in targets]


async def run() -> int:
    session = SQLiteSession(str(uuid.uuid4()), JOB["store"]) if "store" in JOB else None
    settings = {"max_turns": max(10, len(agents)), "session": session}
    if JOB.get("streamed") or JOB["model"] == "cut":
        result = Runner.run_streamed(agents[0], "Hello.", **settings)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agents[0], "Hello.", **settings)
    if session:
        session.close()
    return result.context_wrapper.usage.total_tokens


asyncio.run(timed(run))
