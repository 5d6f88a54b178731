"""How long each page of the console takes, over a store that the binary has filled against a mock provider.

python3 benches/console.py BINARY sqlite|postgres [RUNS]     PostgreSQL is that of .ci/components
"""

import asyncio
import contextlib
import json
import random
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

from loopback import SCRATCH, Provider, mebibytes, new_database, read_message, running

OWNERS = 1000
SESSION_TURNS = 30
TIMES = 20
# Each request with the desk that it belongs to, and how often it comes.
REQUESTS = {
    "I was charged twice for order": ("billing", 26),
    "Please send the invoice for order": ("billing", 12),
    "Where is my parcel? It is order": ("shipping", 30),
    "I cannot log in since ticket": ("tech", 18),
    "Change the address on account": ("accounts", 10),
    "I want a refund for order": ("billing", 1),
    "Here is the whole log of crash": ("tech", 2),
    "The label will not print for order": ("shipping", 1),
}
DESKS = ["billing", "shipping", "tech", "accounts"]
Json = dict[str, Any]


def desk_of(text: str) -> str | None:
    return next((desk for start, (desk, _) in REQUESTS.items() if text.startswith(start)), None)


def call_of(tool: str, arguments: Json) -> Json:
    return {"tool_calls": [{"index": 0, "id": "c", "function": {"name": tool, "arguments": json.dumps(arguments)}}]}


def chat_reply(request: Json) -> tuple[int, str]:
    """A refund pauses, a crash's log spends the run's cap, and a label fails."""
    agent = request["messages"][0]["content"].split()[0]
    text = next(message["content"] for message in request["messages"] if message["role"] == "user")
    delta: Json = {"content": "That is done. Is there anything else?"}
    tokens = random.randint(150, 300)
    if agent == "triage":
        delta = call_of(f"transfer_to_{desk_of(text)}", {"reason": f"It is a matter for {desk_of(text)}."})
    elif agent == "billing" and "refund" in text and "Refunded" not in json.dumps(request["messages"]):
        delta = call_of("refund", {"order": text.splitlines()[0].split()[-1], "usd": 80})
    elif agent == "tech" and "crash" in text:
        tokens = 9000
    elif agent == "shipping" and "label" in text:
        return 400, json.dumps({"error": {"message": "the request was turned away"}})
    usage = {"prompt_tokens": tokens, "completion_tokens": 20}
    events = [{"choices": [{"index": 0, "delta": delta}]}, {"choices": [], "usage": usage}]
    return 200, "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def embeddings_reply(request: Json) -> tuple[int, str]:
    vectors = [[float(desk_of(text) == desk) for desk in [*DESKS, None]] for text in request["input"]]
    data = [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]
    return 200, json.dumps({"data": data, "usage": {"prompt_tokens": 10}})


class SupportProvider(Provider):
    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                request = json.loads((await read_message(reader)).split(b"\r\n\r\n", 1)[1])
                status, body = embeddings_reply(request) if "input" in request else chat_reply(request)
                kind = "text/event-stream" if body.startswith("data:") else "application/json"
                head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
                await asyncio.sleep(self.latency)
                writer.write((head + body).encode())


def write_support_team(provider: Provider) -> None:
    def model(name: str, dollars: float) -> Json:
        url = f"http://127.0.0.1:{provider.port}/v1"
        price = {"input": dollars, "output": 4 * dollars}
        return {"provider": "openai-chat", "model": name, "base_url": url, "max_output_tokens": 300, "price": price}

    agents: Json = {"triage": {"model": "small", "router": "learned", "agreement": 0.9, "handoffs": DESKS}}
    agents |= {desk: {"description": f"Questions on {desk}.", "then": "reply"} for desk in DESKS}
    agents["reply"] = {"model": "small"}
    agents["billing"]["skills"] = ["refund"]
    refund = {"description": "Refunds an order.", "shell": ["echo", "Refunded", "{order}", "{usd}"], "approval": True}
    team = {
        "name": "support",
        "models": {"default": model("large", 2), "small": model("small", 0.4), "vectors": model("vectors", 0.02)},
        "embedder": "vectors",
        "pools": {"company": {"cost": 500}, "customers": {"cost": 1, "by": "owner"}},
        "limits": {"cost": 0.018, "pool": ["company", "customers"]},
        "skills": {"refund": refund | {"args": {"order": "string", "usd": "number"}}},
        "agents": {name: agent | {"instructions": name} for name, agent in agents.items()},
    }
    Path(SCRATCH.name, "team.json").write_text(json.dumps(team, indent=2))


