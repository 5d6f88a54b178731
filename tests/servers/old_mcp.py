"""An MCP server over stdio from before `server/discover`, with paged tools and awkward names."""

import json
import os
import subprocess
import sys

NAMES = ["echo", "a.b", "a_b", "x" * 120, "hang", "die", "picture", "cancelled"]
helper = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
cancelled = []
sys.stderr.write("noise\n" * 50_000)


def answer(method, params):
    if method == "initialize":
        return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
    if method == "tools/list":
        # An empty cursor is still a cursor.
        at = len(params["cursor"]) + 1 if "cursor" in params else 0
        more = {"nextCursor": "." * at} if at + 1 < len(NAMES) else {}
        return {"tools": [{"name": NAMES[at], "inputSchema": {"type": "object"}}], **more}
    if params["name"] == "die":
        sys.exit(1)
    if params["name"] == "picture":
        return {"content": [{"type": "image", "mimeType": "image/png", "data": "AAEC"}]}
    facts = {"name": params["name"], "pids": [os.getpid(), helper.pid], "env": dict(os.environ), "cancelled": len(cancelled)}
    facts["meta"] = params.get("_meta")
    return {"content": [{"type": "text", "text": json.dumps(facts)}]}


for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params") or {}
    if method == "notifications/cancelled":
        cancelled.append(params)
    if "id" not in message or params.get("name") == "hang":
        continue
    is_known = method in ("initialize", "tools/list", "tools/call")
    body = {"result": answer(method, params)} if is_known else {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
