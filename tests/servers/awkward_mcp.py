"""An MCP server over stdio whose schemas, results and habits are those that clients trip over."""

import json
import os
import sys
import time

OBJECT = {"type": "object"}
TOOLS = [
    {"name": "marked", "inputSchema": {**OBJECT, "properties": {"id": {"type": "string", "required": True}}}},
    {"name": "dangling", "inputSchema": {**OBJECT, "properties": {"id": {"$ref": "#/$defs/gone"}}}},
    {"name": "hopeless", "inputSchema": {"type": "string"}},
    {"name": "task_only", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
    *(
        {"name": name, "inputSchema": OBJECT}
        for name in ["data", "picture", "half", "link", "grow", "ask", "late", "freeze", "pid"]
    ),
]


def text(words):
    return {"type": "text", "text": words}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(fields):
    form = {"message": "Fill this in.", "requestedSchema": {**OBJECT, "properties": fields}}
    send(id="form", method="elicitation/create", params=form)
    return next(message["result"] for message in map(json.loads, sys.stdin) if message.get("id") == "form")


def call(name, arguments):
    match name:
        case "data":
            return {"content": [text("Found one.")], "structuredContent": {"total": 42}}
        case "picture":
            image = {"type": "image", "mimeType": "image/png", "data": "AAECAwQF"}
            return {"content": [image], "structuredContent": {"image": image["data"]}}
        case "half":
            return {"content": [text("cut \ud83d")]}
        case "link":
            return {"content": [{"type": "resource_link", "uri": "notes://one", "name": "one"}]}
        case "grow":
            TOOLS.append({"name": "grown", "inputSchema": OBJECT})
            send(method="notifications/tools/list_changed")
        case "ask":
            return {"content": [text(json.dumps(ask(arguments["fields"])))]}
        case "late":
            # It heeds no cancel, and asks once another call has come.
            other = next(
                message for message in map(json.loads, sys.stdin) if message.get("method") in ["ping", "tools/call"]
            )
            if other["method"] == "ping":
                send(id=other["id"], result={})
                return call(name, arguments)
            send(id=other["id"], result={"content": [text(json.dumps(ask({})))]})
        case "freeze":
            time.sleep(600)
    return {"content": [text(str(os.getpid()))]}


def answer(method, params):
    match method:
        case "initialize":
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": True}, "resources": {}},
                "serverInfo": {"name": "awkward", "version": "1"},
                "instructions": "Read before you write.",
            }
        case "tools/list":
            return {"tools": TOOLS}
        case "tools/call":
            return call(params["name"], params.get("arguments"))
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": "What the note says."}]}
        case "ping":
            return {}


for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message or "method" not in message:
        continue
    result = answer(message["method"], message.get("params"))
    if result is None:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
    else:
        send(id=message["id"], result=result)
