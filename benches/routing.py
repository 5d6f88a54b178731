"""Routing accuracy on the public data: python3 benches/routing.py HANDOFF_BINARY [DATA_FOLDER]

With HANDOFF_TEST_LLAMA_URL set, as under .ci/components, it also counts real tokens and asks a real chat model.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
BINARY = str(Path(sys.argv[1]).resolve())
DATA = Path(sys.argv[2] if len(sys.argv) > 2 else Path(__file__).parent / "../../shared/routing")
LLAMA = os.environ.get("HANDOFF_TEST_LLAMA_URL")
SETS = ["clinc-domains", "banking", "metatool"]
SCRATCH = tempfile.TemporaryDirectory()
SAMPLE = 20
# A call takes half a minute on two cores.
CHAT_SAMPLE = 8
REWRITTEN = {"get_physical_card": "Where to find the PIN of a card, and when the PIN arrives."}


class FirstTool(BaseHTTPRequestHandler):
    """A stand-in that takes the first transfer, so that a shortlist can be seen. The model `counted` has real token counts."""

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        tokens = 1
        if asked["model"] == "counted":
            text = json.dumps({"content": json.dumps([asked["messages"], asked["tools"]])}).encode()
            tokens = len(json.load(urllib.request.urlopen(f"{LLAMA}/tokenize", text))["tokens"])
        call = {"id": "1", "function": {"name": asked["tools"][0]["function"]["name"], "arguments": "{}"}}
        choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}).encode())

    def log_message(self, *_: Any) -> None:
        pass


def lines(name: str, file: str) -> list[Json]:
    return [json.loads(line) for line in (DATA / name / file).read_text().splitlines()]


def star(name: str, examples: bool, model: Json, **hub: Any) -> Json:
    agents = {agent["name"]: {"description": agent["description"]} for agent in json.loads((DATA / name / "agents.json").read_text())}
    for row in lines(name, "train.jsonl") if examples else []:
        agents[row["expect"]].setdefault("examples", []).append(row["input"])
    entry = {"instructions": "Transfer the request to the agent that fits it.", "must_handoff": True, "handoffs": list(agents)} | hub
    return {"name": f"{name}-{examples}", "models": {"default": model}, "agents": {"hub": entry} | agents}


def handoff(command: str, topology: Json, cases: list[Json] | None = None, *flags: str, **env: str) -> Json:
    file, labelled = Path(SCRATCH.name, "team.json"), Path(SCRATCH.name, "cases.jsonl")
    file.write_text(json.dumps(topology, ensure_ascii=False))
    labelled.write_text("\n".join(json.dumps(case) for case in cases or []))
    arguments = [BINARY, command, str(file), *([str(labelled)] if cases else []), "--json", *flags]
    ended = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | env)
    if ended.returncode not in (0, 1):
        sys.exit(ended.stderr)
    return json.loads(ended.stdout)


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def confusion_of_flagged(topology: Json, found: Json, *flags: str) -> str:
    """How many cases each flagged pair of agents mixed up, beside each other pair."""
    flagged = {frozenset(doubt["agents"]) for doubt in handoff("check", topology, None, *flags)["doubts"] if doubt["kind"] == "alike"}
    others = len(list(itertools.combinations(topology["agents"]["hub"]["handoffs"], 2))) - len(flagged)
    wrong = [cell for cell in found["confusion"] if cell["expect"] and cell["expect"] != cell["got"]]
    inside = sum(cell["count"] for cell in wrong if frozenset((cell["expect"], cell["got"])) in flagged)
    outside = (sum(cell["count"] for cell in wrong) - inside) / others
    return f"{len(flagged)} pairs, {inside / max(len(flagged), 1):.2f} cases each, against {outside:.3f}"


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), FirstTool)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    mock = {"provider": "openai-chat", "model": "mock", "base_url": f"http://127.0.0.1:{server.server_port}/v1", "stream": False}
    cases = {name: lines(name, "cases.jsonl") for name in SETS}
    in_scope = {name: [case for case in cases[name] if case["expect"]] for name in SETS}
    one_core = ("--concurrency", "1")

    for examples, name in itertools.product([False, True], SETS):
        topology = star(name, examples, mock, router="embedding")
        found = handoff("eval", topology, in_scope[name], RAYON_NUM_THREADS="1")
        print(f"{name}, {'examples' if examples else 'descriptions'}: {percent(found['accuracy'])}", flush=True)
        if not examples:
            print(f"  flagged by spelling: {confusion_of_flagged(topology, found)}")
            print(f"  with --by-meaning: {confusion_of_flagged(topology, found, '--by-meaning')}")
        if (name, examples) == ("banking", False):
            topology["agents"] |= {agent: {"description": text} for agent, text in REWRITTEN.items()}
            for when, result in [("before", found), ("after", handoff("eval", topology, in_scope[name], RAYON_NUM_THREADS="1"))]:
                went = {cell["got"]: cell["count"] for cell in result["confusion"] if cell["expect"] in REWRITTEN}
                print(f"  {when} rewriting {list(REWRITTEN)}: {percent(result['accuracy'])}, and its cases went to {went}")

    warm = handoff("eval", star("metatool", True, mock, router="embedding"), in_scope["metatool"][:200], *one_core, RAYON_NUM_THREADS="1")
    print(f"a decision among 199 on one core, in ms: {warm['latency_ms']}")
    shortlist = handoff("eval", star("metatool", True, mock, router="shortlist"), in_scope["metatool"], RAYON_NUM_THREADS="1")
    print(f"a shortlist of 10 from 199 has the right agent: {percent(shortlist['shortlist_recall'])}")
    unsure = star("clinc-domains", True, mock, router="embedding", when_unsure="nobody")
    unsure["agents"]["nobody"] = {"description": "Nobody."}
    unsure["agents"]["hub"]["handoffs"].append("nobody")
    cells = handoff("eval", unsure, cases["clinc-domains"], RAYON_NUM_THREADS="1")["confusion"]
    declined = [sum(cell["count"] for cell in cells if not cell["got"] and bool(cell["expect"]) == fits) for fits in (False, True)]
    right = sum(cell["count"] for cell in cells if cell["got"] and cell["got"] == cell["expect"])
    print(f"unsure of {declined[0]} of 100 out of scope and {declined[1]} of 1000 in scope; {percent(right / (1000 - declined[1]))} of the rest right")
    if not LLAMA:
        return
    for router in ["model", "shortlist"]:
        used = handoff("eval", star("metatool", True, mock | {"model": "counted"}, router=router), in_scope["metatool"][:SAMPLE])["usage"]
        print(f"input tokens of a routing call with router {router}: {used['input_tokens'] // used['calls']}", flush=True)
    llama = mock | {"model": "smollm2", "base_url": f"{LLAMA}/v1", "temperature": 0, "max_output_tokens": 100, "retries": 0}
    for router in ["embedding", "model"]:
        found = handoff("eval", star("clinc-domains", False, llama, router=router), in_scope["clinc-domains"][:CHAT_SAMPLE], *one_core)
        print(f"first {CHAT_SAMPLE} of clinc-domains with router {router}: {found['correct']} right, {len(found['errors'])} errors, {found['latency_ms']}")


main()
