"""The server and the cluster, against a mock provider on loopback: python3 benches/service.py HANDOFF_BINARY serve|cluster

`cluster` needs a binary with that feature, and the servers of .ci/components.
"""

import asyncio
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

BINARY = str(Path(sys.argv[1]).resolve())
SCRATCH = tempfile.TemporaryDirectory()
WORD = b'data: {"choices":[{"index":0,"delta":{"content":"Done."}}]}\n\n'
END = b'data: {"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":2}}\n\ndata: [DONE]\n\n'
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Provider:
    """Sends a word at once, and the end of its reply after `latency` and while `open` is set."""

    def __init__(self) -> None:
        self.latency, self.calls, self.port, self.open = 0.0, 0, 0, asyncio.Event()
        self.open.set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                await read_message(reader)
                self.calls += 1
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n%s" % (len(WORD + END), WORD))
                await asyncio.sleep(self.latency)
                await self.open.wait()
                writer.write(END)

    async def has_had(self, calls: int) -> None:
        while self.calls < calls:
            await asyncio.sleep(0.01)


async def read_message(reader: asyncio.StreamReader) -> bytes:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    return head + await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))


def send(connection: Connection, stream: bool) -> None:
    body = json.dumps({"model": "team", "stream": stream, "messages": [{"role": "user", "content": "Hello."}]}).encode()
    connection[1].write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))


async def ask(port: int, times: int) -> list[float]:
    connection, taken = await asyncio.open_connection("127.0.0.1", port), []
    for _ in range(times):
        started = time.perf_counter()
        send(connection, False)
        assert b"Done." in await read_message(connection[0])
        taken.append(time.perf_counter() - started)
    connection[1].close()
    return taken


def write_team(provider: Provider, agents: int) -> None:
    model = {"provider": "openai-chat", "model": "mock", "base_url": f"http://127.0.0.1:{provider.port}/v1"}
    chain = {f"a{at}": {"then": f"a{at + 1}"} for at in range(1, agents)} | {f"a{agents}": {}}
    Path(SCRATCH.name, "team.json").write_text(json.dumps({"models": {"default": model}, "agents": chain}))


@contextlib.asynccontextmanager
async def running(*arguments: str) -> AsyncIterator[tuple[asyncio.subprocess.Process, str]]:
    """The binary, and the first line that it writes."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(BINARY, *arguments, cwd=SCRATCH.name, **pipes)
    try:
        yield process, (await process.stderr.readline()).decode()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def mebibytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) // 1024


async def serve(provider: Provider) -> None:
    write_team(provider, 1)
    start = ("serve", "team.json", "--listen", "0", "--store", "runs.db")
    async with running(*start) as (server, said):
        provider.open.clear()
        streams = [await asyncio.open_connection("127.0.0.1", int(said.rsplit(":")[-1])) for _ in range(1000)]
        for connection in streams:
            send(connection, True)
        await asyncio.gather(*(reader.readuntil(b"Done.") for reader, _ in streams))
        print(f"1,000 open streams: {mebibytes(server.pid)} MiB resident", flush=True)
        provider.open.set()
        await asyncio.gather(*(reader.readuntil(b"[DONE]") for reader, _ in streams))
    async with running(*start) as (server, said):
        port = int(said.rsplit(":")[-1])
        direct, through = [statistics.median(await ask(at, 1000)) for at in (provider.port, port)]
        print(f"added at the median: {1000 * (through - direct):.2f} ms", flush=True)
        started, sizes = time.perf_counter(), []
        for _ in range(10):
            await asyncio.gather(*(ask(port, 500) for _ in range(20)))
            sizes.append(mebibytes(server.pid))
        print(f"MiB after each 10,000 requests: {sizes}, at {100_000 / (time.perf_counter() - started):.0f} a second")


async def cluster(provider: Provider) -> None:
    name, server = f"bench{time.time_ns()}", os.environ["HANDOFF_TEST_POSTGRES_URL"]
    subprocess.run(["psql", server, "-qc", f"CREATE DATABASE {name}"], check=True)
    os.environ.update(HANDOFF_STORE=f"{server}/{name}", TEMPORAL_ADDRESS=os.environ["HANDOFF_TEST_TEMPORAL"])
    write_team(provider, 4)
    provider.latency, worker = 0.2, ("worker", "team.json", "--concurrency", "4")

    async def batch(runs: int) -> None:
        Path(SCRATCH.name, "inputs.jsonl").write_text('"Hello."\n' * runs)
        async with running("batch", "team.json", "inputs.jsonl", "--cluster", "--concurrency", "30", "--run-id", f"{time.time_ns()}") as (process, _):
            assert await process.wait() == 0

    for workers in (1, 3):
        os.environ["TEMPORAL_TASK_QUEUE"] = f"{name}-{workers}"
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(workers):
                await stack.enter_async_context(running(*worker))
            started = time.perf_counter()
            await batch(80 * workers)
            print(f"{workers} of 4 slots each: {80 * workers / (time.perf_counter() - started):.1f} runs a second", flush=True)
    os.environ["TEMPORAL_TASK_QUEUE"] = f"{name}-killed"
    async with running(*worker) as (doomed, _):
        before, submitted = provider.calls, asyncio.create_task(batch(1))
        await provider.has_had(before + 2)
        doomed.kill()
        started = time.perf_counter()
        async with running(*worker):
            await provider.has_had(before + 3)
            print(f"a killed worker's run goes on after {time.perf_counter() - started:.1f} s")
            await submitted


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    provider = Provider()
    server = await asyncio.start_server(provider.serve, "127.0.0.1", 0, backlog=2048)
    provider.port = server.sockets[0].getsockname()[1]
    await {"serve": serve, "cluster": cluster}[sys.argv[2]](provider)


asyncio.run(main())
