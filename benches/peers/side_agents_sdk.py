"""The OpenAI Agents SDK, with its own handoffs and with tracing off."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from job import JOB, timed
from openai import AsyncOpenAI

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel(JOB["model"], AsyncOpenAI(base_url=JOB["url"], api_key="key"))
agents = [Agent(f"a{at}", handoff_description="Does its part.", instructions="Do your part.", model=model) for at in range(len(JOB["edges"]))]
for agent, targets in zip(agents, JOB["edges"]):
    agent.handoffs = [agents[target] for target in targets]


async def run() -> int:
    if JOB["model"] == "cut":
        async for _ in Runner.run_streamed(agents[0], "Hello.").stream_events():
            pass
        return 0
    result = await Runner.run(agents[0], "Hello.", max_turns=max(10, len(agents)))
    return result.context_wrapper.usage.total_tokens


asyncio.run(timed(run))
