"""LangGraph, with the agents of LangChain and the handoff tools of langgraph-swarm."""

import asyncio

from job import JOB, timed
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph_swarm import create_handoff_tool, create_swarm

model = ChatOpenAI(model=JOB["model"], base_url=JOB["url"], api_key="key", streaming=JOB["model"] == "cut")
tools = [[create_handoff_tool(agent_name=f"a{target}", description="Does its part.") for target in targets] for targets in JOB["edges"]]
agents = [create_agent(model, own, system_prompt="Do your part.", name=f"a{at}") for at, own in enumerate(tools)]
swarm = create_swarm(agents, default_active_agent="a0").compile()


async def run() -> int:
    state = await swarm.ainvoke({"messages": [("user", "Hello.")]}, {"recursion_limit": max(10, len(agents) + 1)})
    return (state["messages"][-1].usage_metadata or {}).get("total_tokens", 0)


asyncio.run(timed(run))