def write_requests(name: str, count: int, owners: list[str]) -> None:
    weights = [weight for _, weight in REQUESTS.values()]
    with Path(SCRATCH.name, name).open("w") as file:
        for start in random.choices(list(REQUESTS), weights, k=count):
            labels = {"user": f"u{random.randrange(count)}"}
            line = {"input": f"{start} {random.randrange(10**5, 10**6)}", "owner": random.choice(owners)}
            print(json.dumps(line | {"labels": labels}), file=file)


async def run_to_end(binary: str, *arguments: str) -> None:
    """A batch with a run that fails, fails."""
    process = await asyncio.create_subprocess_exec(
        Path(binary).resolve(), *arguments, cwd=SCRATCH.name, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, said = await process.communicate()
    assert process.returncode != 2, said[-2000:]


async def fill(binary: str, store: str, runs: int, owners: list[str]) -> None:
    """The router learns from the first runs, and decides most of the others."""
    teaching = min(runs // 4, 1000)
    for name, count in [("early", teaching), ("later", runs - teaching)]:
        write_requests(name, count, owners)
        await run_to_end(binary, "batch", "team.json", name, "--run-id", name, "--concurrency", "32", "--store", store)
        if name == "early":
            await run_to_end(binary, "learn", "team.json", "--store", store)
    for turn in range(SESSION_TURNS):
        request = (f"Where is my parcel? It is order {turn}", "--session", "long", "--owner", owners[0])
        await run_to_end(binary, "run", "team.json", *request, "--store", store)


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return bytes(response.read())


def milliseconds_of(url: str) -> float:
    started = time.perf_counter()
    fetch(url)
    return 1000 * (time.perf_counter() - started)


async def main() -> None:
    if len(sys.argv) not in (3, 4) or sys.argv[2] not in ("sqlite", "postgres"):
        sys.exit(__doc__)
    binary = sys.argv[1]
    store = new_database() if sys.argv[2] == "postgres" else "runs.db"
    runs = int(sys.argv[3]) if len(sys.argv) == 4 else 100_000

    random.seed(1)
    provider = SupportProvider()
    await provider.start()
    write_support_team(provider)
    await fill(binary, store, runs, [f"owner{number}" for number in range(OWNERS)])

    async with running(binary, "console", "team.json", "--listen", "0", "--store", store) as (console, said):
        url = said.split()[-1]
        print(f"the first page after the start: {await asyncio.to_thread(milliseconds_of, url):.0f} ms")
        listed = json.loads(fetch(f"{url}/api/runs?sort=oldest"))
        print(f"runs in the store: {listed['run_count']:,}")
        first, second = (run["run_id"] for run in listed["runs"][:2])

        pages = ["/", "/?since=all", "/runs", "/runs?sort=cost", f"/runs?sort=time&page={runs // 100}", "/runs?id=777"]
        pages += ["/runs?from=triage&to=tech&status=stopped", "/runs?label=user=u7", f"/runs/{first}"]
        pages += [f"/runs/{first}/beside?other={second}", "/session?session=long&owner=owner0", "/inbox", "/budgets"]
        pages += ["/budgets/spend.csv?by=owner", "/routing", "/try", "/activity"]
        for page in pages:
            taken = [await asyncio.to_thread(milliseconds_of, url + page) for _ in range(TIMES)]
            print(f"{page[:45]:45} {statistics.median(taken):4.0f} ms at the median, {max(taken):4.0f} at worst")
        print(f"the console's memory: {mebibytes(console.pid)} MiB")


if __name__ == "__main__":
    asyncio.run(main())
