"""LangGraph, with the agents of LangChain and the handoff tools of langgraph-swarm.

As deployed it streams, and has its SQLite checkpointer and LangSmith's tracing.
"""

import asyncio
import os
import uuid

from job import JOB, timed
from langchain.agents import create_agent
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph_swarm import create_handoff_tool, create_swarm

if JOB.get("traced"):
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_API_KEY="key", LANGSMITH_ENDPOINT=JOB["url"].replace("/v1", "/langsmith"))
streaming = JOB.get("streamed", False) or JOB["model"] == "cut"
model = ChatOpenAI(model=JOB["model"], base_url=JOB["url"], api_key="key", streaming=streaming, stream_usage=True)
tools = [[create_handoff_tool(agent_name=f"a{target}", description="Does its part.") for target in targets] for targets in JOB["edges"]]
agents = [create_agent(model, own, system_prompt="Do your part.", name=f"a{at}") for at, own in enumerate(tools)]


async def time_with(checkpointer: AsyncSqliteSaver | None) -> None:
    swarm = create_swarm(agents, default_active_agent="a0").compile(checkpointer=checkpointer)

    async def run() -> int:
        settings = {"recursion_limit": max(10, len(agents) + 1), "configurable": {"thread_id": str(uuid.uuid4())}}
        state = await swarm.ainvoke({"messages": [("user", "Hello.")]}, settings)
        return (state["messages"][-1].usage_metadata or {}).get("total_tokens", 0)

    await timed(run)
    wait_for_all_tracers()


async def main() -> None:
    if "store" not in JOB:
        return await time_with(None)
    async with AsyncSqliteSaver.from_conn_string(JOB["store"]) as checkpointer:
        await time_with(checkpointer)


asyncio.run(main())
