"""Drives a server with LangChain, given only an address and a key, and prints what it heard."""

import json
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel


class Place(BaseModel):
    """A place."""

    city: str


def locate():
    """Finds the user."""
    return "Oslo"


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


settings = {"model": "team", "base_url": f"{sys.argv[1]}/v1", "api_key": sys.argv[2]}
model = ChatOpenAI(**settings)
agent = create_agent(model, tools=[locate])
chunks = [chunk for chunk, _ in agent.stream(asking("locator: go"), stream_mode="messages") if chunk.type != "tool"]
heard = {
    "plain": model.invoke("plain: go").text,
    "streamed": "".join(chunk.text for chunk in model.stream("plain: go")),
    "typed": model.with_structured_output(Place).invoke("plain: go").city,
    "tool": agent.invoke(asking("locator: go"))["messages"][-1].text,
    "streamed_tool": "".join(chunk.text for chunk in chunks),
    "answered": model.invoke(["asker: go", model.invoke("asker: go"), "This."]).text,
    "typed_agent": create_agent(model, response_format=Place).invoke(asking("plain: go"))["structured_response"].city,
    "responses": "".join(chunk.text for chunk in ChatOpenAI(**settings, use_responses_api=True).stream("plain: go")),
}
print(json.dumps(heard))
