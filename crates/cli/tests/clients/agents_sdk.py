"""Drives a server with the OpenAI Agents SDK, given only an address and a key, and prints what it heard."""

import asyncio
import json
import os
import sys

from agents import Agent, Runner, function_tool
from pydantic import BaseModel

# Its traces would go to OpenAI.
os.environ.update(OPENAI_BASE_URL=f"{sys.argv[1]}/v1", OPENAI_API_KEY=sys.argv[2], OPENAI_AGENTS_DISABLE_TRACING="1")


class Place(BaseModel):
    city: str


@function_tool
def locate():
    """Finds the user."""
    return "Oslo"


async def streamed(agent, request):
    result = Runner.run_streamed(agent, request)
    events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == result.final_output
    return result.final_output


async def main():
    agent = Agent(name="caller", tools=[locate])
    asked = await Runner.run(agent, "asker: go")
    chained = await Runner.run(agent, "asker: again")
    return {
        "plain": (await Runner.run(agent, "plain: go")).final_output,
        "streamed": await streamed(agent, "plain: go"),
        "typed": (await Runner.run(agent.clone(output_type=Place), "plain: go")).final_output.city,
        "tool": (await Runner.run(agent, "locator: go")).final_output,
        "streamed_tool": await streamed(agent, "locator: go"),
        "answered": (
            await Runner.run(agent, [*asked.to_input_list(), {"role": "user", "content": "This."}])
        ).final_output,
        "chained": (await Runner.run(agent, "This.", previous_response_id=chained.last_response_id)).final_output,
    }


print(json.dumps(asyncio.run(main())))
